#include "cg/Analysis/Matmuls.h"
#include "cg/Analysis/Checks.h"
#include "cg/Analysis/Constants.h"
#include "cg/Analysis/Inputs.h"
#include "cg/Analysis/Layout.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Analysis/Reads.h"

using namespace mlir;

namespace cg {

MatmulSizes::MatmulSizes(ArrayRef<ContractOp> sums) : matmuls(std::ssize(sums)) {
  ContractOp op = sums.front();
  ArrayRef<Size> sizes = op.getMatrices();
  batch = sizes[0];
  rows = sizes[1];
  columns = sizes[2];
  depth = getShape(op.getLhs()).back();
}

/// The most chunks that a matmul's result is split into. An LSTM has four gates.
static constexpr int64_t maxChunks = 4;

static bool keepsPositions(Operation *op) {
  return isReshape(op) || (isa<linalg::GenericOp>(op) && !isAlwaysStored(op) && !hasChecks(op));
}

int64_t countChunks(MatmulOp op) {
  Value tensor = op;
  while (tensor.hasOneUse() && keepsPositions(*tensor.user_begin()))
    tensor = tensor.user_begin()->getResult(0);
  Size columns = getShape(op)[2];
  for (int64_t chunks = 2; chunks <= maxChunks && !tensor.use_empty(); ++chunks) {
    auto readsOneChunk = [&](Operation *user) {
      auto view = dyn_cast<ViewOp>(user);
      if (!view || getNumElements(view) * chunks != getNumElements(op))
        return false;
      IndexSpace space(op.getContext());
      Index index = space.apply(view.getMap(), space.addVariables(getShape(view)));
      AffineExpr column = space.flatten(index, getShape(tensor)) % columns;
      return isa<AffineConstantExpr>(space.simplify(floorDiv(column, columns / chunks)));
    };
    if (isKnownMultiple(columns, chunks) && columns.min() > chunks &&
        llvm::all_of(tensor.getUsers(), readsOneChunk))
      return chunks;
  }
  return 1;
}

bool canShareThreads(ContractOp a, ContractOp b) {
  IndexSpace space(a.getContext());
  Index i = space.addVariables(a.getMatrices());
  return a.getMatrices() == b.getMatrices() && MatmulSizes(a).depth == MatmulSizes(b).depth &&
         getMatmulPosition(space, a, i[0], i[1], i[2]) ==
             getMatmulPosition(space, b, i[0], i[1], i[2]);
}

AffineExpr getMatmulPosition(IndexSpace &space, ContractOp op, AffineExpr batch, AffineExpr row,
                             AffineExpr column) {
  AffineExpr address = space.flatten({batch, row, column}, op.getMatrices());
  return space.flatten(space.unflattenInMemoryOrder(address, getShape(op), getStrides(op)),
                       getShape(op));
}

bool fitsTensorCores(ContractOp op) {
  MatmulSizes sizes(op);
  if (!isHalf(getElementTypeOrSelf(op.getLhs())) || !sizes.depth.isConstant() ||
      sizes.depth % 8 != 0 || sizes.columns % 8 != 0)
    return false;
  IndexSpace space(op.getContext());
  Index i = space.addVariables(op.getMatrices());
  Index index = space.unflatten(getMatmulPosition(space, op, i[0], i[1], i[2]), getShape(op));
  index.push_back(space.addVariable(sizes.depth));
  auto isBroadcast = [&](Value factor, unsigned variable) {
    auto view = factor.getDefiningOp<ViewOp>();
    return view && llvm::none_of(space.apply(view.getMap(), index),
                                 [&](AffineExpr expr) { return expr.isFunctionOfDim(variable); });
  };
  return isBroadcast(op.getLhs(), 2) && isBroadcast(op.getRhs(), 1);
}

bool isContiguousInDepth(ContractOp op) {
  IndexSpace space(op.getContext());
  AffineExpr address = space.addVariable(getNumElements(op)),
             depth = space.addVariable(MatmulSizes(op).depth);
  Index index = space.unflattenInMemoryOrder(address, getShape(op), getStrides(op));
  index.push_back(depth);
  SmallVector<Read> reads;
  for (Value factor : op.getOperands())
    reads.append(collectReads(space, factor, index, [](Value) { return false; }));
  return runAlongRows(space, reads, address, depth);
}

std::optional<int64_t> getPackedBits(Value weights) {
  constexpr int64_t mostBits = 10, mostOps = 64;
  // For each tensor that is read, the most elements that are read of it.
  llvm::SmallDenseMap<Value, int64_t> reads;
  int64_t size = getNumElements(weights).hint();
  DenseSet<std::pair<Value, int64_t>> seen;
  for (Value part = weights; auto view = part.getDefiningOp<ViewOp>();)
    size = std::min(size, getNumElements(part = view.getSource()).hint());
  SmallVector<std::pair<Value, int64_t>> pending{{weights, size}};
  while (!pending.empty() && seen.size() < mostOps) {
    auto [tensor, count] = pending.pop_back_val();
    count = std::min(count, getNumElements(tensor).hint());
    if (!seen.insert({tensor, count}).second)
      continue;
    Operation *op = tensor.getDefiningOp();
    if (isa_and_present<ViewOp, ConcatOp, linalg::GenericOp>(op) && !isAlwaysStored(op) &&
        !hasChecks(op)) {
      for (Value input : getTensorInputs(op))
        pending.emplace_back(input, count);
    } else if (!getSplatValue(tensor)) {
      reads[tensor] = std::max(reads[tensor], count);
    }
  }
  int64_t bytes = 0;
  for (auto [tensor, count] : reads)
    bytes += count * getElementBytes(getElementTypeOrSelf(tensor));
  int64_t bits = 8 * bytes / std::max<int64_t>(size, 1);
  bool isPacked = pending.empty() && isHalf(getElementTypeOrSelf(weights)) && bits > 0;
  return isPacked && bits <= mostBits ? std::optional(bits) : std::nullopt;
}

/// Threads load straight from the L2 cache, so the kernel is bound by the cache's total bandwidth,
/// by its bandwidth to one multiprocessor, or by its latency.
static double estimateNanoseconds(const MatmulSizes &sizes, const Tile &tile, const Chip &chip) {
  constexpr int64_t residentWarps = 16;
  int64_t blocks = sizes.countTiles(tile.rows, tile.columns).hint(),
          each = llvm::divideCeilSigned(blocks, chip.multiprocessors);
  int64_t loaded = (std::min(tile.rows, sizes.rows.hint()) + sizes.matmuls * tile.columns) *
                   sizes.depth.hint() * 2;
  int64_t combined = sizes.matmuls * tile.rows * tile.columns * (4 * tile.warps + 8);
  int64_t trips = ceilDiv(sizes.depth.hint(), tile.getStepDepth() * tile.warps * tile.unroll);
  int64_t waves = llvm::divideCeilSigned(each * tile.warps, residentWarps);
  // A thread runs the epilogue for its results one after another.
  int64_t results = sizes.matmuls * tile.rows * tile.columns / (32 * tile.warps);
  double moving = std::max(static_cast<double>(blocks * loaded) / chip.getL2Bandwidth(),
                           static_cast<double>(each * (loaded + combined)) /
                               Chip::l2BandwidthPerMultiprocessor);
  double waiting =
      static_cast<double>(waves) *
      (static_cast<double>(trips) * Chip::l2LatencyNanoseconds + static_cast<double>(results) * 30);
  return std::max(moving, waiting) + std::min(moving, waiting) / 2;
}

/// The most accumulators of a thread.
static constexpr int64_t maxSums = 64;

Tile chooseUnpackingTile(const MatmulSizes &sizes, int64_t bits, const Chip &chip) {
  // The rest of the shared memory may hold the rows.
  constexpr int64_t maxWarps = 16, wantedWarps = 32, wantedLoads = 8, widest = 32;
  int64_t rowElements = (sizes.rows * sizes.depth).max();
  int64_t sharedBytes = (47 << 10) - (rowElements <= Tile::maxStagedElements ? 2 * rowElements : 0);
  Tile tile{.rows = static_cast<int64_t>(llvm::bit_ceil<uint64_t>(
                std::clamp<int64_t>(sizes.rows.max(), 8, maxUnpackingRows))),
            .columns = 8,
            .runDepth = getCommonDivisor(bits < 8 ? 32 : 16, sizes.depth)};
  while (sizes.matmuls * tile.rows * tile.columns > maxSums * 32)
    tile.rows /= 2;
  // Each block reads all the rows, so it takes more columns while the grid still fills the GPU.
  while (2 * sizes.matmuls * tile.columns <= std::max(widest, tile.rows) &&
         2 * sizes.matmuls * std::max<int64_t>(tile.rows, 16) * tile.columns <= maxSums * 32 &&
         sizes.countTiles(tile.rows, 2 * tile.columns).hint() >= chip.getWaveBlocks())
    tile.columns *= 2;
  int64_t steps = ceilDiv(sizes.depth.hint(), tile.getStepDepth());
  int64_t warpBytes =
      sizes.matmuls * std::min(tile.rows, sizes.rows.max()) * (tile.columns + Tile::rowPadding) * 4;
  int64_t warps = std::clamp<int64_t>(sharedBytes / warpBytes, 1, maxWarps);
  // Few blocks need many warps, to have enough loads in flight.
  int64_t blocks = sizes.countTiles(tile.rows, tile.columns).hint();
  warps = std::min(
      warps,
      std::max<int64_t>(wantedWarps * chip.getWaveBlocks() / std::max<int64_t>(blocks, 1), 2));
  tile.warps = static_cast<int64_t>(llvm::bit_floor<uint64_t>(std::min(warps, steps)));
  tile.unroll = std::clamp<int64_t>(wantedLoads * 8 / (sizes.matmuls * tile.columns), 1,
                                    ceilDiv(steps, tile.warps));
  return tile;
}

Tile chooseTile(const MatmulSizes &sizes, const Chip &chip) {
  constexpr int64_t maxLoads = 16, sharedBytes = 48 << 10;
  Tile best{16, 8, 1, 1, INFINITY};
  int64_t steps = ceilDiv(sizes.depth.hint(), best.getStepDepth());
  for (int64_t rows : {16, 32, 64})
    for (int64_t columns : {8, 16, 24, 32, 64})
      for (int64_t warps : {1, 2, 3, 4, 6, 8, 12, 16}) {
        if (sizes.matmuls * rows * columns > maxSums * 32 || warps > steps ||
            warps * sizes.matmuls * rows * (columns + Tile::rowPadding) * 4 > sharedBytes)
          continue;
        int64_t loads = (rows + sizes.matmuls * columns) / 8;
        Tile tile{rows, columns, warps,
                  std::clamp<int64_t>(maxLoads / loads, 1, llvm::divideCeilSigned(steps, warps)),
                  0};
        tile.nanoseconds = estimateNanoseconds(sizes, tile, chip);
        if (tile.nanoseconds < best.nanoseconds)
          best = tile;
      }
  return best;
}

} // namespace cg
