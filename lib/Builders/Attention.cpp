#include "cg/Builders/Attention.h"
#include "cg/Builders/Tensors.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>
#include <numbers>

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg {
namespace {

/// With longer vectors, a thread lacks the registers for the gradients of both keys and values.
constexpr int64_t longestPairedVectors = 128;

/// The side of the blocks in which a causal mask skips scores.
constexpr int64_t causalBlock = 64;

/// Builds the tensors that have an element for each query and key. The kernel for the gradients of
/// keys and values takes the keys as its rows, and so sees them `transposed`.
class Scores {
public:
  Scores(ImplicitLocOpBuilder &b, const TiledAttention &attention, bool transposed)
      : b(b), attention(attention), queryAxis(transposed ? 3 : 2), keyAxis(transposed ? 2 : 3),
        shape(getShape(attention.query)), i(b.getMultiDimIdentityMap(4).getResults()) {
    shape[queryAxis] = getShape(attention.query)[2];
    shape[keyAxis] = getShape(attention.key)[2];
  }

  /// Gives a key or a value a head for each of the query's.
  Value repeatHeads(Value tensor) {
    Shape repeated(getShape(tensor));
    Size group = shape[1] / std::exchange(repeated[1], shape[1]);
    return createView(b, b.getLoc(), tensor, repeated, {i[0], floorDiv(i[1], group), i[2], i[3]});
  }

  Value multiply(Value ofQueries, Value ofKeys) {
    if (queryAxis > keyAxis)
      std::swap(ofQueries, ofKeys);
    return ScoresOp::create(b, getTensorType(shape, b.getF32Type()), ofQueries, ofKeys);
  }

  /// What the softmax takes.
  Value getLogits(Value key) {
    SmallVector<Value> inputs{multiply(attention.query, key)};
    if (attention.bias)
      inputs.push_back(orient(attention.bias));
    return createMap(b, shape, inputs, [&](auto &, ArrayRef<Scalar> in) {
      Scalar logit = in[0] * attention.scale;
      return attention.bias ? logit + in[1].to(logit.dtype) : logit;
    });
  }

  /// Null without dropout.
  Value getDropoutFactors() {
    if (!attention.draws)
      return {};
    return createMap(b, shape, orient(attention.draws), [&](auto &, ArrayRef<Scalar> in) {
      return select(in[0] >= attention.dropout, in[0].like(1 / (1 - attention.dropout)),
                    in[0].like(0));
    });
  }

  /// The weights of the values, and the gradient of the logits. `overlaps` has the dot product of
  /// each row of the result with its gradient.
  std::pair<Value, Value> differentiate(Value key, Value value, Value logSumExp, Value gradient,
                                        Value overlaps) {
    Value shares =
        createMap(b, shape, {getLogits(key), spread(logSumExp)}, [](auto &, ArrayRef<Scalar> in) {
          Scalar shift = select(in[1] == -INFINITY, in[1].like(0), in[1]);
          return ((in[0] - shift) * std::numbers::log2e).apply<math::Exp2Op>();
        });
    Value factors = getDropoutFactors();
    auto drop = [&](Value tensor) {
      return !factors ? tensor
                      : createMap(b, shape, {tensor, factors},
                                  [](auto &, ArrayRef<Scalar> in) { return in[0] * in[1]; });
    };
    return {drop(shares),
            createMap(b, shape, {shares, drop(multiply(gradient, value)), spread(overlaps)},
                      [](auto &, ArrayRef<Scalar> in) { return in[0] * (in[1] - in[2]); })};
  }

  AttendOp attend(ValueRange weights, ValueRange values, bool hasSoftmax, Value factors = {}) {
    return createAttend(b, weights, values, hasSoftmax, factors,
                        attention.isCausal ? getCausalVisibility() : Visibility());
  }

private:
  /// Only the block on the diagonal needs the mask, so it comes last.
  Visibility getCausalVisibility() {
    bool isTransposed = queryAxis > keyAxis;
    Size columns = ceilDiv(shape[3], causalBlock);
    Shape rows{shape[0], shape[1], ceilDiv(shape[2], causalBlock)}, entries(rows);
    entries.push_back(columns);
    auto count = [&](int diagonal) {
      return createMap(b, rows, {}, [&](ImplicitLocOpBuilder &nested, auto) {
        Scalar row = getPosition(nested, 2), all = getInteger(nested, columns);
        return (isTransposed ? maximum(all - row - 1 + diagonal, all.like(0))
                             : minimum(row + diagonal, all))
            .to(b.getI32Type());
      });
    };
    Value blocks = createMap(b, entries, {}, [&](ImplicitLocOpBuilder &nested, auto) {
      Scalar position = getPosition(nested, 3);
      return (isTransposed ? getInteger(nested, columns - 1) - position : position)
          .to(b.getI32Type());
    });
    Value mask = createMap(b, shape, {}, [&](ImplicitLocOpBuilder &nested, auto) {
      return getPosition(nested, keyAxis) <= getPosition(nested, queryAxis);
    });
    return {mask, {blocks, count(1), count(0)}, {causalBlock, causalBlock}, !isTransposed};
  }

  Value orient(Value tensor) {
    return createView(b, b.getLoc(), tensor, shape, {i[0], i[1], i[queryAxis], i[keyAxis]});
  }
  Value spread(Value ofQueries) {
    return createBroadcast(b, b.getLoc(), ofQueries, shape, keyAxis);
  }

  ImplicitLocOpBuilder &b;
  const TiledAttention &attention;
  int64_t queryAxis, keyAxis;
  Shape shape;
  ArrayRef<AffineExpr> i;
};

/// Scales `sums`, and gives them the heads and the type of `like`.
Value finish(ImplicitLocOpBuilder &b, Value sums, double scale, Value like) {
  Shape grouped(getShape(like));
  grouped.insert(grouped.begin() + 2, getShape(sums)[1] / grouped[1]);
  if (grouped[2] != 1)
    sums = createReduce(b, b.getLoc(), Kind::addf, createReshape(b, b.getLoc(), sums, grouped), 2);
  return createMap(b, getShape(sums), sums, [&](auto &, ArrayRef<Scalar> in) {
    return (in[0] * scale).to(getElementTypeOrSelf(like));
  });
}

} // namespace

AttendOp createAttend(ImplicitLocOpBuilder &b, ValueRange weights, ValueRange values,
                      bool hasSoftmax, Value factors, const Visibility &visibility) {
  ArrayRef<Size> rows = getShape(weights.front()).drop_back();
  Shape sums(rows);
  sums.push_back(getShape(values.front())[3]);
  return AttendOp::create(b, SmallVector<Type>(values.size(), getTensorType(sums, b.getF32Type())),
                          hasSoftmax ? getTensorType(rows, b.getF32Type()) : Type(), weights,
                          values, factors, visibility.mask, visibility.lists,
                          visibility.lists.empty() ? nullptr
                                                   : b.getDenseI64ArrayAttr(visibility.blockSize),
                          visibility.isHeavyLast);
}

bool TiledAttention::isSupported() const {
  return isHalf(getElementTypeOrSelf(query)) && ScoresOp::isVectorLength(getShape(query)[3]) &&
         ScoresOp::isVectorLength(getShape(value)[3]) && getShape(query)[2].min() > 0 &&
         getShape(key)[2].min() > 0 && getShape(key)[1].min() > 0;
}

std::pair<Value, Value> TiledAttention::createForward(ImplicitLocOpBuilder &b) const {
  Scores scores(b, *this, /*transposed=*/false);
  Value logits = scores.getLogits(scores.repeatHeads(key)), values = scores.repeatHeads(value);
  AttendOp op = scores.attend(logits, values, /*hasSoftmax=*/true, scores.getDropoutFactors());
  return {finish(b, op.getSums().front(), 1, query), op.getSummary()};
}

SmallVector<Value> TiledAttention::createBackward(ImplicitLocOpBuilder &b, Value result,
                                                  Value logSumExp, Value gradient) const {
  Value products =
      createMap(b, getShape(result), {result, gradient}, [&](auto &, ArrayRef<Scalar> in) {
        return in[0].to(b.getF32Type()) * in[1].to(b.getF32Type());
      });
  Value overlaps = createReduce(b, b.getLoc(), Kind::addf, products, 3);
  Scores byQueries(b, *this, /*transposed=*/false), byKeys(b, *this, /*transposed=*/true);
  Value keys = byQueries.repeatHeads(key), values = byQueries.repeatHeads(value);

  Value ofLogits = byQueries.differentiate(keys, values, logSumExp, gradient, overlaps).second;
  SmallVector<Value> sums(byQueries.attend(ofLogits, keys, /*hasSoftmax=*/false).getSums());
  auto [weights, transposed] = byKeys.differentiate(keys, values, logSumExp, gradient, overlaps);
  SmallVector<Value> left{transposed, weights}, right{query, gradient};
  bool arePaired =
      query.getType() == gradient.getType() && getShape(query)[3].max() <= longestPairedVectors;
  for (size_t first = 0, count = arePaired ? 2 : 1; first < left.size(); first += count)
    llvm::append_range(sums, byKeys
                                 .attend(ArrayRef(left).slice(first, count),
                                         ArrayRef(right).slice(first, count), /*hasSoftmax=*/false)
                                 .getSums());
  return {finish(b, sums[0], scale, query), finish(b, sums[1], scale, key),
          finish(b, sums[2], 1, value)};
}

} // namespace cg
