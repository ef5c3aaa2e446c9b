// Reduces contiguous rows. Adjacent threads share a row, and combine through warp shuffles.

#include "Emitters.h"
#include "ScalarOps.h"

#include <numeric>

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg {
namespace {

/// The most elements of a row that one thread holds in registers, and the most threads that do so.
constexpr int64_t maxHeldElements = 64;
constexpr int64_t maxHoldingThreads = 512;
/// Rows this short, such as pooling windows, get one thread each.
constexpr int64_t maxSerialColumns = 16;

/// The value of the thread whose number differs from ours by `mask`. Shuffles move 32 bits.
Value shuffle(ImplicitLocOpBuilder &b, Value value, int32_t mask) {
  Type type = value.getType(), word = b.getI32Type();
  unsigned bits = type.getIntOrFloatBitWidth();
  if (bits == 32)
    return gpu::ShuffleOp::create(b, value, mask, warpSize, gpu::ShuffleMode::XOR)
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

Value combineInWarp(ImplicitLocOpBuilder &b, Value value, Kind kind, int64_t threads) {
  for (auto mask = static_cast<int32_t>(threads / 2); mask > 0; mask /= 2)
    value = arith::getReductionOp(kind, b, b.getLoc(), value, shuffle(b, value, mask));
  return value;
}

Value combineInBlock(KernelBuilder &kernel, Value value, Kind kind, int64_t threads) {
  ImplicitLocOpBuilder &b = kernel.b;
  value = combineInWarp(b, value, kind, std::min(threads, warpSize));
  if (threads <= warpSize)
    return value;
  Type type = value.getType();
  int64_t warps = threads / warpSize, bytes = getElementBytes(type);
  Value totals = kernel.addShared(getStorageType(type), kernel.threads / warpSize);
  kernel.emitIf(kernel.indices.clamp(kernel.thread % warpSize, 1).isValid, [&] {
    kernel.elements.store(totals, bytes, kernel.thread.floorDiv(warpSize),
                          toStorage(b, value, type));
  });
  gpu::BarrierOp::create(b);
  value = kernel.elements.load(totals, bytes,
                               kernel.thread.floorDiv(threads) * warps + kernel.thread % warps);
  return combineInWarp(b, fromStorage(b, value, type), kind, warps);
}

} // namespace

void emitRowKernel(KernelBuilder &kernel, const ReductionShape &shape) {
  int64_t width = std::gcd(kernel.chooseWidth(shape.rows * shape.columns), shape.columns);
  int64_t vectors = shape.columns / width;

  // Few threads to a row mean many loads in flight and few shuffles; but the GPU must be full.
  int64_t threads = ceilToPowerOfTwo(ceilDiv(vectors, std::max<int64_t>(16 / width, 4)));
  while (threads < vectors && (threads < 8 || shape.rows * threads < saturatingThreads))
    threads *= 2;
  threads = std::min(threads, maxHoldingThreads);
  if (width == 1 && shape.columns <= maxSerialColumns)
    threads = 1;
  int64_t unroll = ceilDiv(vectors, threads);
  if (unroll * width > maxHeldElements || unroll > 32) {
    threads = 1024;
    unroll = std::max<int64_t>(16 / width, 4);
  }

  int64_t blockThreads =
      std::max(threads, std::clamp<int64_t>(ceilToPowerOfTwo(shape.rows * threads), warpSize, 128));
  int64_t rowsPerBlock = blockThreads / threads;
  kernel.beginGrid("row", ceilDiv(shape.rows, rowsPerBlock), blockThreads);
  AffineExpr lane = kernel.indices.beginLanes(width);
  ClampedIndex row = kernel.indices.clamp(
      kernel.block * rowsPerBlock + kernel.thread.floorDiv(threads), shape.rows);
  auto combine = [&](Value partial, Kind kind) {
    return combineInBlock(kernel, partial, kind, threads);
  };
  emitReductionPasses(kernel, shape,
                      {row, kernel.thread % threads, threads, width, lane, unroll, combine});
}

} // namespace cg
