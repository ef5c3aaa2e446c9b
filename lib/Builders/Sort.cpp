// A merge sort in which each element finds its own place: first in a short run, by counting those
// that come before it, and then among several runs at once, by a binary search in each. Every step
// is a reduction or a scatter, so it needs no emitter.

#include "cg/Builders/Sort.h"
#include "cg/Analysis/Reductions.h"
#include "cg/Builders/Scalar.h"
#include "cg/Builders/Tensors.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg {
namespace {

/// A row of up to `longestCount` elements is sorted by counting alone, as one run.
constexpr int64_t longestCount = 512, firstRun = 64, mergedRuns = 8;

Value map(ImplicitLocOpBuilder &b, ArrayRef<Size> shape, Type element, ValueRange inputs,
          function_ref<Scalar(ImplicitLocOpBuilder &, ArrayRef<Scalar>)> body) {
  auto build = [&](OpBuilder &builder, ValueRange arguments) {
    ImplicitLocOpBuilder nested(b.getLoc(), builder);
    auto scalars =
        llvm::map_to_vector(arguments, [&](Value v) { return Scalar{&nested, v, v.getType()}; });
    return body(nested, scalars).to(element).value;
  };
  return createElementwise(b, b.getLoc(), getTensorType(shape, element), inputs, build);
}

Scalar read(Value tensor, ArrayRef<Scalar> index) {
  ImplicitLocOpBuilder &b = *index.front().b;
  auto coordinates = llvm::map_to_vector(index, [&](Scalar each) -> Value {
    return arith::IndexCastOp::create(b, b.getIndexType(), each.value);
  });
  return {&b, tensor::ExtractOp::create(b, tensor, coordinates), getElementTypeOrSelf(tensor)};
}

/// A signed integer that compares as `x` does in PyTorch's sort.
Scalar getKey(Scalar x, Type key) {
  Scalar largest{x.b, arith::ConstantOp::create(*x.b, getIdentity(Kind::mins, key)), key};
  if (!x.isFloat())
    return x.dtype.isUnsignedInteger(key.getIntOrFloatBitWidth()) ? x.to(key) ^ ~largest
                                                                  : x.to(key);
  x = x.to(getAccumulatorType(x.dtype));
  Scalar bits{x.b, arith::BitcastOp::create(*x.b, key, x.value), key};
  // NaN sorts last. Negating the magnitude also gives -0 and +0 the same key.
  return select(x != x, largest, select(bits < 0, -(bits & largest), bits));
}

/// The keys are rows. Each step gives the place of each key in its row.
class Sorter {
public:
  Sorter(ImplicitLocOpBuilder &b, Value keys)
      : b(b), keys(keys), rows(getShape(keys)[0]), length(getShape(keys)[1]),
        i(b.getMultiDimIdentityMap(3).getResults()) {}

  Value run(int64_t run) {
    Value order = map(b, {rows, length}, b.getI64Type(), {},
                      [](ImplicitLocOpBuilder &nested, auto) { return getPosition(nested, 1); });
    for (Value places = count(run);; run *= mergedRuns) {
      order = move(order, places);
      if (run >= std::min(length.max(), maxSpan))
        return order;
      keys = move(keys, places);
      places = search(run);
    }
  }

private:
  Value spread(int64_t width, AffineExpr column) {
    return createView(b, b.getLoc(), keys, {rows, length, width}, {i[0], column});
  }

  /// Adds up the counts of each key, from the start of its `group`.
  Value getPlaces(Value counts, int64_t group) {
    Value sums = createReduce(b, b.getLoc(), Kind::addi, counts, 2);
    return map(b, {rows, length}, b.getI64Type(), sums, [&](ImplicitLocOpBuilder &nested, auto in) {
      Scalar size = getInteger(nested, group);
      return getPosition(nested, 1) / size * size + in[0].to(size.dtype);
    });
  }

