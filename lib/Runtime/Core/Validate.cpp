// Checks what FlatBuffers cannot, so that devices may trust a plan's indices and sizes.

#include "Attention.h"

#include <algorithm>
#include <bit>

namespace cg::runtime {

void requireValid(bool condition, const char *subject) {
  if (!condition)
    throw Error(CG_INVALID_PLAN, "the plan is corrupt: it has an invalid ", subject);
}

std::optional<size_t> getSpanBytes(const plan::TensorTypeT &type) {
  requireValid(type.element <= plan::ElementType::MAX && type.shape.size() == type.strides.size(),
               "tensor type");
  for (size_t i = 0; i < type.shape.size(); ++i)
    requireValid(type.shape[i] >= 0 && type.strides[i] >= 0, "shape");
  std::optional<size_t> span = getSpan(type.shape, type.strides);
  return span ? std::optional(*span * getElementSize(type.element)) : std::nullopt;
}

namespace {

class Validator {
public:
  Validator(const plan::PlanT &table, size_t kernelCount)
      : table(table), kernelCount(kernelCount),
        sizes{table.device_pool_size, table.host_pool_size, table.device_constants_size,
              table.host_constants_size} {}

  void run() {
    for (const auto &binding : table.bindings) {
      requireValid(binding->role <= plan::Role::MAX && binding->space <= plan::Space::MAX &&
                       std::has_single_bit(binding->alignment),
                   "binding");
      std::optional<size_t> bytes = getSpanBytes(*binding->type);
      requireValid(bytes.has_value(), "shape");
      sizes.push_back(bytes.value_or(0));
    }
    sizes.insert(sizes.end(), {table.weights_size, table.state_size});
    for (const auto &step : table.steps) {
      requireValid(step->action.value != nullptr, "step");
      if (const plan::GraphT *graph = step->action.AsGraph()) {
        check(*graph);
      } else if (const plan::TransferT *transfer = step->action.AsTransfer()) {
        requireValid(check(*transfer->source) != check(*transfer->target) &&
                         transfer->source->size() == transfer->target->size(),
                     "transfer");
      } else if (const plan::ForeignT *call = step->action.AsForeign()) {
        for (const plan::Buffer &operand : call->operands)
          check(operand);
      }
    }
  }

private:
  plan::Space check(const plan::Buffer &buffer) const {
    requireValid(buffer.base() < sizes.size() && buffer.size() <= sizes[buffer.base()] &&
                     buffer.offset() <= sizes[buffer.base()] - buffer.size(),
                 "buffer");
    return getSpace(table, buffer);
  }

  static void checkTensorMaps(const plan::KernelT &kernel, const plan::LaunchT &launch) {
    constexpr uint64_t mapSizes = 6, mostRows = 256;
    size_t count = launch.arguments.size();
    for (const plan::TensorMap &map : kernel.tensor_maps)
      requireValid(map.argument() < count && map.first_size() >= count &&
                       map.first_size() + mapSizes <= count + launch.sizes.size() &&
                       map.tile_rows() <= mostRows,
                   "tensor map");
  }

  void check(const plan::GraphT &graph, bool isBody = false) const {
    requireValid(graph.space == plan::Space::Device ||
                     (graph.space == plan::Space::Host && !isBody),
                 "graph");
    for (size_t number = 0; number < graph.nodes.size(); ++number) {
      const plan::NodeT &node = *graph.nodes[number];
      for (plan::Edge edge : node.after)
        requireValid(edge.source() < number && edge.kind() <= plan::EdgeKind::MAX, "edge");
      requireValid(node.command.value != nullptr, "node");
      if (const plan::LaunchT *launch = node.command.AsLaunch()) {
        requireValid(launch->kernel < kernelCount, "kernel number");
        if (!table.kernels.empty())
          checkTensorMaps(*table.kernels[launch->kernel], *launch);
        uint64_t threads = uint64_t(launch->block->x()) * launch->block->y();
        requireValid(threads <= 1024 && threads * launch->block->z() - 1 < 1024, "block size");
        for (const auto &argument : launch->arguments)
          requireValid(check(*argument->buffer) ==
                               (argument->by_value ? plan::Space::Host : graph.space) &&
                           (!argument->by_value ||
                            (!isBody && argument->buffer->size() <= sizeof(uint64_t))),
                       "argument");
      } else if (const plan::CopyT *copy = node.command.AsCopy()) {
        requireValid((check(*copy->source) == graph.space ||
                      (graph.space == plan::Space::Device && !isBody)) &&
                         check(*copy->target) == graph.space &&
                         copy->source->size() == copy->target->size(),
                     "copy");
      } else if (const plan::FillT *fill = node.command.AsFill()) {
        requireValid(check(*fill->target) == graph.space &&
                         std::has_single_bit(fill->pattern_size) && fill->pattern_size <= 4 &&
                         fill->target->size() % fill->pattern_size == 0,
                     "fill");
      } else if (const plan::ConditionalT *conditional = node.command.AsConditional()) {
        requireValid(check(*conditional->condition) == plan::Space::Device &&
                         graph.space == plan::Space::Device &&
                         conditional->condition->size() == 1 &&
                         (isLoop(*conditional) || conditional->bodies.size() == 2),
                     "conditional");
        for (const auto &body : conditional->bodies)
          check(*body, /*isBody=*/true);
      } else if (const plan::ForeignT *call = node.command.AsForeign()) {
        requireValid(graph.space == plan::Space::Device && !isBody, "foreign call");
        for (const plan::Buffer &operand : call->operands)
          requireValid(check(operand) == plan::Space::Device, "foreign call");
      } else {
        check(*node.command.AsLibrary(), graph.space);
      }
    }
  }

