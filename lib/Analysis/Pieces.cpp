#include "cg/Analysis/Pieces.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace cg {

Index Piece::getIndex(IndexSpace &space, ArrayRef<AffineExpr> index) const {
  Index local;
  for (auto [expr, offset, step] : llvm::zip_equal(index, offsets, steps))
    local.push_back(space.simplify(floorDiv(expr - offset, step)));
  return local;
}

std::optional<SmallVector<AffineExpr>> Piece::getMargins(IndexSpace &space,
                                                         ArrayRef<AffineExpr> index) const {
  SmallVector<AffineExpr> margins;
  for (auto [expr, offset, step, size] : llvm::zip_equal(index, offsets, steps, getShape(tensor))) {
    for (AffineExpr margin :
         {expr - offset, (size - 1) * step + offset - expr, -((expr - offset) % step)}) {
      margin = space.simplify(margin);
      if (isKnownLess(space.getInterval(margin).max, 0))
        return std::nullopt;
      if (!isKnownNonNegative(space.getInterval(margin).min))
        margins.push_back(margin);
    }
  }
  return margins;
}

SmallVector<Piece> getPieces(Operation *op) {
  if (!isa<InsertSliceOp, ConcatOp>(op))
    return {};
  size_t rank = getShape(op->getResult(0)).size();
  Shape offsets(rank, 0), ones(rank, 1);
  if (auto insert = dyn_cast<InsertSliceOp>(op))
    return {{insert.getSource(), Shape(insert.getOffsets()), Shape(insert.getSteps())},
            {insert.getDest(), offsets, ones}};
  SmallVector<Piece> pieces;
  uint64_t dimension = cast<ConcatOp>(op).getDim();
  for (Value input : op->getOperands()) {
    pieces.push_back({input, offsets, ones});
    offsets[dimension] += getShape(input)[dimension];
  }
  return pieces;
}

} // namespace cg
