// Writes Program.cpp of an emitted project: one statement for each node, and one for each step.

#include "CppText.h"
#include "cg/Target/Plan.h"
#include "mlir/Support/IndentedOstream.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace cg {
namespace {

std::string toList(ArrayRef<std::string> items) { return "{" + join(items, ", ") + "}"; }

std::string toList(const std::vector<int64_t> &values) {
  return toList(map_to_vector(values, itostr));
}

std::string toList(const plan::Extent &extent) {
  return formatv("{{{0}, {1}, {2}}", extent.x(), extent.y(), extent.z());
}

std::string toAddress(const plan::Buffer &buffer) {
  constexpr std::array names{"at.pool", "at.hostPool", "at.constants", "at.hostConstants"};
  std::string base = buffer.base() < names.size()
                         ? names[buffer.base()]
                         : formatv("at.tensors[{0}]", buffer.base() - names.size()).str();
  return buffer.offset() == 0 ? base : base + " + " + utostr(buffer.offset());
}

class SourceWriter {
public:
  SourceWriter(const plan::PlanT &table, raw_ostream &os) : table(table), os(os) {}

  void write() {
    os << generatedMarker << " The function " << toLiteral(table.name) << " as CUDA graphs.\n\n"
       << "#include \"Program.h\"\n\nusing namespace cg::emitted;\nusing namespace "
          "cg::library;\n\n";
    writeBindings();
    for (auto [number, step] : enumerate(table.steps))
      if (const plan::GraphT *graph = step->action.AsGraph())
        writeGraph(number, *graph);
    writeConstructor();
    os << "void Program::runSteps(const Addresses &at, cudaStream_t stream) {\n";
    for (auto [number, step] : enumerate(table.steps))
      writeStep(number, step->action);
    os << "}\n";
  }

private:
  void writeBindings() {
    os << "const std::vector<Binding> Program::bindings = {\n";
    for (const auto &binding : table.bindings)
      os << formatv(
          "    {{Role::{0}, ElementType::{1}, {2}, {3}, /*alignment=*/{4}, /*onHost=*/{5}},\n",
          plan::EnumNameRole(binding->role), plan::EnumNameElementType(binding->type->element),
          toList(binding->type->shape), toList(binding->type->strides), binding->alignment,
          binding->space == plan::Space::Host);
    os << "};\n\n";
  }

  void writeGraph(size_t step, const plan::GraphT &graph) {
    os << "static void describeGraph" << step
       << "(Graph &graph, Resources &use, const Addresses &at) {\n";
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
      auto arguments = map_to_vector(launch->arguments, [](const auto &argument) {
        std::string address = toAddress(*argument->buffer);
        return argument->by_value
                   ? formatv("byValue({0}, {1})", address, argument->buffer->size()).str()
                   : address;
      });
      os << formatv("graph.launch({0}, use.kernel({1}), {2}, {3},\n      {4});\n", after,
                    toLiteral(table.kernels[launch->kernel]->name), toList(*launch->grid),
                    toList(*launch->block), toList(arguments));
    } else if (const plan::CopyT *copy = command.AsCopy()) {
      os << formatv("graph.{0}({1}, /*to=*/{2}, /*from=*/{3}, {4});\n",
                    isStaged(table, *copy) ? "stage" : "copy", after, toAddress(*copy->target),
                    toAddress(*copy->source), copy->source->size());
    } else if (const plan::FillT *fill = command.AsFill()) {
      os << formatv("graph.fill({0}, {1}, {2}, /*pattern=*/{3:x}, /*patternSize=*/{4});\n", after,
                    toAddress(*fill->target), fill->target->size(), fill->pattern,
                    fill->pattern_size);
    } else if (const plan::LibraryT *library = command.AsLibrary()) {
      std::string name = addCall(*library);
      auto operands = map_to_vector(
          library->operands, [](const auto &operand) { return toAddress(*operand->buffer); });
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
          "/*unordered=*/{5}",
          toList(conv->strides), toList(conv->padding), toList(conv->dilations), conv->tf32,
          plan::EnumNameGradient(conv->gradient), conv->unordered);
    else if (const plan::AttentionT *attention = library.routine.AsAttention())
      settings = formatv(
          "/*scale=*/{0:e17}, /*causal=*/{1}, Pass::{2}, /*dropout=*/{3:e17}, /*outputCount=*/{4}",
          attention->scale, attention->causal, plan::EnumNamePass(attention->pass),
          attention->dropout, library.output_count);
    auto operands = map_to_vector(library.operands, [](const auto &operand) {
      return formatv("\n       {{Element::{0}, {1}, {2}, {3}}",
                     plan::EnumNameElementType(operand->type->element),
                     toList(operand->type->shape), toList(operand->type->strides),
                     operand->alignment)
          .str();
    });
    StringRef routine = plan::EnumNameRoutine(library.routine.type);
    std::string creation = formatv(
        "cgCreate{0}({{use.gpu->ordinal, use.gpu->architecture, {{{1}},\n       "
        "/*reservedBytes=*/{2}}, {{{3}})",
        routine, join(operands, ","), library.workspace ? library.workspace->size() : 0, settings);
    return calls.try_emplace(creation, routine.lower() + utostr(calls.size())).first->second;
  }

  void writeConstructor() {
    os << "Program::Program(const std::string &constantsPath)\n"
       << formatv("    : use(constantsPath, {{/*pool=*/{0}, /*hostPool=*/{1}, /*constants=*/{2}, "
                  "/*hostConstants=*/{3}, /*statusWords=*/{4}}) {{\n",
                  table.device_pool_size, table.host_pool_size, table.device_constants_size,
                  table.host_constants_size, firstWords.back());
    for (auto [number, kernel] : enumerate(table.kernels))
      os << formatv("  use.addKernel({0}, ptx[{1}], {2});\n", toLiteral(kernel->name), number,
                    toList(map_to_vector(kernel->checks, toLiteral)));
    for (const auto &[creation, name] : calls)
      os << formatv("  use.addCall({0}, {1});\n", toLiteral(name), creation);
    os << "}\n\n";
  }

  void writeStep(size_t number, const plan::ActionUnion &action) {
    if (action.AsGraph()) {
      os << formatv(
          "  getGraph({0}).run(stream, [&] {{ describeGraph{0}(getGraph({0}), use, at); });\n",
          number);
      return;
    }
    const plan::TransferT *transfer = action.AsTransfer();
    if (transfer)
      os << formatv("  check(cudaMemcpyAsync({0}, {1}, {2}, cudaMemcpyDefault, stream));\n",
                    toAddress(*transfer->target), toAddress(*transfer->source),
                    transfer->source->size());
    if (!transfer || getSpace(table, *transfer->target) == plan::Space::Host)
      os << "  wait(stream);\n";
  }

  const plan::PlanT &table;
  mlir::raw_indented_ostream os;
  std::vector<size_t> firstWords = getFirstWords(table);
  size_t nodeCount = 0;
  MapVector<std::string, std::string, StringMap<unsigned>> calls;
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
