// The emitter for elementwise kernels. Each thread computes one or two vectors of results that are
// consecutive in memory. A scalar tail covers the elements that do not fill a vector.

#include "Emitters.h"

using namespace mlir;

namespace cg {

void emitLoopKernel(KernelBuilder &kernel) {
  IndexEmitter &indices = kernel.indices;
  Size size = getNumElements(kernel.getResults().front());
  int64_t width =
      std::min<int64_t>(kernel.chooseWidth(size), llvm::bit_floor<uint64_t>(size.max()));
  // A small kernel cannot fill the GPU, so narrower vectors on more threads finish sooner.
  while (width > 2 && size.max() / width < kernel.chip.getSaturatingThreads() / 4)
    width /= 2;
  Size vectors = size / width, leftover = size % width;
  // Once the GPU is full, a second load in flight hides more latency than a second block would.
  int64_t unroll = vectors.hint() >= 4 * kernel.chip.getSaturatingThreads() ? 2 : 1;
  int64_t threads = std::min<int64_t>(ceilDiv(vectors.max(), warpSize), 4) * warpSize;
  // A symbolic size may leave the tail alone, with no vector to clamp to.
  bool mayLackVectors = leftover != 0 && vectors.min() < 1;
  kernel.beginGrid(
      "loop", ceilDiv(mayLackVectors ? ceilDiv(size, width) : vectors, threads * unroll), threads);

  AffineExpr lane = indices.beginLanes(width);
  Value hasVectors =
      mayLackVectors ? indices.emitIsNonNegative(indices.getConstant(vectors - 1)) : Value();
  kernel.emitIf(hasVectors, [&] {
    SmallVector<std::pair<Value, SmallVector<PendingStore>>> pending;
    for (int64_t step : llvm::seq(unroll)) {
      ClampedIndex vector =
          indices.clamp((kernel.block * unroll + step) * threads + kernel.thread, vectors);
      AffineExpr position = kernel.getPositionInStoreOrder(vector.expr * width + lane);
      pending.emplace_back(vector.isValid, kernel.computeResults(size, position));
    }
    for (auto &[isValid, stores] : pending)
      kernel.storeIf(isValid, stores);
  });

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
