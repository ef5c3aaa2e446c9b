// The emitter for reductions along the contiguous dimension. Adjacent threads share a row, and
// combine their partial results with warp shuffles. A long row is shared by a cluster of blocks.

#include "Emitters.h"
#include "cg/Analysis/Alternatives.h"
#include "cg/Analysis/Layout.h"

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg {
namespace {

/// Rows this short, such as pooling windows, get one thread each.
constexpr int64_t maxSerialColumns = 16;

/// Rows from this length on are worth two steps for their edges.
constexpr int64_t shortestPeeledRow = 512;
/// What a block of a cluster should hold of a row, so that several blocks fit on a multiprocessor.
constexpr int64_t clusterBlockElements = 8192;

/// The address at which `row` starts, in the tensors that gain most from aligned vectors: the
/// results if there are any as large as the source, and otherwise the largest input. Null if the
/// results disagree, or the row is not contiguous there.
AffineExpr findStart(KernelBuilder &kernel, IndexSpace &space, const ReductionShape &shape,
                     AffineExpr row) {
  Value source = shape.op.getSource();
  AffineExpr column = space.addVariable(shape.columns);
  Index index = shape.getSourceIndex(space, row, column);
  SetVector<AffineExpr> starts;
  for (auto [number, result] : llvm::enumerate(kernel.getResults()))
    if (getNumElements(result) == getNumElements(source))
      starts.insert(
          space.linearize(space.unflatten(space.flatten(index, getShape(source)), getShape(result)),
                          kernel.getResultStrides(number)));
  auto reads = collectReads(space, source, index, [](Value) { return false; });
  llvm::erase_if(reads, [](const Read &read) { return !read.isRegular; });
  const Read *largest = std::ranges::max_element(
      reads, {}, [](const Read &read) { return getNumElements(read.tensor).hint(); });
  if (starts.empty() && !reads.empty())
    starts.insert(space.linearize(largest->index, getStrides(largest->tensor)));
  AffineExpr start = starts.size() == 1 ? space.simplify(starts.front() - column) : nullptr;
  return start && !start.isFunctionOfDim(cast<AffineDimExpr>(column).getPosition()) ? start
                                                                                    : nullptr;
}

bool isWorthPeeling(KernelBuilder &kernel, const ReductionShape &shape) {
  IndexSpace space(kernel.b.getContext());
  return shape.columns.hint() >= shortestPeeledRow && shape.columns.min() > 0 &&
         findStart(kernel, space, shape, space.addVariable(shape.rows));
}

/// The blocks that share a row. That spares later passes from reading it again.
int64_t chooseClusterBlocks(KernelBuilder &kernel, const ReductionShape &shape) {
  const Chip &chip = kernel.chip;
  bool fillsGpu = shape.rows.hint() >= chip.getWaveBlocks();
  if (!readsRowsAgain(kernel, shape) ||
      shape.columns.max() > chip.getLongestHeldRow() / shape.countLargeInputs() ||
      shape.columns.hint() <= clusterBlockElements * (fillsGpu ? 2 : 1) ||
      chip.maxClusterBlocks == 1 || takes(shape.op, Alternative::NoClusters))
    return 1;
  int64_t share = clusterBlockElements / (fillsGpu ? 1 : 4);
  return std::min(ceilToPowerOfTwo(ceilDiv(shape.columns.max(), share)), chip.maxClusterBlocks);
}

/// The threads of a row, after any alternative. They stay within the given bounds.
int64_t tuneThreads(const ReductionShape &shape, int64_t threads, int64_t fewest, int64_t most) {
  if ((shape.rows * shape.columns).hint() < fewestTunedElements)
    return threads;
  bool widens = threads * 2 <= most && takes(shape.op, Alternative::WideRows);
  bool narrows = threads / 2 >= fewest && takes(shape.op, Alternative::NarrowRows);
  return widens ? threads * 2 : narrows ? threads / 2 : threads;
}

struct RowThreads {
  /// For each row, in one block.
  int64_t threads;
  int64_t unroll;
};

RowThreads chooseThreads(KernelBuilder &kernel, const ReductionShape &shape, int64_t width) {
  const Chip &chip = kernel.chip;
  int64_t rows = shape.rows.hint(), columns = getTunedLength(shape.columns);
  int64_t vectors = ceilDiv(columns, width);
  if (width == 1 && columns <= maxSerialColumns)
    return {1, vectors};
  // With fewer threads in a row, each has more loads in flight and needs fewer shuffles. So start
  // low, and add threads only until a row has eight and the GPU is full.
  int64_t threads = ceilToPowerOfTwo(ceilDiv(vectors, std::max<int64_t>(16 / width, 4)));
  while (threads < vectors && (threads < 8 || rows * threads < chip.getSaturatingThreads()))
    threads *= 2;
  // Symbolic rows may be many more than at the hints, and then a warp for each is best.
  if (!shape.rows.isConstant())
    threads = std::min(threads, std::max(warpSize, ceilToPowerOfTwo(ceilDiv(vectors, 4))));
  threads = std::min(threads, Chip::maxHoldingThreads);
  threads =
      tuneThreads(shape, threads, std::max<int64_t>(ceilDiv(columns, Chip::maxHeldElements), 4),
                  std::min(vectors, Chip::maxHoldingThreads));
  int64_t unroll = ceilDiv(vectors, threads);
  // The row does not fit in registers, so a block of the largest size loops over it.
  if (unroll * width > Chip::maxHeldElements || unroll > 32)
    return {1024, std::clamp<int64_t>(Chip::maxHeldElements / width / shape.countLargeInputs(), 1,
                                      std::max<int64_t>(16 / width, 4))};
  return {threads, unroll};
}

RowThreads chooseClusterThreads(KernelBuilder &kernel, const ReductionShape &shape, int64_t vectors,
                                int64_t width) {
  // A row that is summed in float64, as in torch-mlir's variance, takes twice the registers.
  bool isWide = llvm::any_of(kernel.kernel.getOps<ReduceOp>(), [](ReduceOp op) {
    return getElementBytes(op.getType().getElementType()) == 8;
  });
  int64_t held = std::min<int64_t>(Chip::maxHeldElements / (isWide ? 4 : 2) / width, 16);
  int64_t threads = ceilDiv(vectors, std::min(held, ceilDiv(vectors, 4 * warpSize)));
  threads = tuneThreads(shape, std::min(threads, Chip::maxHoldingThreads),
                        std::max(ceilDiv(vectors * width, Chip::maxHeldElements), warpSize),
                        std::min(vectors, 2 * Chip::maxHoldingThreads));
  int64_t unroll = ceilDiv(vectors, threads);
  return {roundUp(ceilDiv(vectors, unroll), warpSize).hint(), unroll};
}

} // namespace

void emitRowKernel(KernelBuilder &kernel, const ReductionShape &shape) {
  int64_t widest = kernel.chooseWidth(shape.rows * shape.columns);
  int64_t width = getCommonDivisor(widest, shape.columns);
  // A vector that straddles two runs of the row would be loaded lane by lane.
  if (Size run = shape.getContiguousColumns(); run != 1)
    width = getCommonDivisor(width, run);
  bool peels = width < widest && isWorthPeeling(kernel, shape);
  width = peels ? widest : width;
  int64_t blocks = chooseClusterBlocks(kernel, shape);
  auto [threads, unroll] =
      blocks > 1
          ? chooseClusterThreads(kernel, shape, ceilDiv(shape.columns.max() / width, blocks), width)
          : chooseThreads(kernel, shape, width);

  int64_t rowsPerBlock = 1;
  if (blocks == 1)
    rowsPerBlock = ceilDiv(
        std::clamp<int64_t>(ceilToPowerOfTwo(getTunedLength(shape.rows) * threads), warpSize, 128),
        threads);
  kernel.beginGrid("row", ceilDiv(shape.rows, rowsPerBlock) * blocks, threads * rowsPerBlock);
  kernel.formClusters(blocks);
  AffineExpr lane = kernel.indices.beginLanes(width);
  ClampedIndex row = kernel.indices.clamp(
      kernel.block.floorDiv(blocks) * rowsPerBlock + kernel.thread.floorDiv(threads), shape.rows);
  auto combine = [&](Value partial, Kind kind) {
    return blocks > 1 ? combineInCluster(kernel, partial, kind)
                      : combineInBlock(kernel, partial, kind, threads);
  };
  emitReductionPasses(kernel, shape,
                      {row, kernel.block % blocks * threads + kernel.thread % threads,
                       blocks * threads, width, lane, unroll, combine,
                       peels ? findStart(kernel, kernel.indices, shape, row.expr) : nullptr});
}

} // namespace cg
