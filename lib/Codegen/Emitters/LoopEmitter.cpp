// The emitter for elementwise kernels. Each thread computes one or two vectors of results that are
// consecutive in memory. A scalar tail covers the elements that do not fill a vector.

#include "Emitters.h"

using namespace mlir;

namespace cg {

void emitLoopKernel(KernelBuilder &kernel) {
  IndexEmitter &indices = kernel.indices;
  int64_t size = getNumElements(kernel.getResults().front());
  int64_t width = std::min<int64_t>(kernel.chooseWidth(size), llvm::bit_floor<uint64_t>(size));
  // A small kernel cannot fill the GPU, so narrower vectors on more threads finish sooner.
  while (width > 2 && size / width < kernel.chip.getSaturatingThreads() / 4)
    width /= 2;
  int64_t vectors = size / width, leftover = size % width;
  // Once the GPU is full, a second load in flight hides more latency than a second block would.
  int64_t unroll = vectors >= 4 * kernel.chip.getSaturatingThreads() ? 2 : 1;
  int64_t threads = std::min<int64_t>(ceilDiv(vectors, warpSize) * warpSize, 128);
  kernel.beginGrid("loop", ceilDiv(vectors, threads * unroll), threads);

  AffineExpr lane = indices.beginLanes(width);
  SmallVector<std::pair<Value, SmallVector<PendingStore>>> pending;
  for (int64_t step : llvm::seq(unroll)) {
    ClampedIndex vector =
        indices.clamp((kernel.block * unroll + step) * threads + kernel.thread, vectors);
    AffineExpr position = kernel.getPositionInStoreOrder(vector.expr * width + lane);
    pending.emplace_back(vector.isValid, kernel.computeResults(size, position));
  }
  for (auto &[isValid, stores] : pending)
    kernel.storeIf(isValid, stores);

  if (leftover == 0)
    return;
  indices.beginLanes(1);
  ClampedIndex extra = indices.clamp(kernel.block * threads + kernel.thread, leftover);
  kernel.emitIf(extra.isValid, [&] {
    AffineExpr position = kernel.getPositionInStoreOrder(extra.expr + vectors * width);
    kernel.storeIf({}, kernel.computeResults(size, position));
  });
}

} // namespace cg
