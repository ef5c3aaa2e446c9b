#include "cg/Analysis/Products.h"
#include "cg/Analysis/Reads.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"

using namespace mlir;

namespace cg {

static Value widen(OpBuilder &builder, Location loc, Value scalar) {
  return convertScalarToDtype(builder, loc, scalar, getAccumulatorType(scalar.getType()), false);
}

Value sumProducts(ImplicitLocOpBuilder &b, Value lhs, Value rhs, int64_t rank) {
  Location loc = b.getLoc();
  RankedTensorType type = getTensorType(lhs);
  Value terms = createElementwise(
      b, loc, type.clone(getAccumulatorType(type.getElementType())), {lhs, rhs},
      [&](OpBuilder &nested, ValueRange in) {
        Value a = widen(nested, loc, in[0]), c = widen(nested, loc, in[1]);
        return arith::MulFOp::create(nested, loc, a, c, arith::FastMathFlags::contract);
      });
  return createReduce(b, loc, arith::AtomicRMWKind::addf, terms,
                      llvm::to_vector(llvm::seq(rank, type.getRank())));
}

Value sumMatrixProducts(ImplicitLocOpBuilder &b, Value lhs, Value rhs) {
  ArrayRef<int64_t> rows = getShape(lhs);
  SmallVector<int64_t> shape{rows[0], rows[1], getShape(rhs)[2], rows[2]};
  ArrayRef<AffineExpr> i = b.getMultiDimIdentityMap(4).getResults();
  lhs = createView(b, b.getLoc(), lhs, shape, {i[0], i[1], i[3]});
  rhs = createView(b, b.getLoc(), rhs, shape, {i[0], i[3], i[2]});
  return sumProducts(b, lhs, rhs, 3);
}

Value finishProduct(ImplicitLocOpBuilder &b, MatmulOp op, Value sums) {
  Location loc = b.getLoc();
  if (op.getBias()) {
    AffineExpr zero = b.getAffineConstantExpr(0);
    Value bias =
        createView(b, loc, op.getBias(), getShape(op), {zero, zero, b.getAffineDimExpr(2)});
    sums = createElementwise(
        b, loc, getTensorType(sums), {sums, bias}, [&](OpBuilder &nested, ValueRange in) {
          return arith::AddFOp::create(nested, loc, in[0], widen(nested, loc, in[1]));
        });
  }
  return createFloatCast(b, loc, sums, op.getType().getElementType());
}

ProductSizes::ProductSizes(ArrayRef<ReduceOp> sums) : products(std::ssize(sums)) {
  ReduceOp op = sums.front();
  ArrayRef<int64_t> sizes = *op.getProduct();
  batch = sizes[0];
  rows = sizes[1];
  columns = sizes[2];
  depth = getShape(op.getSource()).back();
}

bool canShareThreads(ReduceOp a, ReduceOp b) {
  IndexSpace space(a.getContext());
  Index i = space.addVariables(*a.getProduct());
  return a.getProduct() == b.getProduct() && ProductSizes(a).depth == ProductSizes(b).depth &&
         getProductPosition(space, a, i[0], i[1], i[2]) ==
             getProductPosition(space, b, i[0], i[1], i[2]);
}

AffineExpr getProductPosition(IndexSpace &space, ReduceOp op, AffineExpr batch, AffineExpr row,
                              AffineExpr column) {
  AffineExpr address = space.flatten({batch, row, column}, *op.getProduct());
  return space.flatten(ReductionShape(op).getResultIndex(space, address), getShape(op));
}

std::optional<std::array<Value, 2>> getHalfFactors(ReduceOp op) {
  auto terms = op.getSource().getDefiningOp<linalg::GenericOp>();
  if (!terms || terms.getInputs().size() != 2 || isAlwaysStored(terms) || hasChecks(terms) ||
      ProductSizes(op).depth % 8 != 0 || ProductSizes(op).columns % 8 != 0)
    return std::nullopt;
  auto product = terms.getBody()->getTerminator()->getOperand(0).getDefiningOp<arith::MulFOp>();
  IndexSpace space(op.getContext());
  Index i = space.addVariables(*op.getProduct());
  Index index = space.unflatten(getProductPosition(space, op, i[0], i[1], i[2]), getShape(op));
  index.push_back(space.addVariable(ProductSizes(op).depth));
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

/// Threads load straight from the L2 cache, so a tile is bound by that: its bandwidth in all, its
/// bandwidth to one multiprocessor, or its latency.
static double estimateNanoseconds(const ProductSizes &sizes, const Tile &tile) {
  constexpr int64_t multiprocessors = 132, residentWarps = 16;
  constexpr double bytesPerNanosecond = 5000, bytesPerNanosecondEach = 80, latency = 450;
  int64_t blocks = sizes.countTiles(tile.rows, tile.columns),
          each = llvm::divideCeilSigned(blocks, multiprocessors);
  int64_t loaded =
      (std::min(tile.rows, sizes.rows) + sizes.products * tile.columns) * sizes.depth * 2;
  int64_t combined = sizes.products * tile.rows * tile.columns * (4 * tile.warps + 8);
  int64_t trips = llvm::divideCeilSigned(sizes.depth, Tile::stepDepth * tile.warps * tile.unroll);
  int64_t waves = llvm::divideCeilSigned(each * tile.warps, residentWarps);
  // A thread computes what follows the sums one element after another.
  int64_t results = sizes.products * tile.rows * tile.columns / (32 * tile.warps);
  double moving =
      std::max(static_cast<double>(blocks * loaded) / bytesPerNanosecond,
               static_cast<double>(each * (loaded + combined)) / bytesPerNanosecondEach);
  double waiting = static_cast<double>(waves) *
                   (static_cast<double>(trips) * latency + static_cast<double>(results) * 30);
  return std::max(moving, waiting) + std::min(moving, waiting) / 2;
}

Tile chooseTile(const ProductSizes &sizes) {
  constexpr int64_t maxSums = 64, maxLoads = 16, sharedBytes = 48 << 10;
  int64_t steps = llvm::divideCeilSigned(sizes.depth, Tile::stepDepth);
  Tile best{16, 8, 1, 1, INFINITY};
  for (int64_t rows : {16, 32, 64})
    for (int64_t columns : {8, 16, 24, 32, 64})
      for (int64_t warps : {1, 2, 3, 4, 6, 8, 12, 16}) {
        if (sizes.products * rows * columns > maxSums * 32 || warps > steps ||
            warps * sizes.products * rows * (columns + Tile::rowPadding) * 4 > sharedBytes)
          continue;
        int64_t loads = (rows + sizes.products * columns) / 8;
        Tile tile{rows, columns, warps,
                  std::clamp<int64_t>(maxLoads / loads, 1, llvm::divideCeilSigned(steps, warps)),
                  0};
        tile.nanoseconds = estimateNanoseconds(sizes, tile);
        if (tile.nanoseconds < best.nanoseconds)
          best = tile;
      }
  return best;
}

} // namespace cg
