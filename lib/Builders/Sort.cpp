// Sorts words that have a key in their upper half, and its position in the lower.

#include "SortKeys.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"

#include <cmath>

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg {
namespace {

constexpr int64_t halfBits = 32;
/// Positions and counts have 31 bits, with room for padding.
constexpr int64_t maxLength = (int64_t(1) << 31) - 2 * SortOp::maxLength;

Scalar getUpperHalf(Scalar word) { return word.apply<arith::ShRUIOp>(word.like(halfBits)); }
Scalar getLowerHalf(Scalar word) { return word & UINT32_MAX; }

Scalar join(Scalar upper, Scalar lower) {
  upper.dtype = upper.b->getIntegerType(upper.dtype.getIntOrFloatBitWidth(), /*isSigned=*/false);
  return upper.to(lower.dtype).apply<arith::ShLIOp>(lower.like(halfBits)) | lower;
}

Value getPositions(ImplicitLocOpBuilder &b, Value words) {
  return createMap(b, getShape(words), words,
                   [](ImplicitLocOpBuilder &, ArrayRef<Scalar> in) { return getLowerHalf(in[0]); });
}

Value takeFirst(ImplicitLocOpBuilder &b, Value rows, Size count) {
  return createView(b, b.getLoc(), rows, {getShape(rows)[0], count},
                    b.getMultiDimIdentityMap(2).getResults());
}

/// The words in order. Keys of 64 bits are sorted by their lower half, and then by the upper.
Value sortKeys(ImplicitLocOpBuilder &b, Value keys) {
  ArrayRef<Size> shape = getShape(keys);
  int64_t bytes = getElementBytes(getElementTypeOrSelf(keys));
  Value words = createMap(b, shape, keys, [&](ImplicitLocOpBuilder &nested, ArrayRef<Scalar> in) {
    if (shape[1].max() > maxLength)
      cf::AssertOp::create(nested,
                           (getInteger(nested, shape[1]) <= getInteger(nested, maxLength)).value,
                           "cg sorts rows of at most " + std::to_string(maxLength) + " elements");
    return join(in[0], getPosition(nested, 1));
  });
  words = sortWords(b, words, std::min(bytes, halfBits / 8));
  if (bytes * 8 <= halfBits)
    return words;
  words = createMap(b, shape, words, [&](ImplicitLocOpBuilder &nested, ArrayRef<Scalar> in) {
    Scalar position = getLowerHalf(in[0]);
    return join(getUpperHalf(createRead(keys, {getPosition(nested, 0), position})), position);
  });
  return sortWords(b, words, halfBits / 8);
}

/// The length of the chunks in which `findLeast` reads a row, or 0 if it does better to sort it.
int64_t chooseChunkLength(Value rows, Size count) {
  constexpr int64_t leastShrinking = 16, fewRows = 512;
  Size length = getShape(rows)[1];
  // A few short rows are sorted in less time than further kernels would take.
  int64_t shortestRow = getShape(rows)[0].hint() <= fewRows && length.max() <= SortOp::maxLength
                            ? SortOp::maxLength + 1
                            : 256;
  if (!count.isConstant() || count == 0 || length.min() < 1 || length.hint() < shortestRow ||
      length.hint() < leastShrinking * count.hint())
    return 0;
  // This makes its two smaller problems equally large.
  double balanced = std::sqrt(length.hint() / count.hint());
  return int64_t(1) << std::lround(std::log2(balanced));
}

/// The positions of the first `count` elements of each row, in order. They all lie in the `count`
/// chunks whose own first elements come first, so the row is read once and never sorted.
Value findLeast(ImplicitLocOpBuilder &b, Value rows, const SortKeys &coding, Size count) {
  Size length = getShape(rows)[1];
  Value keys = coding.encodeAll(b, rows);
  int64_t chunkLength = chooseChunkLength(rows, count);
  if (chunkLength == 0)
    return takeFirst(b, getPositions(b, sortKeys(b, keys)), count);

  SortKeys plain({coding.getDtype()}, length);
  Value leaders =
      createReduce(b, b.getLoc(), Kind::minu, cutIntoTiles(b, keys, chunkLength, count), 2);
  Value chunks = findLeast(b, leaders, plain, count);
  // The chunks go back in the order of the row, which decides between equal elements.
  chunks = sortWords(
      b,
      createMap(b, getShape(chunks), chunks,
                [](auto &, ArrayRef<Scalar> in) { return join(in[0], in[0]); }),
      ceilDiv(llvm::bit_width<uint64_t>(std::min(getShape(leaders)[1].max(), maxLength)), 8));
  auto locate = [&](ImplicitLocOpBuilder &nested, Scalar candidate) {
    Scalar size = getInteger(nested, chunkLength);
    return getLowerHalf(createRead(chunks, {getPosition(nested, 0), candidate / size})) * size +
           candidate % size;
  };
  Value candidates = createMap(
      b, {getShape(rows)[0], count * chunkLength}, {}, [&](ImplicitLocOpBuilder &nested, auto) {
        Scalar position = locate(nested, getPosition(nested, 1)), end = getInteger(nested, length);
        Scalar key =
            coding.encode(createRead(rows, {getPosition(nested, 0), minimum(position, end - 1)}));
        return select(position < end, key, key.like(-1));
      });
  Value best = findLeast(b, candidates, plain, count);
  return createMap(b, getShape(best), best, [&](ImplicitLocOpBuilder &nested, ArrayRef<Scalar> in) {
    return locate(nested, in[0]);
  });
}

} // namespace

Sorted createSort(ImplicitLocOpBuilder &b, Value tensor, int64_t dimension, Size count,
                  Ordering ordering) {
  Value rows = toRows(b, tensor, dimension), values, positions;
  Size length = getShape(rows)[1];
  SortKeys coding(ordering, length);
  if (coding.getBytes() * 8 > halfBits || chooseChunkLength(rows, count) > 0) {
    positions = findLeast(b, rows, coding, count);
    values = createTake(b, rows, positions, 1);
  } else {
    Value words = takeFirst(b, sortKeys(b, coding.encodeAll(b, rows)), count);
    positions = getPositions(b, words);
    values = createMap(b, getShape(words), words, [&](auto &, ArrayRef<Scalar> in) {
      return coding.decode(getUpperHalf(in[0]).to(coding.getDtype()), rows, getLowerHalf(in[0]));
    });
  }
  return {fromRows(b, values, getShape(tensor), dimension),
          fromRows(b, positions, getShape(tensor), dimension)};
}

Value createTake(ImplicitLocOpBuilder &b, Value tensor, Value positions, int64_t dimension) {
  return createMap(
      b, getShape(positions), positions, [&](ImplicitLocOpBuilder &nested, ArrayRef<Scalar> in) {
        return createRead(
            tensor, llvm::map_to_vector(llvm::seq(std::ssize(getShape(tensor))), [&](int64_t each) {
              return each == dimension ? in[0] : getPosition(nested, each);
            }));
      });
}

} // namespace cg
