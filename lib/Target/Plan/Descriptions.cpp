#include "Descriptions.h"

using namespace mlir;

namespace cg {

std::optional<plan::ElementType> getElementType(Type type) {
  using enum plan::ElementType;
  if (type.isInteger(1))
    return Bool;
  if (type.isF16() || type.isBF16())
    return type.isF16() ? F16 : BF16;
  if (type.isF32() || type.isF64())
    return type.isF32() ? F32 : F64;
  for (auto [bits, element] : {std::pair(8, I8), {16, I16}, {32, I32}, {64, I64}})
    if (type.isInteger(bits))
      return element;
  return type.isIndex() ? std::optional(I64) : std::nullopt;
}

static std::vector<int64_t> toVector(ArrayRef<int64_t> values) { return values.vec(); }

static std::unique_ptr<plan::TensorTypeT> describe(plan::ElementType element, ArrayRef<Size> shape,
                                                   ArrayRef<Size> strides,
                                                   Expressions &expressions) {
  return std::make_unique<plan::TensorTypeT>(
      plan::TensorTypeT{.element = element,
                        .shape = expressions.encode(shape),
                        .strides = expressions.encode(strides)});
}

std::unique_ptr<plan::TensorTypeT> describeType(Value buffer, Expressions &expressions) {
  auto type = cast<MemRefType>(buffer.getType());
  return describe(*getElementType(type.getElementType()), getShape(type), getStrides(type),
                  expressions);
}

std::unique_ptr<plan::TensorTypeT> describeComplexType(Value pairs, Expressions &expressions) {
  auto type = cast<MemRefType>(pairs.getType());
  Strides strides = getStrides(type);
  if (strides.pop_back_val() != 1)
    return nullptr;
  for (Size &stride : strides) {
    if (!isKnownMultiple(stride, 2))
      return nullptr;
    stride /= 2;
  }
  return describe(type.getElementType().isF32() ? plan::ElementType::C64 : plan::ElementType::C128,
                  getShape(type).drop_back(), strides, expressions);
}

std::unique_ptr<plan::Extent> describeExtent(ArrayRef<Size> sizes, Expressions &expressions) {
  auto at = [&](size_t axis) {
    return expressions.encode<uint32_t>(axis < sizes.size() ? sizes[axis] : 1);
  };
  return std::make_unique<plan::Extent>(at(0), at(1), at(2));
}

plan::Space getSpace(Value buffer) {
  return isHostBuffer(buffer.getType()) ? plan::Space::Host : plan::Space::Device;
}

plan::RoutineUnion describeLibraryCall(RoutineAttr routine) {
  plan::RoutineUnion described;
  if (auto matmul = dyn_cast<MatmulAttr>(routine))
    described.Set(plan::MatmulT{.tf32 = matmul.getTf32()});
  else if (auto conv = dyn_cast<ConvolutionAttr>(routine))
    described.Set(plan::ConvolutionT{.strides = toVector(conv.getStrides()),
                                     .padding = toVector(conv.getPadding()),
                                     .dilations = toVector(conv.getDilations()),
                                     .tf32 = conv.getTf32()});
  else if (auto attention = dyn_cast<AttentionAttr>(routine))
    described.Set(plan::AttentionT{.scale = attention.getScale().getValueAsDouble(),
                                   .causal = attention.getCausal()});
  if (auto gradient = dyn_cast<ConvolutionGradientAttr>(routine)) {
    described = describeLibraryCall(gradient.getConvolution());
    described.AsConvolution()->gradient =
        gradient.getFilter() ? plan::Gradient::Filter : plan::Gradient::Input;
    described.AsConvolution()->unordered = gradient.getUnordered();
  } else if (auto fused = dyn_cast<FusedConvolutionAttr>(routine)) {
    described = describeLibraryCall(fused.getConvolution());
    described.AsConvolution()->epilogue =
        fused.getScales() ? plan::Epilogue::ScaleAndBias : plan::Epilogue::Bias;
  } else if (auto pass = dyn_cast<AttentionPassAttr>(routine)) {
    described = describeLibraryCall(pass.getAttention());
    described.AsAttention()->pass = pass.getBackward() ? plan::Pass::Backward : plan::Pass::Forward;
    described.AsAttention()->dropout = pass.getDropout().getValueAsDouble();
  }
  return described;
}

} // namespace cg
