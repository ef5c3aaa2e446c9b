#include "cg/Builders/Tensors.h"
#include "cg/Analysis/Reductions.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg {

Value createEmpty(OpBuilder &builder, Location loc, RankedTensorType type) {
  return type.hasStaticShape() ? tensor::EmptyOp::create(builder, loc, type, ValueRange())
                               : createZeros(builder, loc, type);
}

Value createElementwise(OpBuilder &builder, Location loc, RankedTensorType type, ValueRange inputs,
                        ScalarBuilder body) {
  Value empty = createEmpty(builder, loc, type);
  SmallVector<AffineMap> maps(inputs.size() + 1, builder.getMultiDimIdentityMap(type.getRank()));
  SmallVector<utils::IteratorType> loops(type.getRank(), utils::IteratorType::parallel);
  auto buildBody = [&](OpBuilder &nested, Location, ValueRange arguments) {
    linalg::YieldOp::create(nested, loc, body(nested, arguments.drop_back()));
  };
  return linalg::GenericOp::create(builder, loc, type, inputs, empty, maps, loops, buildBody)
      .getResult(0);
}

Value createMap(ImplicitLocOpBuilder &b, ArrayRef<Size> shape, ValueRange inputs,
                function_ref<Scalar(ImplicitLocOpBuilder &, ArrayRef<Scalar>)> body) {
  Block block;
  ImplicitLocOpBuilder nested = b;
  nested.setInsertionPointToEnd(&block);
  auto scalars = llvm::map_to_vector(inputs, [&](Value input) -> Scalar {
    Type element = getElementTypeOrSelf(input);
    return {&nested, block.addArgument(element, b.getLoc()), element};
  });
  Value result = body(nested, scalars).value;
  auto adopt = [&](OpBuilder &inner, ValueRange arguments) {
    for (auto [own, argument] : llvm::zip_equal(block.getArguments(), arguments)) {
      own.replaceAllUsesWith(argument);
      result = result == own ? argument : result;
    }
    inner.getBlock()->getOperations().splice(inner.getBlock()->end(), block.getOperations());
    return result;
  };
  return createElementwise(b, b.getLoc(), getTensorType(shape, result.getType()), inputs, adopt);
}

Scalar createRead(Value tensor, ArrayRef<Scalar> index) {
  ImplicitLocOpBuilder &b = *index.front().b;
  auto coordinates = llvm::map_to_vector(index, [&](Scalar each) -> Value {
    return arith::IndexCastOp::create(b, b.getIndexType(), each.value);
  });
  return {&b, tensor::ExtractOp::create(b, tensor, coordinates), getElementTypeOrSelf(tensor)};
}

Value createFloatCast(OpBuilder &builder, Location loc, Value tensor, Type element) {
  RankedTensorType type = getTensorType(tensor);
  if (type.getElementType() == element)
    return tensor;
  return createElementwise(builder, loc, type.clone(element), tensor,
                           [&](OpBuilder &nested, ValueRange in) {
                             return convertScalarToDtype(nested, loc, in[0], element, false);
                           });
}

Value createSplat(OpBuilder &builder, Location loc, RankedTensorType type, Attribute value) {
  if (!type.hasStaticShape())
    return SplatOp::create(builder, loc, type, cast<TypedAttr>(value));
  return arith::ConstantOp::create(builder, loc, DenseElementsAttr::get(type, value));
}

Value createZeros(OpBuilder &builder, Location loc, RankedTensorType type) {
  return createSplat(builder, loc, type, builder.getZeroAttr(type.getElementType()));
}

Value createReduce(OpBuilder &builder, Location loc, Kind kind, Value source,
                   ArrayRef<int64_t> dimensions) {
  Shape shape(getShape(source));
  for (int64_t dimension : llvm::reverse(dimensions))
    shape.erase(shape.begin() + dimension);
  RankedTensorType type = getTensorType(shape, source);
  if (getNumElements(source) == 0)
    return createSplat(builder, loc, type, getIdentity(kind, type.getElementType()));
  if (getNumElements(source) == getNumElements(shape))
    return createReshape(builder, loc, source, shape);
  return ReduceOp::create(builder, loc, type, kind, source, dimensions);
}

