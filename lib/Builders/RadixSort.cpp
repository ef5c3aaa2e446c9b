// Three stable sorts, by the length of the rows. The longest take a radix sort that starts from the
// least significant byte. For each byte, a scan of the histograms of all tiles says where
// each run of equal bytes belongs. One kernel then sorts each tile on chip, and moves its runs
// there.

#include "SortKeys.h"

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg {
namespace {

/// The byte at which the upper half of a word starts.
constexpr int64_t upperHalf = 4;
/// Up to this length, comparing all pairs costs less than the histograms of a radix sort.
constexpr int64_t longestCounted = 64;

Value moveTo(ImplicitLocOpBuilder &b, Value target, Value words, Value places) {
  unsigned rank = getShape(words).size();
  auto map = AffineMap::get(rank + 1, 0, {b.getAffineDimExpr(0), b.getAffineDimExpr(rank)},
                            b.getContext());
  return ScatterOp::create(b, target, words, places, map, getShape(target)[1],
                           /*combiner=*/nullptr);
}

/// A word's place is the number of those that come before it.
Value sortByCounting(ImplicitLocOpBuilder &b, Value words) {
  Shape pairs(getShape(words));
  pairs.push_back(pairs.back());
  Value comesBefore = createMap(b, pairs,
                                {createBroadcast(b, b.getLoc(), words, pairs, 2),
                                 createBroadcast(b, b.getLoc(), words, pairs, 1)},
                                [&](ImplicitLocOpBuilder &nested, ArrayRef<Scalar> in) {
                                  auto getKey = [&](Scalar word) {
                                    return word.apply<arith::ShRUIOp>(word.like(8 * upperHalf))
                                        .to(b.getIntegerType(32, /*isSigned=*/false));
                                  };
                                  Scalar own = getKey(in[0]), other = getKey(in[1]);
                                  return select(getPosition(nested, 2) < getPosition(nested, 1),
                                                other <= own, other < own)
                                      .to(b.getI32Type());
                                });
  Value places = createMap(
      b, getShape(words), createReduce(b, b.getLoc(), Kind::addi, comesBefore, 2),
      [&](ImplicitLocOpBuilder &, ArrayRef<Scalar> in) { return in[0].to(b.getI64Type()); });
  return moveTo(b, createZeros(b, b.getLoc(), getTensorType(words)), words, places);
}

/// For each tile and digit, how far that run moves from its place in the tile. It goes after all
/// smaller digits, and after the equal ones of earlier tiles.
Value getShifts(ImplicitLocOpBuilder &b, Value starts) {
  Shape shape(getShape(starts));
  shape[2] = SortOp::digits;
  Value totals = createScan(b, b.getLoc(), Kind::addi, starts, 1);
  ArrayRef<AffineExpr> i = b.getMultiDimIdentityMap(3).getResults();
  auto at = [&](Value counts, AffineExpr tile, AffineExpr digit) {
    return createView(b, b.getLoc(), counts, shape, {i[0], tile, digit});
  };
  AffineExpr lastTile = toAffine(b.getContext(), shape[1] - 1);
  return createMap(
      b, shape,
      {at(totals, lastTile, i[2]), at(totals, i[1], i[2] + 1), at(totals, i[1], i[2]),
       at(starts, i[1], i[2] + 1)},
      [](ImplicitLocOpBuilder &, ArrayRef<Scalar> in) { return in[0] + (in[1] - in[2]) - in[3]; });
}

Value sortInTiles(ImplicitLocOpBuilder &b, Value words, int64_t bytes) {
  Value tiles = cutIntoTiles(b, words, chooseTileLength(getShape(words)[1]));
  Shape shape(getShape(tiles));
  Value rows = createZeros(b, b.getLoc(), getTensorType({shape[0], shape[1] * shape[2]}, words));
  // The order before the last is no longer needed, so it is overwritten.
  Value spare = rows;
  Type summary = getTensorType({shape[0], shape[1], SortOp::digits + 1}, b.getI32Type());
  for (int64_t byte : llvm::seq(upperHalf, upperHalf + bytes)) {
    Value shifts = getShifts(
        b, SortOp::create(b, tiles.getType(), summary, tiles, byte, byte + 1).getSummary());
    auto sort = SortOp::create(b, tiles.getType(), /*summary=*/Type(), tiles, byte, byte + 1);
    Value places = createMap(
        b, shape, sort.getResult(), [&](ImplicitLocOpBuilder &nested, ArrayRef<Scalar> in) {
          Scalar digit = in[0].apply<arith::ShRUIOp>(getInteger(nested, 8 * byte)) &
                         getInteger(nested, SortOp::digits - 1);
          Scalar shift =
              createRead(shifts, {getPosition(nested, 0), getPosition(nested, 1), digit});
          return shift.to(b.getI64Type()) + getPosition(nested, 2);
        });
    spare = std::exchange(rows, moveTo(b, spare, sort.getResult(), places));
    tiles = createReshape(b, b.getLoc(), rows, shape);
  }
  return rows;
}

} // namespace

Value sortWords(ImplicitLocOpBuilder &b, Value words, int64_t bytes) {
  ArrayRef<Size> shape = getShape(words);
  if (shape[1].max() <= 1)
    return words;
  if (shape[1].min() > 0 && shape[1].max() <= longestCounted)
    return sortByCounting(b, words);
  if (shape[1].min() > 0 && shape[1].max() <= SortOp::maxLength)
    return SortOp::create(b, words.getType(), /*summary=*/Type(), words, upperHalf,
                          upperHalf + bytes)
        .getResult();
  return createView(b, b.getLoc(), sortInTiles(b, words, bytes), shape,
                    b.getMultiDimIdentityMap(2).getResults());
}

} // namespace cg
