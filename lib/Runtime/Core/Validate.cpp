// Checks what FlatBuffers cannot, so that devices may trust a plan's indices and sizes.

#include "Attention.h"

#include <algorithm>
#include <bit>

namespace cg::runtime {

static void require(bool condition, const char *subject) {
  if (!condition)
    throw Error(CG_INVALID_PLAN, "the plan is corrupt: it has an invalid ", subject);
}

size_t getSpanBytes(const plan::TensorTypeT &type) {
  require(type.element <= plan::ElementType::MAX && type.shape.size() == type.strides.size(),
          "tensor type");
  constexpr int64_t limit = int64_t(1) << 50;
  __int128 span = 1;
  for (size_t i = 0; i < type.shape.size(); ++i) {
    require(type.shape[i] >= 0 && type.strides[i] >= 0, "shape");
    span += static_cast<__int128>(std::max<int64_t>(type.shape[i] - 1, 0)) * type.strides[i];
    require(span <= limit, "shape");
  }
  return std::ranges::count(type.shape, 0)
             ? 0
             : static_cast<size_t>(span) * getElementSize(type.element);
}

namespace {

class Validator {
public:
  explicit Validator(const plan::PlanT &table)
      : table(table), sizes{table.device_pool_size, table.host_pool_size,
                            table.device_constants_size, table.host_constants_size} {}

  void run() {
    for (const auto &binding : table.bindings) {
      require(binding->role <= plan::Role::MAX && binding->space <= plan::Space::MAX &&
                  std::has_single_bit(binding->alignment),
              "binding");
      sizes.push_back(getSpanBytes(*binding->type));
    }
    for (const auto &step : table.steps) {
      require(step->action.value != nullptr, "step");
      if (const plan::GraphT *graph = step->action.AsGraph()) {
        check(*graph);
      } else if (const plan::TransferT *transfer = step->action.AsTransfer()) {
        require(check(*transfer->source) != check(*transfer->target) &&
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
    require(buffer.base() < sizes.size() && buffer.size() <= sizes[buffer.base()] &&
                buffer.offset() <= sizes[buffer.base()] - buffer.size(),
            "buffer");
    return getSpace(table, buffer);
  }

  void check(const plan::GraphT &graph, bool isBody = false) const {
    require(graph.space == plan::Space::Device || (graph.space == plan::Space::Host && !isBody),
            "graph");
    for (size_t number = 0; number < graph.nodes.size(); ++number) {
      const plan::NodeT &node = *graph.nodes[number];
      for (plan::Edge edge : node.after)
        require(edge.source() < number && edge.kind() <= plan::EdgeKind::MAX, "edge");
      require(node.command.value != nullptr, "node");
      if (const plan::LaunchT *launch = node.command.AsLaunch()) {
        require(launch->kernel < table.kernels.size(), "kernel number");
        uint64_t threads = uint64_t(launch->block->x()) * launch->block->y();
        require(threads <= 1024 && threads * launch->block->z() - 1 < 1024, "block size");
        for (const auto &argument : launch->arguments)
          require(check(*argument->buffer) ==
                          (argument->by_value ? plan::Space::Host : graph.space) &&
                      (!argument->by_value ||
                       (!isBody && argument->buffer->size() <= sizeof(uint64_t))),
                  "argument");
      } else if (const plan::CopyT *copy = node.command.AsCopy()) {
        require((check(*copy->source) == graph.space ||
                 (graph.space == plan::Space::Device && !isBody)) &&
                    check(*copy->target) == graph.space &&
                    copy->source->size() == copy->target->size(),
                "copy");
      } else if (const plan::FillT *fill = node.command.AsFill()) {
        require(check(*fill->target) == graph.space && std::has_single_bit(fill->pattern_size) &&
                    fill->pattern_size <= 4 && fill->target->size() % fill->pattern_size == 0,
                "fill");
      } else if (const plan::ConditionalT *conditional = node.command.AsConditional()) {
        require(check(*conditional->condition) == plan::Space::Device &&
                    graph.space == plan::Space::Device && conditional->condition->size() == 1 &&
                    (isLoop(*conditional) || conditional->bodies.size() == 2),
                "conditional");
        for (const auto &body : conditional->bodies)
          check(*body, /*isBody=*/true);
      } else if (const plan::ForeignT *call = node.command.AsForeign()) {
        require(graph.space == plan::Space::Device && !isBody, "foreign call");
        for (const plan::Buffer &operand : call->operands)
          require(check(operand) == plan::Space::Device, "foreign call");
      } else {
        check(*node.command.AsLibrary(), graph.space);
      }
    }
  }

  void check(const plan::LibraryT &library, plan::Space space) const {
    require(library.routine.value && (!library.workspace || check(*library.workspace) == space),
            "library call");
    size_t rank = library.routine.AsMatmul() ? 3 : 4, count = library.operands.size();
    if (const plan::ConvolutionT *convolution = library.routine.AsConvolution()) {
      rank = convolution->strides.size() + 2;
      require(convolution->padding.size() + 2 == rank &&
                  convolution->dilations.size() + 2 == rank &&
                  convolution->gradient <= plan::Gradient::MAX,
              "convolution");
    }
    size_t outputs = library.output_count, seed = count;
    if (library.routine.AsAttention()) {
      library::Attention attention = describeAttention(library);
      bool hasBias = attention.hasBias(count),
           isBackward = attention.pass == library::Pass::Backward;
      require(attention.pass <= library::Pass::Backward &&
                  (hasBias || attention.hasBias(count + 1)) &&
                  (outputs == static_cast<size_t>(attention.pass) + 1 ||
                   (isBackward && hasBias && outputs == 4)),
              "attention");
      seed = attention.dropout > 0 ? 3 + hasBias : count;
    } else {
      require((count == 3 || (count == 4 && library.routine.AsMatmul())) && outputs == 1,
              "library call");
    }
    for (const auto &operand : library.operands)
      require(check(*operand->buffer) == space &&
                  getSpanBytes(*operand->type) == operand->buffer->size() &&
                  operand->buffer->size() > 0 && operand->type->shape.size() == rank &&
                  (seed < count && operand == library.operands[seed]
                       ? operand->type->element == plan::ElementType::I64 &&
                             operand->buffer->size() == 32
                       : operand->type->element >= plan::ElementType::F16 &&
                             operand->type->element <= plan::ElementType::F64),
              "library operand");
  }

  const plan::PlanT &table;
  std::vector<uint64_t> sizes;
};

} // namespace

void validate(const plan::PlanT &table) { Validator(table).run(); }

} // namespace cg::runtime
