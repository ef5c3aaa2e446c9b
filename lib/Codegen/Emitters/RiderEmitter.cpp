// The emitter for row reductions that column reductions ride on, as in the gradients of a norm. A
// block takes one part of the rows, a few at a time. Each thread keeps the riders' totals for its
// own columns, and the threads that have the same columns add them up at the end.

#include "Emitters.h"
#include "ScalarOps.h"
#include "cg/Analysis/Reductions.h"

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg {
namespace {

class RiderEmitter {
public:
  RiderEmitter(KernelBuilder &kernel, const ReductionShape &shape, ArrayRef<ReduceOp> riders)
      : kernel(kernel), b(kernel.b), indices(kernel.indices), shape(shape), riders(riders),
        parts(getShape(ReduceOp(riders.front()).getSource())),
        width(getCommonDivisor(std::min<int64_t>(kernel.chooseWidth(getNumElements(parts)), 8),
                               parts[2])),
        vectors(parts[2].max() / width),
        threads(std::min(ceilToPowerOfTwo(ceilDiv(parts[2].max(), heldElements)), blockThreads)),
        steps(ceilDiv(vectors, threads)), rowsAtOnce(blockThreads / threads) {}

  void run() {
    kernel.beginGrid("row", parts[0], blockThreads);
    lane = indices.beginLanes(width);
    SmallVector<Value> totals;
    for (ReduceOp rider : riders)
      totals.append(steps, emitIdentity(rider));
    totals = indices.emitLoop(ceilDiv(parts[1], rowsAtOnce), totals,
                              [&](AffineExpr trip, ValueRange old) { return emitRows(trip, old); });
    Value shared = kernel.addShared(b.getF32Type(), blockThreads * steps * width);
    for (auto [number, rider] : llvm::enumerate(riders))
      store(rider, ArrayRef(totals).slice(number * steps, steps), shared);
  }

private:
  static constexpr int64_t blockThreads = 256, heldElements = 16;

  Value emitIdentity(ReduceOp rider) {
    return indices.broadcast(emitConstant(b, getIdentity(rider.getKind(), b.getF32Type())));
  }

  SmallVector<Value> emitRows(AffineExpr trip, SmallVector<Value> totals) {
    ElementEmitter::Scope scope(kernel.elements);
    ClampedIndex row = indices.clamp(trip * rowsAtOnce + kernel.thread.floorDiv(threads), parts[1]);
    auto combine = [&](Value partial, Kind kind) {
      return combineInBlock(kernel, partial, kind, threads);
    };
    SmallVector<ClampedIndex> columns =
        emitReductionPasses(kernel, shape,
                            {{kernel.block * parts[1] + row.expr, row.isValid},
                             kernel.thread % threads,
                             threads,
                             width,
                             lane,
                             steps,
                             combine});
    Value *total = totals.begin();
    for (ReduceOp rider : riders)
      for (ClampedIndex column : columns) {
        Value term = indices.broadcast(kernel.elements.emit(
            rider.getSource(), {kernel.block, row.expr, indices.simplify(column.expr)}));
        if (row.isValid)
          term = arith::SelectOp::create(b, row.isValid, term, emitIdentity(rider));
        *total = arith::getReductionOp(rider.getKind(), b, rider.getLoc(), *total, term);
        ++total;
      }
    // The next rows are combined in the same shared memory.
    if (threads > warpSize)
      gpu::BarrierOp::create(b);
    return totals;
  }

  void store(ReduceOp rider, ArrayRef<Value> totals, Value shared) {
    auto getAddress = [&](AffineExpr row, AffineExpr vector) {
      return indices.simplify((row * steps * threads + vector) * width + lane);
    };
    for (int64_t step : llvm::seq(steps))
      kernel.elements.store(
          shared, vectorBytes,
          getAddress(kernel.thread.floorDiv(threads), kernel.thread % threads + step * threads),
          totals[step]);
    gpu::BarrierOp::create(b);
    for (int64_t first = 0; first < vectors; first += blockThreads) {
      ClampedIndex vector = indices.clamp(kernel.thread + first, vectors);
      kernel.emitIf(vector.isValid, [&] {
        Value total = emitIdentity(rider);
        for (int64_t row : llvm::seq(rowsAtOnce))
          total = arith::getReductionOp(
              rider.getKind(), b, rider.getLoc(), total,
              kernel.elements.load(shared, vectorBytes,
                                   getAddress(indices.getConstant(row), vector.expr)));
        kernel.storeDirectly(rider, {kernel.block, indices.simplify(vector.expr * width + lane)},
                             total);
      });
    }
    gpu::BarrierOp::create(b);
  }

  KernelBuilder &kernel;
  ImplicitLocOpBuilder &b;
  IndexEmitter &indices;
  const ReductionShape &shape;
  ArrayRef<ReduceOp> riders;
  /// The shape of their sources.
  ArrayRef<Size> parts;
  /// A row has `vectors` of `width`, and `threads` that take `steps` of them each.
  int64_t width, vectors, threads, steps, rowsAtOnce;
  AffineExpr lane;
};

} // namespace

void emitRiderKernel(KernelBuilder &kernel, const ReductionShape &shape,
                     ArrayRef<ReduceOp> riders) {
  RiderEmitter(kernel, shape, riders).run();
}

} // namespace cg