  /// Gives the number of operands without those of the epilogue.
  static size_t checkEpilogue(const plan::LibraryT &library, const plan::ConvolutionT &settings) {
    const auto &operands = library.operands;
    size_t residual = 2 + static_cast<size_t>(settings.epilogue);
    requireValid(settings.epilogue <= plan::Epilogue::MAX &&
                     settings.gradient == plan::Gradient::None &&
                     (operands.size() == residual + 1 || operands.size() == residual + 2) &&
                     operands[0]->buffer->size() > 0 && operands.back()->type->shape.size() == 4,
                 "epilogue");
    const std::vector<int64_t> &result = operands.back()->type->shape;
    for (size_t number = 2; number + 1 < operands.size(); ++number)
      requireValid(operands[number]->type->shape ==
                       (number == residual ? result : std::vector<int64_t>{1, result[1], 1, 1}),
                   "epilogue");
    return 3;
  }

  void check(const plan::LibraryT &library, plan::Space space) const {
    requireValid(library.routine.value &&
                     (!library.workspace || check(*library.workspace) == space),
                 "library call");
    size_t rank = library.routine.AsMatmul() ? 3 : 4, count = library.operands.size();
    if (const plan::ConvolutionT *convolution = library.routine.AsConvolution()) {
      rank = convolution->strides.size() + 2;
      requireValid(convolution->padding.size() + 2 == rank &&
                       convolution->dilations.size() + 2 == rank &&
                       convolution->gradient <= plan::Gradient::MAX,
                   "convolution");
      if (convolution->epilogue != plan::Epilogue::None)
        count = checkEpilogue(library, *convolution);
    }
    size_t outputs = library.output_count, seed = count;
    if (library.routine.AsAttention()) {
      library::Attention attention = describeAttention(library);
      bool hasBias = attention.hasBias(count),
           isBackward = attention.pass == library::Pass::Backward;
      requireValid(attention.pass <= library::Pass::Backward &&
                       (hasBias || attention.hasBias(count + 1)) &&
                       (outputs == static_cast<size_t>(attention.pass) + 1 ||
                        (isBackward && hasBias && outputs == 4)),
                   "attention");
      seed = attention.dropout > 0 ? 3 + hasBias : count;
    } else {
      requireValid((count == 3 || (count == 4 && library.routine.AsMatmul())) && outputs == 1,
                   "library call");
      // A call that sums nothing gives zeros, which would leave out a bias.
      requireValid(count == 3 || library.operands[0]->buffer->size() > 0 ||
                       library.operands[3]->buffer->size() == 0,
                   "bias");
    }
    for (const auto &operand : library.operands)
      requireValid(check(*operand->buffer) == space &&
                       getSpanBytes(*operand->type) == operand->buffer->size() &&
                       operand->type->shape.size() == rank &&
                       (seed < count && operand == library.operands[seed]
                            ? operand->type->element == plan::ElementType::I64 &&
                                  operand->buffer->size() == 32
                            : operand->type->element >= plan::ElementType::F16 &&
                                  operand->type->element <= plan::ElementType::F64),
                   "library operand");
  }

  const plan::PlanT &table;
  size_t kernelCount;
  std::vector<uint64_t> sizes;
};

} // namespace

void validate(const plan::PlanT &table, size_t kernelCount) { Validator(table, kernelCount).run(); }

void validateSymbols(const plan::PlanT &table) {
  auto isBelow = [](int64_t number, size_t count) { return static_cast<size_t>(number) < count; };
  for (const auto &symbol : table.symbols)
    requireValid(symbol->factor > 0 &&
                     (symbol->binding < 0 ||
                      (isBelow(symbol->binding, table.bindings.size()) &&
                       symbol->dimension < table.bindings[symbol->binding]->type->shape.size())),
                 "symbol");
  for (size_t number = 0; number < table.expressions.size(); ++number) {
    using enum plan::Operator;
    const plan::Expression &each = table.expressions[number];
    requireValid(each.op() == Constant ||
                     (each.op() == Symbol
                          ? isBelow(each.lhs(), table.symbols.size())
                          : each.op() <= MAX && isBelow(each.lhs(), number) &&
                                (each.op() == Reciprocal || isBelow(each.rhs(), number))),
                 "expression");
  }
  for (const auto &guard : table.guards)
    requireValid(guard->expression < table.expressions.size(), "guard");
}

} // namespace cg::runtime
