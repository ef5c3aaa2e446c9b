#include "cg/Analysis/Libraries.h"

using namespace mlir;

namespace cg {

int64_t getReservedWorkspaceBytes(RoutineOpInterface op) {
  auto getBytes = [](Value tensor) {
    return getNumElements(tensor) * getElementBytes(getElementTypeOrSelf(tensor));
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