Value createBroadcast(OpBuilder &builder, Location loc, Value source, ArrayRef<Size> shape,
                      ArrayRef<int64_t> dimensions) {
  Index index;
  for (int64_t dimension : llvm::seq<int64_t>(shape.size()))
    if (!llvm::is_contained(dimensions, dimension))
      index.push_back(builder.getAffineDimExpr(dimension));
  return createView(builder, loc, source, shape, index);
}

Value createPad(OpBuilder &builder, Location loc, Value source, ArrayRef<Size> low,
                ArrayRef<Size> high, Attribute value) {
  Shape shape(getShape(source));
  for (auto [size, before, after] : llvm::zip_equal(shape, low, high))
    size += before + after;
  if (ArrayRef(shape) == getShape(source))
    return source;
  Value background = createSplat(builder, loc, getTensorType(shape, source), value);
  if (getNumElements(source) == 0)
    return background;
  return InsertSliceOp::create(builder, loc, background.getType(), source, background, low,
                               ArrayRef(Shape(shape.size(), 1)));
}

Value createPadOrCrop(OpBuilder &builder, Location loc, Value source, Value background,
                      ArrayRef<Size> low, ArrayRef<Size> high) {
  Shape offsets, kept;
  Index crop;
  for (auto [dimension, size, before, after] : llvm::enumerate(getShape(source), low, high)) {
    offsets.push_back(maximum(before, 0));
    kept.push_back(maximum(size + minimum(before, 0) + minimum(after, 0), 0));
    crop.push_back(builder.getAffineDimExpr(dimension) + maximum(-before, 0));
  }
  if (getNumElements(kept) == 0)
    return background;
  return builder.createOrFold<InsertSliceOp>(
      loc, background.getType(), createView(builder, loc, source, kept, crop), background,
      ArrayRef(offsets), ArrayRef(Shape(kept.size(), 1)));
}

/// A kernel takes a limited number of pointers, so a long list becomes a tree.
Value createConcat(OpBuilder &builder, Location loc, uint64_t dimension, ValueRange inputs) {
  constexpr size_t maxInputs = 32;
  auto filled = llvm::filter_to_vector(inputs, [](Value v) { return getNumElements(v) != 0; });
  if (filled.size() == 1)
    return filled[0];
  if (filled.size() <= maxInputs) {
    Shape shape(getShape(filled[0]));
    for (Value input : llvm::drop_begin(filled))
      shape[dimension] += getShape(input)[dimension];
    return ConcatOp::create(builder, loc, getTensorType(shape, filled[0]), dimension, filled);
  }
  SmallVector<Value> parts;
  for (size_t first = 0; first < filled.size(); first += maxInputs)
    parts.push_back(createConcat(builder, loc, dimension,
                                 ArrayRef(filled).drop_front(first).take_front(maxInputs)));
  return createConcat(builder, loc, dimension, parts);
}

Value createScan(OpBuilder &builder, Location loc, Kind kind, Value source, int64_t dimension) {
  if (getShape(source)[dimension].max() <= 1)
    return source;
  Type element = getElementTypeOrSelf(source);
  Value wide = createFloatCast(builder, loc, source, getAccumulatorType(element));
  Value scanned =
      ScanOp::create(builder, loc, kind, wide, dimension, /*carries=*/Value(), /*length=*/nullptr);
  return createFloatCast(builder, loc, scanned, element);
}

void setStrides(Operation *op, ArrayRef<Size> strides) {
  ArrayRef<Size> shape = getShape(op->getResult(0));
  if (isSameLayout(shape, strides, getRowMajorStrides(shape)))
    op->removeAttr(stridesAttrName);
  else
    op->setAttr(stridesAttrName, getSizesAttr(op->getContext(), strides));
}

} // namespace cg