  Value count(int64_t run) {
    SmallVector<Value> pairs{spread(run, i[1]), spread(run, i[1].floorDiv(run) * run + i[2])};
    auto comesBefore = [&](ImplicitLocOpBuilder &nested, ArrayRef<Scalar> in) {
      Scalar isEarlier = getPosition(nested, 2) < getPosition(nested, 1) % getInteger(nested, run);
      return select(isEarlier, in[1] <= in[0], in[1] < in[0]);
    };
    return getPlaces(map(b, {rows, length, run}, b.getI32Type(), pairs, comesBefore), run);
  }

  Value search(int64_t run) {
    int64_t runs = std::min(mergedRuns, ceilDiv(length.max(), run));
    auto countBefore = [&](ImplicitLocOpBuilder &nested, ArrayRef<Scalar> in) {
      Scalar own = getPosition(nested, 1), end = getInteger(nested, length);
      Scalar size = getInteger(nested, run), group = getInteger(nested, run * mergedRuns);
      Scalar start = own / group * group + getPosition(nested, 2) * size, found = start;
      Scalar stop = minimum(start + size, end);
      for (int64_t step = run; step > 0; step /= 2) {
        Scalar next = found + getInteger(nested, step);
        Scalar other = read(keys, {getPosition(nested, 0), minimum(next, end) - 1});
        found = select((next <= stop) & select(start < own, other <= in[0], other < in[0]), next,
                       found);
      }
      return select((start <= own) & (own < stop), own, found) - start;
    };
    return getPlaces(map(b, {rows, length, runs}, b.getI64Type(), spread(runs, i[1]), countBefore),
                     run * mergedRuns);
  }

  Value move(Value tensor, Value places) {
    return ScatterOp::create(b, createZeros(b, b.getLoc(), getTensorType(tensor)), tensor, places,
                             AffineMap::get(3, 0, {i[0], i[2]}, b.getContext()), length,
                             /*combiner=*/nullptr);
  }

  ImplicitLocOpBuilder &b;
  Value keys;
  Size rows, length;
  ArrayRef<AffineExpr> i;
};

} // namespace

Value createSortOrder(ImplicitLocOpBuilder &b, Value tensor, Type dtype, int64_t dimension,
                      bool descends) {
  Shape shape(getShape(tensor)), others = shape;
  others.erase(others.begin() + dimension);
  Size length = shape[dimension], rows = getNumElements(others);
  Type key = b.getIntegerType(getElementBytes(dtype) == 8 ? 64 : 32);
  Value keys = map(b, shape, key, tensor, [&](ImplicitLocOpBuilder &nested, ArrayRef<Scalar> in) {
    Scalar ascending = getKey({&nested, in[0].value, dtype}, key);
    return descends ? ~ascending : ascending;
  });

  IndexSpace space(b.getContext());
  Index inRows = space.addVariables({rows, length}), index = space.unflatten(inRows[0], others);
  index.insert(index.begin() + dimension, inRows[1]);
  int64_t run = length.isConstant() && length.max() <= longestCount ? length.max() : firstRun;
  // The padding stays at the end, since no key is larger.
  keys = createPad(b, b.getLoc(), createView(b, b.getLoc(), keys, {rows, length}, index), {0, 0},
                   {0, roundUp(length, run) - length}, getIdentity(Kind::mins, key));

  IndexSpace resultSpace(b.getContext());
  index = resultSpace.addVariables(shape);
  AffineExpr column = index[dimension];
  index.erase(index.begin() + dimension);
  return createView(b, b.getLoc(), Sorter(b, keys).run(run), shape,
                    {resultSpace.flatten(index, others), column});
}

Value createTake(ImplicitLocOpBuilder &b, Value tensor, Value positions, int64_t dimension) {
  return map(b, getShape(positions), getElementTypeOrSelf(tensor), positions,
             [&](ImplicitLocOpBuilder &nested, ArrayRef<Scalar> in) {
               return read(
                   tensor,
                   llvm::map_to_vector(llvm::seq(std::ssize(getShape(tensor))), [&](int64_t each) {
                     return each == dimension ? in[0] : getPosition(nested, each);
                   }));
             });
}

} // namespace cg
