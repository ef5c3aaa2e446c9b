#include "cg/Analysis/Libraries.h"

using namespace mlir;

namespace cg {

/// cuDNN sums the query's gradient in f32, and shared heads apart, all on padded tiles.
static int64_t getBackwardAttentionBytes(ArrayRef<int64_t> query, ArrayRef<int64_t> value) {
  auto pad = [](int64_t size) { return llvm::divideCeilSigned(size, 128) * 128; };
  int64_t rows = pad(query[2]) + (query[1] == value[1] ? 0 : 2 * pad(value[2]));
  return query[0] * query[1] * rows * (pad(std::max(query[3], value[3])) + 2) * 4;
}

/// cuDNN's fast filter gradients then work on padded copies of their operands.
static bool hasOddChannels(RoutineOpInterface op) {
  auto gradient = dyn_cast<ConvolutionGradientAttr>(op.getRoutine());
  return gradient && gradient.getFilter() && getShape(op->getOperand(1))[1] % 4 != 0;
}

int64_t getWorkspaceBytes(RoutineOpInterface op) {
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
    bytes += std::min<int64_t>(4 * total, std::max<int64_t>(total / 2, 32 << 20)) +
             (hasOddChannels(op) ? total : 0);
  else if (auto pass = dyn_cast<AttentionPassAttr>(op.getRoutine()); pass && pass.getBackward())
    bytes += getBackwardAttentionBytes(getShape(op->getOperand(0)), getShape(op->getOperand(2)));
  return llvm::divideCeilSigned(bytes, poolAlignment) * poolAlignment;
}

} // namespace cg
