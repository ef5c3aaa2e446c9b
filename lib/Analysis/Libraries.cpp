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
  // The kernel has a register for each row, and makes its first loads before it looks at K.
  return (element.isF32() || isHalf(element)) && sizes.rows.isConstant() &&
         sizes.rows.max() <= maxRows && sizes.columns.max() > 1 && sizes.depth.max() >= 16 &&
         sizes.depth.min() > 0 &&
         sizes.depth.hint() <= 16 * std::max<int64_t>((sizes.batch * sizes.columns).hint(), 64);
}

bool hasFewQueries(AttentionOp op) {
  ArrayRef<Size> query = getShape(op.getQuery()), value = getShape(op.getValue());
  Size batch = value[0] * value[1], rows = query[1] / value[1] * query[2];
  Type element = op.getType().getElementType();
  // Beyond this many keys cuDNN splits them among its blocks, and is faster.
  constexpr int64_t maxKeys = 4096;
  return value[2].hint() <= maxKeys &&
         isSkinnyMatmul({batch, rows, value[2], query[3]}, element, /*runsAlongDepth=*/true) &&
         isSkinnyMatmul({batch, rows, value[3], value[2]}, element, /*runsAlongDepth=*/false);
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
  else if (isa<ConvolutionAttr, ConvolutionGradientAttr>(op.getRoutine()))
    bytes += std::min<int64_t>(4 * total, std::max<int64_t>(total / 2, 32 << 20));
  return llvm::divideCeilSigned(bytes, poolAlignment) * poolAlignment;
}

} // namespace cg
