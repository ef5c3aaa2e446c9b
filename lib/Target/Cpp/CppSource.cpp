// Writes Program.cpp of an emitted project: one statement for each node, and one for each step.

#include "CppText.h"
#include "cg/Target/Plan.h"
#include "mlir/Support/IndentedOstream.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace cg {
namespace {

std::string toList(ArrayRef<std::string> items) { return "{" + join(items, ", ") + "}"; }

/// A number that is known at the time of a call.
std::string toValue(uint64_t number) {
  return plan::isExpression(number) ? "values[" + utostr(number & INT64_MAX) + "]" : utostr(number);
}

/// A number that is declared before any call.
std::string toDeclared(uint64_t number) {
  return plan::isExpression(number) ? "varying(" + utostr(number & INT64_MAX) + ")"
                                    : utostr(number);
}

/// The most negative number has no literal.
std::string toInteger(int64_t number) { return number == INT64_MIN ? "INT64_MIN" : itostr(number); }

template <typename Write>
std::string toList(const std::vector<int64_t> &numbers, Write write) {
  return toList(map_to_vector(numbers, write));
}

std::optional<uint32_t> getExpression(const plan::Extent &grid) {
  return grid.x() >= plan::gridExpressionBit ? std::optional(grid.x() - plan::gridExpressionBit)
                                             : std::nullopt;
}

std::string toList(const plan::Extent &extent) {
  std::optional<uint32_t> expression = getExpression(extent);
  return toList({expression ? "unsigned(values[" + utostr(*expression) + "])" : utostr(extent.x()),
                 utostr(extent.y()), utostr(extent.z())});
}

class SourceWriter {
public:
  SourceWriter(const plan::PlanT &table, raw_ostream &os) : table(table), os(os) {}

  void write() {
    os << generatedMarker << " The function " << toLiteral(table.name) << " as CUDA graphs.\n\n"
       << "#include \"Program.h\"\n\nusing namespace cg::emitted;\nusing namespace "
          "cg::library;\n\n";
    writeBindings();
    writeSymbols();
    for (auto [number, step] : enumerate(table.steps))
      if (const plan::GraphT *graph = step->action.AsGraph())
        writeGraph(number, *graph);
    writeConstructor();
    os << "void Program::planCalls(cudaStream_t stream) {\n";
    writeCalls(/*varying=*/true);
    os << "}\n\n";
    os << "void Program::runSteps(const Addresses &at, cudaStream_t stream) {\n";
    for (auto [number, step] : enumerate(table.steps))
      writeStep(number, step->action);
    os << "}\n";
  }

private:
  struct NamedCall {
    std::string name;
    bool varies;
  };

  /// In a project, the weights and the state follow the constants.
  std::string toAddress(const plan::Buffer &buffer) const {
    constexpr std::array names{"at.pool", "at.hostPool", "at.constants", "at.hostConstants"};
    std::string base;
    if (buffer.base() < names.size())
      base = names[buffer.base()];
    else if (buffer.base() < getWeightsBase(table))
      base = formatv("at.tensors[{0}]", buffer.base() - names.size());
    else
      base = formatv("at.constants + {0}",
                     table.device_constants_size +
                         (buffer.base() == getStateBase(table) ? table.weights_size : 0));
    return buffer.offset() == 0 ? base : base + " + " + toValue(buffer.offset());
  }

  void writeBindings() {
    os << "const std::vector<Binding> Program::bindings = {\n";
    for (const auto &binding : table.bindings)
      os << formatv(
          "    {{Role::{0}, ElementType::{1}, {2}, {3}, /*alignment=*/{4}, /*onHost=*/{5}},\n",
          plan::EnumNameRole(binding->role), plan::EnumNameElementType(binding->type->element),
          toList(binding->type->shape, toDeclared), toList(binding->type->strides, toDeclared),
          binding->alignment, binding->space == plan::Space::Host);
    os << "};\n\n";
  }

  void writeSymbols() {
    os << "const cg::runtime::Symbols Program::symbols = {\n"
       << "    // The name, range and hint; the binding, dimension, factor and offset.\n    {\n";
    for (const auto &each : table.symbols)
      os << formatv("        {{{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}},\n", toLiteral(each->name),
                    toInteger(each->min), toInteger(each->max), toInteger(each->hint),
                    each->binding, each->dimension, each->factor, toInteger(each->offset));
    os << "    },\n    // The expressions, whose results are `values`.\n    {\n";
    for (auto [number, each] : enumerate(table.expressions))
      os << formatv("        /*{0}*/ {{Operator::{1}, {2}, {3}},\n", number,
                    plan::EnumNameOperator(each.op()), toInteger(each.lhs()),
                    toInteger(each.rhs()));
    os << "    },\n    // The guards.\n    {\n";
    for (const auto &guard : table.guards)
      os << formatv("        {{{0}, {1}},\n", guard->expression, toLiteral(guard->rule));
    os << "    },\n    listShapes()};\n\n";

    SetVector<uint32_t> grids;
    walk(table, plan::Space::Device, [&](const plan::NodeT &node) {
      const plan::LaunchT *launch = node.command.AsLaunch();
      if (std::optional<uint32_t> expression = launch ? getExpression(*launch->grid) : std::nullopt)
        grids.insert(*expression);
    });
    os << "const std::vector<size_t> Program::gridExpressions = "
       << toList(map_to_vector(grids, [](uint32_t number) { return utostr(number); })) << ";\n"
       << formatv("const int64_t Program::poolSize = {0}, Program::hostPoolSize = {1};\n\n",
                  toDeclared(table.device_pool_size), toDeclared(table.host_pool_size));
  }

