#include "cg/Analysis/Layout.h"
#include "cg/Analysis/Libraries.h"
#include "cg/Builders/Tensors.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_PADPRODUCTS
#include "cg/Passes.h.inc"

namespace {

/// The elements to add, so that `size` of them fill whole vectors.
Size getShortfall(Size size, Value tensor) {
  return roundUp(size, vectorBytes / getElementBytes(getElementTypeOrSelf(tensor))) - size;
}

Value padWithZeros(OpBuilder &builder, Value tensor, ArrayRef<Size> high) {
  return createPad(builder, tensor.getLoc(), tensor, Shape(high.size(), 0), high,
                   builder.getZeroAttr(getElementTypeOrSelf(tensor)));
}

/// Makes the result of `op` larger by `high`. Its users see the part that they saw.
void growResult(OpBuilder &builder, Operation *op, ArrayRef<Size> high) {
  Value result = op->getResult(0);
  RankedTensorType type = getTensorType(result);
  Shape shape(getShape(type));
  for (auto [size, more] : llvm::zip_equal(shape, high))
    size += more;
  result.setType(getTensorType(shape, result));
  builder.setInsertionPointAfter(op);
  auto part = ViewOp::create(builder, op->getLoc(), type, result,
                             builder.getMultiDimIdentityMap(type.getRank()));
  result.replaceAllUsesExcept(part, part);
}

/// Pads in the order of memory, so that a matrix and its transpose share the copy.
Value padMatrices(OpBuilder &builder, Value matrices, Size rows, Size columns) {
  Location loc = matrices.getLoc();
  if (getApparentStrides(matrices)[1] != 1)
    return padWithZeros(builder, matrices, {0, rows, columns});
  return createTranspose(
      builder, loc,
      padWithZeros(builder, createTranspose(builder, loc, matrices), {0, columns, rows}));
}

void alignSides(OpBuilder &builder, MatmulOp op) {
  Value lhs = op.getLhs(), rhs = op.getRhs();
  if (!wantsAlignedRows(op))
    return;
  bool lhsRunsDown = getApparentStrides(lhs)[1] == 1, rhsRunsDown = getApparentStrides(rhs)[1] == 1;
  Size rows = lhsRunsDown ? getShortfall(getShape(op)[1], lhs) : 0;
  Size depth = !lhsRunsDown || rhsRunsDown ? getShortfall(getShape(lhs)[2], lhs) : 0;
  Size columns = getShortfall(getShape(op)[2], lhs);
  // cuBLASLt's fast kernels need whole vectors of rows too. A result that is returned would need a
  // copy to drop them, so its rows are padded only in memory.
  Size addedRows = isReturned(op) || getShape(op)[0] != 1 ? 0 : rows;
  Shape shape(getShape(lhs));
  shape[1] += addedRows;
  shape[2] += depth;
  op.getLhsMutable().assign(createView(builder, op.getLoc(), padMatrices(builder, lhs, rows, depth),
                                       shape, builder.getMultiDimIdentityMap(3).getResults()));
  op.getRhsMutable().assign(padMatrices(builder, rhs, depth, columns));
  if (op.getBias())
    op.getBiasMutable().assign(padWithZeros(builder, op.getBias(), {0, 0, columns}));
  if (addedRows != 0 || columns != 0)
    growResult(builder, op, {0, addedRows, columns});
}

struct PadProducts : impl::PadProductsBase<PadProducts> {
  void runOnTensors() override {
    for (MatmulOp op : getOperation().getOps<MatmulOp>()) {
      OpBuilder builder(op);
      alignSides(builder, op);
    }
  }
};

} // namespace
} // namespace cg
