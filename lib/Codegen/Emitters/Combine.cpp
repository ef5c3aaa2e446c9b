// Reductions and scans across the threads of a block or a cluster, with warp shuffles and shared
// memory.

#include "Emitters.h"
#include "ScalarOps.h"
#include "cg/Analysis/Reductions.h"
#include "cg/Builders/Assembly.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg {

/// The shuffle instruction moves 32 bits, so narrower values are extended and wider ones are split.
Value shuffle(ImplicitLocOpBuilder &b, Value value, int64_t mask) {
  Type type = value.getType(), word = b.getI32Type();
  unsigned bits = type.getIntOrFloatBitWidth();
  if (bits == 32)
    return gpu::ShuffleOp::create(b, value, static_cast<int32_t>(mask), warpSize,
                                  gpu::ShuffleMode::XOR)
        .getShuffleResult();
  if (bits < 32)
    return arith::TruncIOp::create(b, type,
                                   shuffle(b, arith::ExtUIOp::create(b, word, value), mask));
  Type wide = b.getI64Type();
  Value whole = b.createOrFold<arith::BitcastOp>(wide, value), shift = createInteger(b, wide, 32);
  auto shuffleLowWord = [&](Value source) {
    return arith::ExtUIOp::create(b, wide,
                                  shuffle(b, arith::TruncIOp::create(b, word, source), mask));
  };
  Value low = shuffleLowWord(whole), high = shuffleLowWord(arith::ShRUIOp::create(b, whole, shift));
  return b.createOrFold<arith::BitcastOp>(
      type, arith::OrIOp::create(b, low, arith::ShLIOp::create(b, high, shift)));
}

static Value combineInWarp(ImplicitLocOpBuilder &b, Value value, Kind kind, int64_t threads) {
  for (int64_t mask = threads / 2; mask > 0; mask /= 2)
    value = arith::getReductionOp(kind, b, b.getLoc(), value, shuffle(b, value, mask));
  return value;
}

/// Each warp stores its `value` in shared memory, for all threads of the block to read.
static Value publishTotals(KernelBuilder &kernel, Value value) {
  Type type = value.getType();
  Value totals = kernel.addShared(getStorageType(type), kernel.threads / warpSize);
  kernel.emitIf(kernel.indices.clamp(kernel.thread % warpSize, 1).isValid, [&] {
    kernel.elements.store(totals, getElementBytes(type), kernel.thread.floorDiv(warpSize),
                          toStorage(kernel.b, value, type));
  });
  gpu::BarrierOp::create(kernel.b);
  return totals;
}

Value combineInBlock(KernelBuilder &kernel, Value value, Kind kind, int64_t threads) {
  ImplicitLocOpBuilder &b = kernel.b;
  value = combineInWarp(b, value, kind, std::min(threads, warpSize));
  if (threads <= warpSize)
    return value;
  Type type = value.getType();
  int64_t warps = threads / warpSize, bytes = getElementBytes(type);
  Value totals = publishTotals(kernel, value);
  auto load = [&](AffineExpr warp) {
    AffineExpr address = kernel.indices.simplify(kernel.thread.floorDiv(threads) * warps + warp);
    return fromStorage(b, kernel.elements.load(totals, bytes, address), type);
  };
  if (warps > 8 && llvm::isPowerOf2_64(warps))
    return combineInWarp(b, load(kernel.thread % warps), kind, warps);
  value = load(kernel.indices.getConstant(0));
  for (int64_t warp : llvm::seq<int64_t>(1, warps))
    value =
        arith::getReductionOp(kind, b, b.getLoc(), value, load(kernel.indices.getConstant(warp)));
  return value;
}

/// Allocates an `mbarrier` that opens once `bytes` have arrived. Each block sets it up first of
/// all, and none sends before all have.
static Value createMailbox(KernelBuilder &kernel, int64_t bytes) {
  ImplicitLocOpBuilder &b = kernel.b;
  bool isFirst = !std::exchange(kernel.hasAwaitedCluster, true);
  if (isFirst)
    createAssembly(b, "barrier.cluster.wait.aligned;", "", {});
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(&kernel.function.front());
  Value barrier =
      kernel.getPointer(kernel.addShared(b.getI64Type(), 1), kernel.indices.getConstant(0));
  Value thread = gpu::ThreadIdOp::create(b, gpu::Dimension::x);
  kernel.emitIf({arith::CmpIOp::create(b, arith::CmpIPredicate::eq, thread,
                                       arith::ConstantIndexOp::create(b, 0))},
                [&] {
                  createAssembly(b,
                                 "mbarrier.init.shared.b64 [$0], 1; "
                                 "mbarrier.arrive.expect_tx.shared.b64 _, [$0], " +
                                     Twine(bytes) + "; fence.mbarrier_init.release.cluster;",
                                 "l,", barrier);
                });
  if (isFirst)
    createAssembly(b, "barrier.cluster.arrive.relaxed.aligned;", "", {});
  return barrier;
}

