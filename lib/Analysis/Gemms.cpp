#include "cg/Analysis/Gemms.h"
#include "cg/Analysis/Reads.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;

namespace cg {

std::optional<TiledMatrix> TiledMatrix::get(Value matrices, bool isRight) {
  constexpr int64_t vectorElements = 8, longestSide = INT32_MAX - 512;
  std::optional<StridedView> view = getStridedView(matrices);
  ArrayRef<Size> shape = getShape(matrices);
  if (!view || llvm::any_of(shape, [](Size size) { return size.max() > longestSide; }))
    return std::nullopt;
  Size alongDepth = view->strides[isRight ? 1 : 2], alongLines = view->strides[isRight ? 2 : 1];
  bool isTransposed = alongDepth != 1;
  auto [inner, outer] =
      isTransposed ? std::pair(alongLines, alongDepth) : std::pair(alongDepth, alongLines);
  if (inner != 1 || outer.min() < 1 || (view->strides[0] != 0 && view->strides[0].hint() < 1) ||
      !llvm::all_of(ArrayRef{view->offset, outer, view->strides[0]},
                    [](Size each) { return isKnownMultiple(each, vectorElements); }))
    return std::nullopt;
  return TiledMatrix{view->base, view->offset, outer, view->strides[0], isTransposed};
}

int64_t estimateInstructions(linalg::GenericOp op) {
  constexpr int64_t ofFunction = 12;
  int64_t count = 0;
  for (Operation &scalar : op.getBody()->without_terminator())
    count += isa<math::MathDialect>(scalar.getDialect()) || isa<arith::DivFOp, SpecialOp>(scalar)
                 ? ofFunction
                 : 1;
  return count;
}

/// Each place in the window is tried as a constant, which decides the pieces of a concatenation.
static bool readsWithin(int64_t window, GemmOp op, Value tensor,
                        function_ref<bool(Value)> isStored) {
  IndexSpace space(op.getContext());
  AffineExpr first = space.simplify(space.addVariable(getNumElements(tensor) / window) * window);
  auto isSource = [&](Value each) { return each.getDefiningOp() == op || isStored(each); };
  return llvm::all_of(llvm::seq(window), [&](int64_t place) {
    Index index = space.unflattenInMemoryOrder(first + place, getShape(tensor), getStrides(tensor));
    bool expandRoot = tensor.getDefiningOp() != op && isStored(tensor);
    return llvm::all_of(
        collectReads(space, tensor, index, isSource, expandRoot), [&](const Read &read) {
          if (read.tensor.getDefiningOp() != op)
            return true;
          auto distance = dyn_cast<AffineConstantExpr>(
              space.simplify(space.linearize(read.index, getStrides(read.tensor)) - first));
          return distance && distance.getValue() >= 0 && distance.getValue() < window;
        });
  });
}

std::optional<int64_t> findWindow(GemmOp op, Value tensor, function_ref<bool(Value)> isStored) {
  Size columns = getShape(op.getRhs().front())[2];
  for (int64_t window = 1;
       window * op.getNumResults() <= widestWindow && isKnownMultiple(columns, window); window *= 2)
    if (readsWithin(window, op, tensor, isStored))
      return window;
  return std::nullopt;
}

static constexpr int64_t narrowestStrip = 3, widestStrip = 8;

/// Each strip reads all of the left operand. If that does not stay in the L2 cache, there is one.
static int64_t chooseStrip(const MatmulSizes &sizes, const GemmTiling &tiling) {
  constexpr int64_t mostCachedBytes = 24 << 20;
  int64_t across = ceilDiv(sizes.columns.hint(), tiling.columns);
  bool isLeftSmaller = sizes.rows.hint() < sizes.matmuls * sizes.columns.hint();
  if (across <= widestStrip)
    return across;
  if (tiling.clusterBlocks == 1 &&
      (isLeftSmaller || 2 * sizes.rows.hint() * sizes.depth.hint() <= mostCachedBytes))
    for (int64_t strip : {4, 3, 5, 7})
      if (across % strip == 0)
        return strip;
  return isLeftSmaller ? 1 : across;
}

/// The figures are nanoseconds, or amounts in one, and were fitted to timings of tilings on an
/// H100.
static double estimateNanoseconds(const MatmulSizes &sizes, const GemmTiling &tiling,
                                  int64_t epilogueCost, const Chip &chip) {
  constexpr double startup = 1750, clusterStartup = 1120, multiplications = 3530,
                   multicastShare = 0.78;
  int64_t rows = tiling.getTileRows(), width = sizes.matmuls * tiling.columns;
  int64_t tiles =
      sizes.countTiles(rows * tiling.clusterBlocks, tiling.columns).hint() * tiling.clusterBlocks;
  auto each = static_cast<double>(ceilDiv(tiles, chip.multiprocessors));
  auto depth = static_cast<double>(roundUp(sizes.depth, 16).hint());
  bool isCluster = tiling.clusterBlocks > 1;
  // For a narrower tile, shared memory does not keep up with the tensor cores.
  double multiplying =
      static_cast<double>(rows * std::max<int64_t>(width, 96)) * depth / multiplications;
  double lines =
      static_cast<double>(rows) + static_cast<double>(width) * (isCluster ? multicastShare : 1);
  bool isLocal = !isCluster && tiling.stripTiles <= widestStrip &&
                 (tiling.stripTiles >= narrowestStrip ||
                  tiling.stripTiles * tiling.columns >= sizes.columns.hint());
  double loading = 2 * depth * lines / (isLocal ? 116 : 92);
  double loop = std::max(multiplying, loading) + std::min(multiplying, loading) / 8;
  // Staging a result costs as much as this many instructions. Two warpgroups hide more latency.
  auto [staging, instructions] =
      tiling.areCooperative ? std::pair(21, 374.0) : std::pair(17, 113.0);
  double epilogue =
      static_cast<double>(rows * tiling.columns * (epilogueCost + staging * sizes.matmuls)) /
      instructions;
  double work = tiling.areCooperative
                    ? each * (loop + epilogue)
                    : loop + epilogue + (each - 1) * std::max(loop, (loop + epilogue) / 2);
  return startup + (isCluster ? clusterStartup : 0) + work;
}

GemmTiling chooseGemmTiling(const MatmulSizes &sizes, bool isTransposed, int64_t epilogueCost,
                            int64_t window, const Chip &chip) {
  // More sums would need `setmaxnreg`, which the driver's linker ignores.
  constexpr int64_t sharedElements = (226 << 10) / 2, maxStages = 8, fewestStages = 3,
                    maxSums = 128, widest = 256, widestStaged = 192;
  GemmTiling best{.nanoseconds = INFINITY};
  int64_t step = isTransposed ? 64 : 16;
  for (bool areCooperative : {false, true})
    for (int64_t parts : {2, 1})
      for (int64_t columns = step; sizes.matmuls * columns <= widest; columns += step)
        for (int64_t clusterBlocks : {1, 2}) {
          int64_t width = sizes.matmuls * columns, tiles = width / (isTransposed ? 64 : columns);
          if (parts * width / 2 > maxSums || (width > widestStaged && columns % 32 != 0) ||
              (clusterBlocks > 1 &&
               ((isTransposed && tiles % 2 != 0) || chip.multiprocessors % 2 != 0)))
            continue;
          GemmTiling tiling{parts, columns, areCooperative, clusterBlocks};
          tiling.stripTiles = chooseStrip(sizes, tiling);
          auto countStages = [&] {
            return (sharedElements - tiling.getStagingElements(sizes.matmuls)) /
                   tiling.getStageElements(sizes.matmuls);
          };
          tiling.stagedColumns = width > widestStaged ? columns / 2 : columns;
          while (countStages() <= fewestStages &&
                 tiling.stagedColumns % (2 * std::max<int64_t>(window, 16)) == 0)
            tiling.stagedColumns /= 2;
          tiling.stages = std::min(countStages(), maxStages);
          tiling.nanoseconds = estimateNanoseconds(sizes, tiling, epilogueCost, chip);
          if (tiling.stages >= fewestStages && tiling.stagedColumns % window == 0 &&
              tiling.nanoseconds < best.nanoseconds)
            best = tiling;
        }
  return best;
}

} // namespace cg
