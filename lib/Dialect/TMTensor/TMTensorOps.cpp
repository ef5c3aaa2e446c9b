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

LogicalResult ScanOp::verify() {
  if (getInputs().size() != 1 || getOutputs().size() != 2)
    return emitOpError("takes one input and two outputs");
  RankedTensorType type = getResult().getType();
  if (getInputs()[0].getType() != type || getDimension() >= static_cast<uint64_t>(type.getRank()))
    return emitOpError("needs a result like its input, and a dimension of that input");
  RankedTensorType total = RankedTensorType::Builder(type).dropDim(getDimension());
  if (getTotal().getType() != total)
    return emitOpError("must have a second result of type ") << total;
  if (getBody()->getNumArguments() != 2 || getBody()->empty() || !isa<YieldOp>(getBody()->back()) ||
      getBody()->back().getNumOperands() != 1)
    return emitOpError("needs a region that combines two values into one");
  return success();
}
