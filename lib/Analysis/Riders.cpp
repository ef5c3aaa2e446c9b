#include "cg/Analysis/Riders.h"
#include "cg/Analysis/Reads.h"

using namespace mlir;

namespace cg {

bool takesColumnRiders(ReduceOp op) {
  constexpr int64_t fewestColumns = 64, mostColumns = 4096;
  ReductionShape shape(op);
  if (!areConstant({shape.rows, shape.columns}) || shape.columns.max() < fewestColumns ||
      shape.columns.max() > mostColumns)
    return false;
  IndexSpace space(op.getContext());
  Index i = space.addVariables({shape.rows, shape.columns});
  return space.flatten(shape.getSourceIndex(space, i[0], i[1]), getShape(op.getSource())) ==
         space.flatten(i, {shape.rows, shape.columns});
}

bool isColumnRider(ReduceOp rider, ReduceOp op) {
  ArrayRef<Size> parts = getShape(rider.getSource());
  ReductionShape shape(op);
  return parts.size() == 3 && rider.getDimensions() == ArrayRef<int64_t>{1} &&
         rider.getType().getElementType().isF32() && parts[0] * parts[1] == shape.rows &&
         parts[2] == shape.columns && getNumElements(rider.getResult()) != shape.rows &&
         parts[0].min() >= fewestRiderParts && parts[1].min() > 1 && takesColumnRiders(op);
}

bool isScatterOfSort(ScatterOp op) {
  auto sort = op.getValues().getDefiningOp<SortOp>();
  if (!sort || sort.getSummary() || op.getCombiner() || op.getOrdered())
    return false;
  Size length = getShape(op.getValues()).back();
  return length.isConstant() && length.max() >= SortOp::digits &&
         llvm::isPowerOf2_64(length.max()) && llvm::all_of(sort->getUsers(), [&](Operation *user) {
           return user == op || (user->hasOneUse() && *user->user_begin() == op);
         });
}

} // namespace cg
