#include "cg/Analysis/Matmuls.h"
#include "cg/Analysis/Checks.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Analysis/Reads.h"

using namespace mlir;

namespace cg {

MatmulSizes::MatmulSizes(ArrayRef<ReduceOp> sums) : matmuls(std::ssize(sums)) {
  ReduceOp op = sums.front();
  ArrayRef<Size> sizes = *op.getProduct();
  batch = sizes[0];
  rows = sizes[1];
  columns = sizes[2];
  depth = getShape(op.getSource()).back();
}

bool canShareThreads(ReduceOp a, ReduceOp b) {
  IndexSpace space(a.getContext());
  Index i = space.addVariables(*a.getProduct());
  return a.getProduct() == b.getProduct() && MatmulSizes(a).depth == MatmulSizes(b).depth &&
         getMatmulPosition(space, a, i[0], i[1], i[2]) ==
             getMatmulPosition(space, b, i[0], i[1], i[2]);
}

AffineExpr getMatmulPosition(IndexSpace &space, ReduceOp op, AffineExpr batch, AffineExpr row,
                             AffineExpr column) {
  AffineExpr address = space.flatten({batch, row, column}, *op.getProduct());
  return space.flatten(ReductionShape(op).getResultIndex(space, address), getShape(op));
}

std::optional<std::array<Value, 2>> getHalfFactors(ReduceOp op) {
  auto terms = op.getSource().getDefiningOp<linalg::GenericOp>();
  if (!terms || terms.getInputs().size() != 2 || isAlwaysStored(terms) || hasChecks(terms) ||
      !MatmulSizes(op).depth.isConstant() || MatmulSizes(op).depth % 8 != 0 ||
      MatmulSizes(op).columns % 8 != 0)
    return std::nullopt;
  auto product = terms.getBody()->getTerminator()->getOperand(0).getDefiningOp<arith::MulFOp>();
  IndexSpace space(op.getContext());
  Index i = space.addVariables(*op.getProduct());
  Index index = space.unflatten(getMatmulPosition(space, op, i[0], i[1], i[2]), getShape(op));
  index.push_back(space.addVariable(MatmulSizes(op).depth));
  std::array<Value, 2> factors{terms.getInputs()[0], terms.getInputs()[1]};
  for (unsigned number : {0, 1}) {
    auto extension = product ? product->getOperand(number).getDefiningOp<arith::ExtFOp>() : nullptr;
    auto view = factors[number].getDefiningOp<ViewOp>();
    if (!extension || extension.getIn() != terms.getBody()->getArgument(number) || !view ||
        !isHalf(extension.getIn().getType()) || factors[0].getType() != factors[1].getType() ||
        llvm::any_of(space.apply(view.getMap(), index),
                     [&](AffineExpr expr) { return expr.isFunctionOfDim(2 - number); }))
      return std::nullopt;
  }
  return factors;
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
  int64_t trips = ceilDiv(sizes.depth.hint(), Tile::stepDepth * tile.warps * tile.unroll);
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

Tile chooseTile(const MatmulSizes &sizes, const Chip &chip) {
  constexpr int64_t maxSums = 64, maxLoads = 16, sharedBytes = 48 << 10;
  int64_t steps = ceilDiv(sizes.depth.hint(), Tile::stepDepth);
  Tile best{16, 8, 1, 1, INFINITY};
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
