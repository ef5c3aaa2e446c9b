// Radix selection. It finds the key of a given rank byte by byte from the top, with one histogram
// of the row for each byte, and moves no element.

#include "SortKeys.h"

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg {
namespace {

class Selector {
public:
  Selector(ImplicitLocOpBuilder &b, Value keys, Type key, Value ranks)
      : b(b), keys(keys), key(key), ranks(ranks), rows(getShape(keys)[0]) {}

  Value findPositions() {
    Value found = createZeros(b, b.getLoc(), getTensorType({rows}, keys));
    for (int64_t byte : llvm::reverse(llvm::seq(getElementBytes(key))))
      found = addByte(found, 8 * byte);
    // Equal keys take their ranks in the order of the row.
    Value smaller = count(getShape(keys), {keys, spread(found, getShape(keys))},
                          [&](ArrayRef<Scalar> in) { return in[0].to(key) < in[1].to(key); });
    Value isEqual =
        createMap(b, getShape(keys), {keys, spread(found, getShape(keys))},
                  [&](auto &, ArrayRef<Scalar> in) { return (in[0] == in[1]).to(b.getI64Type()); });
    return count(getShape(keys),
                 {createScan(b, b.getLoc(), Kind::addi, isEqual, 1),
                  spread(smaller, getShape(keys)), spread(ranks, getShape(keys))},
                 [](ArrayRef<Scalar> in) { return in[0] + in[1] <= in[2]; });
  }

private:
  /// Repeats one value for each row.
  Value spread(Value column, ArrayRef<Size> shape) {
    return createView(b, b.getLoc(), column, shape, b.getAffineDimExpr(0));
  }

  Value count(ArrayRef<Size> shape, ValueRange inputs,
              function_ref<Scalar(ArrayRef<Scalar>)> test) {
    Value flags = createMap(
        b, shape, inputs, [&](auto &, ArrayRef<Scalar> in) { return test(in).to(b.getI64Type()); });
    return createReduce(b, b.getLoc(), Kind::addi, flags, 1);
  }

  /// `found` has the bytes above `shift`. Keys outside its range count as the lowest or the highest
  /// digit, so ranks keep their meaning.
  Value addByte(Value found, int64_t shift) {
    Value tiles = cutIntoTiles(b, keys, chooseTileLength(getShape(keys)[1]));
    Shape shape(getShape(tiles));
    Value digits =
        createMap(b, shape, {tiles, spread(found, shape)}, [&](auto &nested, ArrayRef<Scalar> in) {
          Scalar own = in[0].to(key), least = in[1].to(key);
          Scalar above = (maximum(own, least) - least)
                             .apply<arith::ShRUIOp>(getInteger(nested, shift).to(key));
          return minimum(above, own.like(SortOp::digits - 1)).to(b.getI32Type());
        });
    shape[2] = SortOp::digits + 1;
    Value starts = SortOp::create(b, digits.getType(), getTensorType(shape, digits), digits, 0, 1)
                       .getSummary();
    starts = createMap(b, shape, starts,
                       [&](auto &, ArrayRef<Scalar> in) { return in[0].to(b.getI64Type()); });
    // Entry 0 is never above a rank, and the last always is.
    Shape entries{rows, shape[2]};
    Value reached =
        count(entries, {createReduce(b, b.getLoc(), Kind::addi, starts, 1), spread(ranks, entries)},
              [](ArrayRef<Scalar> in) { return in[0] <= in[1]; });
    return createMap(b, {rows}, {found, reached}, [&](auto &nested, ArrayRef<Scalar> in) {
      return in[0] | (in[1] - 1).apply<arith::ShLIOp>(getInteger(nested, shift)).to(in[0].dtype);
    });
  }

  ImplicitLocOpBuilder &b;
  Value keys;
  Type key;
  Value ranks;
  Size rows;
};

} // namespace

Sorted createSelection(ImplicitLocOpBuilder &b, Value tensor, int64_t dimension, Value ranks,
                       Ordering ordering) {
  Value rows = toRows(b, tensor, dimension), positions;
  Size count = getShape(rows)[0], length = getShape(rows)[1];
  ranks = toRows(b, ranks, dimension);
  if (length.max() <= SortOp::maxLength) {
    positions = createTake(b, createSort(b, rows, 1, length, ordering).positions, ranks, 1);
  } else {
    SortKeys coding(ordering, length);
    Selector selector(b, coding.encodeAll(b, rows), coding.getDtype(),
                      createReshape(b, b.getLoc(), ranks, count));
    positions = createReshape(b, b.getLoc(), selector.findPositions(), {count, 1});
  }
  return {fromRows(b, createTake(b, rows, positions, 1), getShape(tensor), dimension),
          fromRows(b, positions, getShape(tensor), dimension)};
}

} // namespace cg
