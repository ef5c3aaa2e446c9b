#include "cg/Analysis/Libraries.h"

using namespace mlir;

namespace cg {

bool wantsAlignedRows(MatmulOp op) {
  constexpr int64_t largeSide = 256;
  MatmulSizes sizes(op);
  return isHalf(getTensorType(op.getLhs()).getElementType()) &&
         std::min({sizes.rows.max(), sizes.columns.max(), sizes.depth.max()}) >= largeSide;
}

bool isSkinnyMatmul(const MatmulSizes &sizes, Type element, bool runsAlongDepth) {
  int64_t elements = (sizes.batch * sizes.depth * sizes.columns).hint(), maxRows = maxSkinnyRows;
  // A large matrix of halves needs tensor cores sooner, to keep up with memory.
  if (isHalf(element) && elements > (runsAlongDepth ? 1 << 22 : 1 << 20))
    maxRows = runsAlongDepth || elements <= 1 << 22 ? 4 : 1;
  // What a block reads in one round trip to memory takes no longer in few blocks than in many.
  int64_t depthOfOneTrip = runsAlongDepth && sizes.rows.max() <= 2 ? 8192 : 1024;
  // The kernel has a register for each row, and makes its first loads before it looks at K.
  return (element.isF32() || isHalf(element)) && sizes.rows.isConstant() &&
         sizes.rows.max() <= maxRows && sizes.columns.max() > 1 && sizes.depth.max() >= 16 &&
         sizes.depth.min() > 0 &&
         sizes.depth.hint() <= std::max(16 * (sizes.batch * sizes.columns).hint(), depthOfOneTrip);
}

bool isDecoding(AttentionOp op) {
  constexpr int64_t mostQueries = 16, mostRows = 64;
  ArrayRef<Size> query = getShape(op.getQuery()), value = getShape(op.getValue());
  Size rows = query[1] / value[1] * query[2];
  return rows.isConstant() && query[2].isConstant() && query[2].max() <= mostQueries &&
         rows.max() <= mostRows && (query[2] == 1 || value[2].max() > 4 * mostRows);
}

int64_t getReservedWorkspaceBytes(RoutineOpInterface op) {
  auto getBytes = [](Value tensor) {
    return getNumElements(tensor).hint() * getElementBytes(getElementTypeOrSelf(tensor));
  };
  int64_t total = getBytes(op->getResult(0));
  for (Value operand : op->getOperands().take_front(2))
    total += getBytes(operand);
  int64_t bytes = 64 << 10;
  if (isa<MatmulOp>(op))
    bytes = total < (64 << 10) ? 0 : std::min<int64_t>(total, 32 << 20);
  else if (isa<ConvolutionAttr, ConvolutionGradientAttr, FusedConvolutionAttr>(op.getRoutine()))
    bytes += std::min<int64_t>(4 * total, std::max<int64_t>(total / 2, 32 << 20));
  return llvm::divideCeilSigned(bytes, poolAlignment) * poolAlignment;
}

} // namespace cg
