// Reductions across the threads of a block, with warp shuffles and shared memory.

#include "Emitters.h"
#include "ScalarOps.h"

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

Value combineInBlock(KernelBuilder &kernel, Value value, Kind kind, int64_t threads) {
  ImplicitLocOpBuilder &b = kernel.b;
  value = combineInWarp(b, value, kind, std::min(threads, warpSize));
  if (threads <= warpSize)
    return value;
  // Each warp publishes its total in shared memory, and every thread combines those of its group.
  Type type = value.getType();
  int64_t warps = threads / warpSize, bytes = getElementBytes(type);
  Value totals = kernel.addShared(getStorageType(type), kernel.threads / warpSize);
  kernel.emitIf(kernel.indices.clamp(kernel.thread % warpSize, 1).isValid, [&] {
    kernel.elements.store(totals, bytes, kernel.thread.floorDiv(warpSize),
                          toStorage(b, value, type));
  });
  gpu::BarrierOp::create(b);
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

} // namespace cg