/// Each warp sends its total to the shared memory of every block. A barrier of the whole cluster
/// would do to wait for them, but its fence also waits for all stores to global memory.
Value combineInCluster(KernelBuilder &kernel, Value value, Kind kind) {
  ImplicitLocOpBuilder &b = kernel.b;
  IndexEmitter &indices = kernel.indices;
  Type type = value.getType();
  Type own = b.getIntegerType(type.getIntOrFloatBitWidth());
  IntegerType word = b.getIntegerType(std::max(type.getIntOrFloatBitWidth(), 32U));
  int64_t warps = kernel.threads / warpSize, count = warps * kernel.clusterBlocks;
  value = b.createOrFold<arith::BitcastOp>(own, combineInWarp(b, value, kind, warpSize));
  Value sent = own == word ? value : arith::ExtUIOp::create(b, word, value);
  Value totals = kernel.addShared(word, count),
        barrier = createMailbox(kernel, count * getElementBytes(word));
  ClampedIndex target = indices.clamp(kernel.thread % warpSize, kernel.clusterBlocks);
  kernel.emitIf(target.isValid, [&] {
    Value slot = kernel.getPointer(totals, kernel.block % kernel.clusterBlocks * warps +
                                               kernel.thread.floorDiv(warpSize));
    createAssembly(b,
                   "{ .reg .u64 slot, barrier; mapa.shared::cluster.u64 slot, $0, $2; "
                   "mapa.shared::cluster.u64 barrier, $3, $2; "
                   "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b" +
                       Twine(word.getWidth()) + " [slot], $1, [barrier]; }",
                   word.getWidth() == 32 ? "l,r,r,l," : "l,l,r,l,",
                   {slot, sent, indices.emit(target.expr, 32), barrier});
  });
  createAssembly(b,
                 "{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [$0], 0; "
                 "@!done bra again; }",
                 "l,", barrier);
  Value identity = emitConstant(b, getIdentity(kind, type));
  value = identity;
  for (int64_t first = 0; first < count; first += warpSize) {
    ClampedIndex slot = indices.clamp(kernel.thread % warpSize + first, count);
    Value term = kernel.elements.load(totals, vectorBytes, slot.expr);
    term = b.createOrFold<arith::BitcastOp>(
        type, own == word ? term : arith::TruncIOp::create(b, own, term));
    if (slot.isValid)
      term = arith::SelectOp::create(b, slot.isValid, term, identity);
    value = arith::getReductionOp(kind, b, b.getLoc(), value, term);
  }
  return combineInWarp(b, value, kind, warpSize);
}

/// Adds `term` to the scan's total, and also to what comes before this thread if it `isEarlier`.
static void addToScan(ImplicitLocOpBuilder &b, ScannedValue &scan, Value term, Value isEarlier,
                      Kind kind) {
  if (!scan.before)
    scan.before = emitConstant(b, getIdentity(kind, term.getType()));
  scan.before = arith::SelectOp::create(
      b, isEarlier, arith::getReductionOp(kind, b, b.getLoc(), term, scan.before), scan.before);
  scan.total = scan.total ? arith::getReductionOp(kind, b, b.getLoc(), scan.total, term) : term;
}

ScannedValue scanInWarp(KernelBuilder &kernel, Value value, Kind kind, int64_t threads) {
  ScannedValue scan{nullptr, value};
  for (int64_t mask = 1; mask < threads; mask *= 2)
    addToScan(kernel.b, scan, shuffle(kernel.b, scan.total, mask),
              kernel.indices.emitIsNonNegative(kernel.thread.floorDiv(mask) % 2 - 1), kind);
  return scan;
}

ScannedValue scanWarps(KernelBuilder &kernel, Value value, Kind kind, int64_t threads) {
  if (threads <= warpSize)
    return {nullptr, value};
  ImplicitLocOpBuilder &b = kernel.b;
  Type type = value.getType();
  int64_t warps = threads / warpSize;
  Value totals = publishTotals(kernel, value);
  ScannedValue scan;
  for (int64_t warp : llvm::seq(warps)) {
    AffineExpr address = kernel.indices.simplify(kernel.thread.floorDiv(threads) * warps + warp);
    addToScan(b, scan, fromStorage(b, kernel.elements.load(totals, vectorBytes, address), type),
              kernel.indices.emitIsNonNegative(kernel.thread.floorDiv(warpSize) % warps - warp - 1),
              kind);
  }
  gpu::BarrierOp::create(b);
  return scan;
}

} // namespace cg