  void writeGraph(size_t step, const plan::GraphT &graph) {
    os << "static void describeGraph" << step
       << "(Graph &graph, Resources &use, const Addresses &at, const Values &values) {\n";
    writeNodes(graph);
    os << "}\n\n";
  }

  void writeNodes(const plan::GraphT &graph) {
    DenseSet<uint32_t> awaited;
    for (const auto &node : graph.nodes)
      for (plan::Edge edge : node->after)
        awaited.insert(edge.source());
    size_t first = std::exchange(nodeCount, nodeCount + graph.nodes.size());
    for (auto [number, node] : enumerate(graph.nodes)) {
      os << "  // " << toLiteral(node->location) << "\n  ";
      if (awaited.contains(number))
        os << "Node n" << first + number << " = ";
      auto after = map_to_vector(node->after, [&](plan::Edge edge) {
        std::string source = "n" + utostr(first + edge.source());
        return edge.kind() == plan::EdgeKind::Programmatic ? "started(" + source + ")" : source;
      });
      writeNode(node->command, toList(after));
    }
  }

  void writeConditional(const plan::ConditionalT &conditional, StringRef after) {
    os << formatv("graph.{0}({1}, {2}", isLoop(conditional) ? "loop" : "branch", after,
                  toAddress(*conditional.condition));
    if (isLoop(conditional)) {
      auto [begin, end] = getWatchedWords(firstWords, conditional);
      os << formatv(",\n      /*watched=*/{{use.getStatusWords() + {0}, size_t({1})}", begin,
                    end - begin);
    }
    for (const auto &body : conditional.bodies) {
      os << ", [&] {\n";
      os.indent();
      writeNodes(*body);
      os.unindent() << "  }";
    }
    os << ");\n";
  }

  void writeNode(const plan::CommandUnion &command, StringRef after) {
    if (const plan::LaunchT *launch = command.AsLaunch()) {
      auto arguments = map_to_vector(launch->arguments, [&](const auto &argument) {
        std::string address = toAddress(*argument->buffer);
        return argument->by_value
                   ? formatv("byValue({0}, {1})", address, toValue(argument->buffer->size())).str()
                   : address;
      });
      for (int64_t size : launch->sizes)
        arguments.push_back("byValue(" + toValue(size) + ")");
      const plan::KernelT &kernel = *table.kernels[launch->kernel];
      auto maps = map_to_vector(kernel.tensor_maps, [](const auto &map) {
        return toList({utostr(map.argument()), utostr(map.first_size()), utostr(map.tile_rows())});
      });
      os << formatv(
          "graph.launch({0}, use.kernel({1}), {2}, {3},\n      {4}{5});\n", after,
          toLiteral(kernel.name), toList(*launch->grid), toList(*launch->block), toList(arguments),
          maps.empty() ? ""
                       : ", /*sharedBytes=*/" + utostr(kernel.shared_bytes) + ", " + toList(maps));
    } else if (const plan::CopyT *copy = command.AsCopy()) {
      os << formatv("graph.{0}({1}, /*to=*/{2}, /*from=*/{3}, {4});\n",
                    isStaged(table, *copy) ? "stage" : "copy", after, toAddress(*copy->target),
                    toAddress(*copy->source), toValue(copy->source->size()));
    } else if (const plan::FillT *fill = command.AsFill()) {
      os << formatv("graph.fill({0}, {1}, {2}, /*pattern=*/{3:x}, /*patternSize=*/{4});\n", after,
                    toAddress(*fill->target), toValue(fill->target->size()), fill->pattern,
                    fill->pattern_size);
    } else if (const plan::LibraryT *library = command.AsLibrary()) {
      std::string name = addCall(*library);
      auto operands = map_to_vector(
          library->operands, [&](const auto &operand) { return toAddress(*operand->buffer); });
      os << formatv("graph.call({0}, use.call({1}), {2}, /*workspace=*/{3});\n", after,
                    toLiteral(name), toList(operands),
                    library->workspace ? toAddress(*library->workspace) : "nullptr");
    } else {
      writeConditional(*command.AsConditional(), after);
    }
  }

