// The emitter for reductions along the contiguous dimension. Adjacent threads share a row, and
// combine their partial results with warp shuffles.

#include "Emitters.h"

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg {
namespace {

/// Limits for keeping a row in registers: the elements in each thread, and the threads in each row.
/// A longer row is read again for each pass.
constexpr int64_t maxHeldElements = 64;
constexpr int64_t maxHoldingThreads = 512;
/// Rows this short, such as pooling windows, get one thread each.
constexpr int64_t maxSerialColumns = 16;

} // namespace

void emitRowKernel(KernelBuilder &kernel, const ReductionShape &shape) {
  int64_t width = getCommonDivisor(kernel.chooseWidth(shape.rows * shape.columns), shape.columns);
  int64_t rows = shape.rows.hint(), columns = getTunedLength(shape.columns);
  int64_t vectors = ceilDiv(columns, width);

  // With fewer threads in a row, each has more loads in flight and needs fewer shuffles. So start
  // low, and add threads only until a row has eight and the GPU is full.
  int64_t threads = ceilToPowerOfTwo(ceilDiv(vectors, std::max<int64_t>(16 / width, 4)));
  while (threads < vectors && (threads < 8 || rows * threads < kernel.chip.getSaturatingThreads()))
    threads *= 2;
  // Symbolic rows may be many more than at the hints, and then a warp for each is best.
  if (!shape.rows.isConstant())
    threads = std::min(threads, std::max(warpSize, ceilToPowerOfTwo(ceilDiv(vectors, 4))));
  threads = std::min(threads, maxHoldingThreads);
  if (width == 1 && columns <= maxSerialColumns)
    threads = 1;
  int64_t unroll = ceilDiv(vectors, threads);
  // The row does not fit in registers, so a block of the largest size loops over it.
  if (unroll * width > maxHeldElements || unroll > 32) {
    threads = 1024;
    unroll = std::max<int64_t>(16 / width, 4);
  }

  int64_t blockThreads =
      std::max(threads, std::clamp<int64_t>(ceilToPowerOfTwo(getTunedLength(shape.rows) * threads),
                                            warpSize, 128));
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
