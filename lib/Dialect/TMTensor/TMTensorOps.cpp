#include "cg/Dialect/TMTensor/TMTensorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace cg::tm_tensor;

#include "cg/Dialect/TMTensor/TMTensorDialect.cpp.inc"
#define GET_OP_CLASSES
#include "cg/Dialect/TMTensor/TMTensorOps.cpp.inc"

void TMTensorDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "cg/Dialect/TMTensor/TMTensorOps.cpp.inc"
      >();
}

LogicalResult AttentionOp::verify() {
  if (getInputs().size() != 3 && getInputs().size() != 4)
    return emitOpError("takes a query, a key, a value and an optional mask");
  SmallVector<ArrayRef<int64_t>> shapes;
  for (Type type : getInputs().getTypes())
    shapes.push_back(cast<ShapedType>(type).getShape());
  shapes.push_back(getType().getShape());
  if (llvm::any_of(shapes, [](ArrayRef<int64_t> shape) { return shape.size() != 3; }))
    return emitOpError("takes and gives tensors of rank 3");
  int64_t batch = shapes[0][0], queries = shapes[0][1], keys = shapes[1][1];
  auto fits = [](ArrayRef<int64_t> shape, ArrayRef<int64_t> expected) {
    return succeeded(verifyCompatibleShape(shape, expected));
  };
  if (!fits(shapes[1], {batch, keys, shapes[0][2]}) ||
      !fits(shapes[2], {batch, keys, shapes[2][2]}) ||
      !fits(shapes.back(), {batch, queries, shapes[2][2]}))
    return emitOpError("has a query, key, value and result whose shapes do not agree");
  if (getInputs().size() == 4)
    for (auto [size, full] : llvm::zip(shapes[3], SmallVector<int64_t>{batch, queries, keys}))
      if (size != 1 && !fits(size, full))
        return emitOpError("has a mask that does not broadcast to the scores");
  return success();
}

static RankedTensorType getTensorType(Value tensor) {
  return cast<RankedTensorType>(tensor.getType());
}

/// Checks that each result has the element type and a shape compatible with its `outs` operand, and
/// that the region takes `arguments` and yields one value of type `result`.
static LogicalResult verifyBody(Operation *op, ValueRange outputs, TypeRange arguments,
                                Type result) {
  auto isLike = [](Type a, Type b) {
    return getElementTypeOrSelf(a) == getElementTypeOrSelf(b) &&
           succeeded(verifyCompatibleShape(a, b));
  };
  if (!llvm::equal(outputs.getTypes(), op->getResultTypes(), isLike))
    return op->emitOpError("needs a result like each output");
  Block &body = op->getRegion(0).front();
  if (TypeRange(body.getArgumentTypes()) != arguments || body.empty() ||
      !isa<YieldOp>(body.back()) || TypeRange(body.back().getOperands()) != TypeRange(result))
    return op->emitOpError("needs a region from ") << arguments << " to " << result;
  return success();
}

static LogicalResult verifyDimension(Operation *op, uint64_t dimension) {
  if (std::cmp_greater_equal(dimension, getTensorType(op->getOperand(0)).getRank()))
    return op->emitOpError("needs a dimension of its first operand");
  return success();
}

LogicalResult ScanOp::verify() {
  if (getInputs().size() != 1 || getOutputs().size() != 2)
    return emitOpError("takes one input and two outputs");
  if (failed(verifyDimension(*this, getDimension())))
    return failure();
  RankedTensorType type = getTensorType(getInputs()[0]);
  RankedTensorType total = RankedTensorType::Builder(type).dropDim(getDimension());
  Type element = type.getElementType();
  if (failed(verifyCompatibleShapes(TypeRange{type, total}, getResultTypes())) ||
      llvm::any_of(getResultTypes(), [&](Type t) { return getElementTypeOrSelf(t) != element; }))
    return emitOpError("must give ") << type << " and " << total;
  return verifyBody(*this, getOutputs(), {element, element}, element);
}

LogicalResult ScatterOp::verify() {
  if (getInputs().size() != 2 || getOutputs().size() != 1)
    return emitOpError("takes updates, indices and one output");
  RankedTensorType updates = getTensorType(getInputs()[0]), indices = getTensorType(getInputs()[1]);
  ArrayRef<int64_t> map = getDimensionMap(), target = getType().getShape();
  Type element = getType().getElementType();
  if (indices.getRank() != 2 || !indices.getElementType().isSignlessInteger() ||
      updates.getRank() < 1 || updates.getElementType() != element ||
      failed(verifyCompatibleShape(indices.getShape(), {updates.getDimSize(0), std::ssize(map)})))
    return emitOpError(
        "needs a row of integers for each update, with one for each mapped dimension");
  ArrayRef<int64_t> slice = updates.getShape().drop_front();
  auto fits = [](int64_t size, int64_t whole) {
    return size <= whole || ShapedType::isDynamic(whole);
  };
  if (slice.size() > target.size() || !llvm::equal(slice, target.take_back(slice.size()), fits) ||
      llvm::any_of(map, [&](int64_t dimension) {
        return dimension < 0 || dimension >= std::ssize(target) || llvm::count(map, dimension) > 1;
      }))
    return emitOpError("needs distinct dimensions of its output, and updates that fit in it");
  return verifyBody(*this, getOutputs(), {element, element}, element);
}

LogicalResult SortOp::verify() {
  if (getOutputs().empty() || failed(verifyCompatibleShapes(getOutputs().getTypes())))
    return emitOpError("needs tensors of one shape");
  SmallVector<Type> arguments;
  for (Value output : getOutputs())
    arguments.append(2, getElementTypeOrSelf(output));
  return success(succeeded(verifyDimension(*this, getDimension())) &&
                 succeeded(verifyBody(*this, getOutputs(), arguments, Builder(*this).getI1Type())));
}

LogicalResult TopkOp::verify() {
  if (getInputs().empty() || getInputs().size() > 2 || getOutputs().size() != 2)
    return emitOpError("takes values, optionally their positions, and two outputs");
  if (failed(verifyDimension(*this, getDimension())))
    return failure();
  RankedTensorType type = getTensorType(getInputs()[0]);
  Type element = type.getElementType(), position = getElementTypeOrSelf(getPositions());
  SmallVector<int64_t> shape(type.getShape());
  shape[getDimension()] = ShapedType::kDynamic;
  Type rows = type.clone(shape);
  if (failed(verifyCompatibleShapes(getInputs().getTypes())) ||
      failed(verifyCompatibleShapes(
          TypeRange{rows, getValues().getType(), getPositions().getType()})) ||
      getElementTypeOrSelf(getValues()) != element || !position.isSignlessInteger() ||
      (getInputs().size() == 2 && getElementTypeOrSelf(getInputs()[1]) != position))
    return emitOpError("needs values and integer positions that differ only along its dimension");
  return verifyBody(*this, getOutputs(), {element, element}, Builder(*this).getI1Type());
}