  /// The name of a call; equal calls share one.
  std::string addCall(const plan::LibraryT &library) {
    std::string settings;
    if (const plan::MatmulT *matmul = library.routine.AsMatmul())
      settings = formatv("/*tf32=*/{0}", matmul->tf32);
    else if (const plan::ConvolutionT *conv = library.routine.AsConvolution())
      settings = formatv(
          "/*strides=*/{0}, /*padding=*/{1}, /*dilations=*/{2}, /*tf32=*/{3}, Gradient::{4}, "
          "/*unordered=*/{5}, cg::library::Epilogue::{6}",
          toList(conv->strides, itostr), toList(conv->padding, itostr),
          toList(conv->dilations, itostr), conv->tf32, plan::EnumNameGradient(conv->gradient),
          conv->unordered, plan::EnumNameEpilogue(conv->epilogue));
    else if (const plan::AttentionT *attention = library.routine.AsAttention())
      settings = formatv(
          "/*scale=*/{0:e17}, /*causal=*/{1}, Pass::{2}, /*dropout=*/{3:e17}, /*outputCount=*/{4}",
          attention->scale, attention->causal, plan::EnumNamePass(attention->pass),
          attention->dropout, library.output_count);
    auto operands = map_to_vector(library.operands, [](const auto &operand) {
      const plan::TensorTypeT &type = *operand->type;
      return formatv("\n       {{Element::{0}, {1}, {2}, {3}, /*varyingDimensions=*/{4}}",
                     plan::EnumNameElementType(type.element), toList(type.shape, toValue),
                     toList(type.strides, toValue), operand->alignment, getVaryingDimensions(type))
          .str();
    });
    StringRef routine = plan::EnumNameRoutine(library.routine.type);
    std::string arguments =
        formatv("cgCreate{0}, {{{1}}, {{{2}},\n       /*outputCount=*/{3}, /*reservedBytes=*/{4}",
                routine, settings, join(operands, ","), library.output_count,
                toValue(library.workspace ? library.workspace->size() : 0));
    NamedCall call{routine.lower() + utostr(calls.size()), dependsOnSymbols(library)};
    return calls.try_emplace(arguments, call).first->second.name;
  }

  void writeCalls(bool varying) {
    for (const auto &[arguments, call] : calls)
      if (call.varies == varying)
        os << formatv("  use.planCall({0}, {1}{2});\n", toLiteral(call.name), arguments,
                      varying ? ", stream" : "");
  }

  void writeConstructor() {
    os << "Program::Program(const std::string &constantsPath)\n"
       << formatv("    : use(constantsPath, {{/*constants=*/{0}, /*hostConstants=*/{1}, "
                  "/*statusWords=*/{2}}) {{\n",
                  table.device_constants_size + table.weights_size + table.state_size,
                  table.host_constants_size, firstWords.back());
    for (auto [number, kernel] : enumerate(table.kernels))
      os << formatv("  use.addKernel({0}, ptx[{1}], {2});\n", toLiteral(kernel->name), number,
                    toList(map_to_vector(kernel->checks, toLiteral)));
    writeCalls(/*varying=*/false);
    os << "}\n\n";
  }

  void writeStep(size_t number, const plan::ActionUnion &action) {
    if (action.AsGraph()) {
      os << formatv("  getGraph({0}).run(stream, [&] {{ describeGraph{0}(getGraph({0}), use, at, "
                    "values); });\n",
                    number);
      return;
    }
    const plan::TransferT *transfer = action.AsTransfer();
    if (transfer)
      os << formatv("  check(cudaMemcpyAsync({0}, {1}, {2}, cudaMemcpyDefault, stream));\n",
                    toAddress(*transfer->target), toAddress(*transfer->source),
                    toValue(transfer->source->size()));
    if (!transfer || getSpace(table, *transfer->target) == plan::Space::Host)
      os << "  wait(stream);\n";
  }

  const plan::PlanT &table;
  mlir::raw_indented_ostream os;
  std::vector<size_t> firstWords = getFirstWords(table);
  size_t nodeCount = 0;
  /// By the arguments that plan them.
  MapVector<std::string, NamedCall, StringMap<unsigned>> calls;
};

} // namespace

Error writeCppSource(const CompiledPlan &plan, raw_ostream &os) {
  if (std::vector<const plan::ForeignT *> calls = getForeignCalls(plan.table); !calls.empty())
    return createStringError(calls.front()->location +
                             ": emitted C++ cannot make the foreign call " + calls.front()->callee +
                             "; use the runtime, with a foreign handler");
  for (const auto &step : plan.table.steps)
    if (const plan::GraphT *graph = step->action.AsGraph();
        graph && graph->space == plan::Space::Host)
      return createStringError(graph->nodes.front()->location +
                               ": emitted C++ cannot compute on the host; move this op to the "
                               "device, or use the runtime");
  if (any_of(plan.table.kernels, [](const auto &kernel) { return kernel->ptx.empty(); }))
    return createStringError("the input has no GPU code; compile it with ptx=true");
  SourceWriter(plan.table, os).write();
  return Error::success();
}

} // namespace cg
