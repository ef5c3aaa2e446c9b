// The emitter for reductions along a strided dimension. Vector lanes and adjacent threads take
// adjacent results, so that loads coalesce. The threads that share a result combine their partial
// results with a tree reduction in shared memory.

#include "Emitters.h"
#include "ScalarOps.h"
#include "cg/Analysis/Layout.h"

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg {

void emitColumnKernel(KernelBuilder &kernel, const ReductionShape &shape) {
  constexpr int64_t blockThreads = 256, maxUnroll = 16, loopUnroll = 8;
  ImplicitLocOpBuilder &b = kernel.b;
  IndexEmitter &indices = kernel.indices;

  // A vector must stay within the result's innermost dimension, since only along that are the
  // inputs of neighbouring results adjacent in memory.
  Size adjacent = 1;
  for (int64_t dimension : getDimensionOrder(getStrides(shape.op)))
    if (getShape(shape.op)[dimension].max() > 1)
      adjacent = getShape(shape.op)[dimension];
  // Each accumulator type gets a buffer in shared memory. Cap the width so that all of them fit.
  int64_t width = std::min<int64_t>(
      getCommonDivisor(kernel.chooseWidth(shape.rows * shape.columns), adjacent), 8);
  for (ReduceOp op : kernel.kernel.getOps<ReduceOp>())
    if (getElementBytes(op.getType().getElementType()) == 8)
      width = std::min<int64_t>(width, 4);
  // A small reduction is bound by the work of each thread, and not by memory.
  if ((shape.rows * shape.columns).max() <= kernel.chip.getSaturatingThreads())
    width = 1;
  Size allVectors = shape.rows / width;
  int64_t vectors = getTunedLength(allVectors), columns = getTunedLength(shape.columns);

  // A block is `across` by `down` threads. The former take different results, and the latter split
  // the reduction of each result.
  int64_t across = std::min(ceilToPowerOfTwo(vectors),
                            vectors * 8 >= kernel.chip.getSaturatingThreads() / 2 ? warpSize : 8);
  // With few results and a long reduction, as in the second kernel of a split reduction, give more
  // of the block's threads to each result.
  if (vectors <= blockThreads && columns > blockThreads / 2)
    across = std::min<int64_t>(across, 2);
  int64_t down = columns <= maxUnroll
                     ? 1
                     : std::min(blockThreads / across, ceilToPowerOfTwo(ceilDiv(columns, 4)));
  across = std::clamp(ceilToPowerOfTwo(vectors), std::max(across, ceilDiv(warpSize, down)),
                      blockThreads / down);
  int64_t unroll = ceilDiv(columns, down);
  if (unroll > (down == 1 ? maxUnroll : loopUnroll))
    unroll = loopUnroll;

  kernel.beginGrid("column", ceilDiv(allVectors, across), across * down);
  AffineExpr lane = indices.beginLanes(width), x = kernel.thread % across,
             y = kernel.thread.floorDiv(across);
  ClampedIndex vector = indices.clamp(kernel.block * across + x, allVectors);

  DenseMap<Type, Value> buffers;
  auto combine = [&](Value value, Kind kind) {
    if (down == 1)
      return value;
    Type type = getElementTypeOrSelf(value);
    Value &buffer = buffers[type];
    // A buffer that an earlier reduction used may still have readers, so wait for them.
    if (buffer)
      gpu::BarrierOp::create(b);
    else
      buffer = kernel.addShared(getStorageType(type), kernel.threads * width);
    auto getAddress = [&](AffineExpr slot) {
      return indices.simplify((lane * down + slot) * across + x);
    };
    auto load = [&](AffineExpr slot) {
      return fromStorage(b, kernel.elements.load(buffer, getElementBytes(type), getAddress(slot)),
                         type);
    };
    auto store = [&](AffineExpr slot, Value partial) {
      kernel.elements.store(buffer, getElementBytes(type), getAddress(slot),
                            toStorage(b, partial, type));
    };
    store(y, value);
    gpu::BarrierOp::create(b);
    for (int64_t half = down / 2; half > 0; half /= 2) {
      ClampedIndex slot = indices.clamp(y, half);
      kernel.emitIf(slot.isValid, [&] {
        Value own = load(slot.expr);
        store(slot.expr, arith::getReductionOp(kind, b, b.getLoc(), own, load(slot.expr + half)));
      });
      gpu::BarrierOp::create(b);
    }
    return load(indices.getConstant(0));
  };
  emitReductionPasses(kernel, shape,
                      {{vector.expr * width + lane, vector.isValid},
                       y,
                       down,
                       1,
                       indices.getConstant(0),
                       unroll,
                       combine});
}

} // namespace cg
