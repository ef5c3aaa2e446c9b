// Each thread computes a few vectors of consecutive results.

#include "Emitters.h"

using namespace mlir;

namespace cg {

void emitLoopKernel(KernelBuilder &kernel) {
  IndexEmitter &indices = kernel.indices;
  int64_t size = getNumElements(kernel.getResults().front());
  int64_t width = std::min<int64_t>(kernel.chooseWidth(size), llvm::bit_floor<uint64_t>(size));
  // A kernel that leaves the GPU mostly idle ends sooner if each thread does less.
  while (width > 2 && size / width < saturatingThreads / 4)
    width /= 2;
  int64_t vectors = size / width, leftover = size % width;
  // Once the GPU is full, a second load in flight hides more latency than a second block would.
  int64_t unroll = vectors >= 4 * saturatingThreads ? 2 : 1;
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
