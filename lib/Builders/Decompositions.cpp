#include "cg/Builders/Decompositions.h"
#include "cg/Analysis/Libraries.h"
#include "cg/Analysis/Matmuls.h"
#include "cg/Builders/Attention.h"
#include "cg/Builders/Matmuls.h"
#include "cg/Builders/Scalar.h"
#include "cg/Builders/Tensors.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg {

Value decompose(ImplicitLocOpBuilder &b, MatmulOp op) {
  auto [rows, columns] = broadcastFactors(b, op.getLhs(), op.getRhs());
  return createMatmulEpilogue(b, op, createSumOfProducts(b, rows, columns, 3));
}

Value decompose(ImplicitLocOpBuilder &b, ConvolutionOp op) {
  ConvolutionAttr routine = op.getRoutine();
  ArrayRef<Size> filter = getShape(op.getFilter());
  Shape padding{0, 0}, shape(getShape(op));
  llvm::append_range(padding, routine.getPadding().asArrayRef());
  llvm::append_range(shape, filter.drop_front());
  ArrayRef<AffineExpr> output = b.getMultiDimIdentityMap(shape.size()).getResults();
  ArrayRef<AffineExpr> tap = output.drop_front(filter.size());
  Index inputIndex{output[0],
                   floorDiv(output[1], filter[0] / routine.getGroups()) * filter[1] + tap[0]};
  for (int64_t i : llvm::seq(routine.getStrides().size()))
    inputIndex.push_back(output[i + 2] * routine.getStrides()[i] +
                         tap[i + 1] * routine.getDilations()[i]);
  Index filterIndex{output[1]};
  llvm::append_range(filterIndex, tap);
  Value padded = createPad(b, b.getLoc(), op.getInput(), padding, padding,
                           b.getZeroAttr(getElementTypeOrSelf(op.getInput())));
  Value windows = createView(b, b.getLoc(), padded, shape, inputIndex);
  Value weights = createView(b, b.getLoc(), op.getFilter(), shape, filterIndex);
  return createFloatCast(b, b.getLoc(),
                         createSumOfProducts(b, windows, weights, op.getType().getRank()),
                         op.getType().getElementType());
}

/// Softmax along the last dimension, which gives zeros for a row of -inf.
static Value createSoftmax(ImplicitLocOpBuilder &b, Value scores) {
  Location loc = b.getLoc();
  RankedTensorType type = getTensorType(scores);
  auto overRow = [&](Kind kind, Value terms) {
    int64_t last = type.getRank() - 1;
    return createBroadcast(b, loc, createReduce(b, loc, kind, terms, last), getShape(type), last);
  };
  Value largest = overRow(Kind::maximumf, scores);
  Value weights =
      createElementwise(b, loc, type, {scores, largest}, [&](OpBuilder &n, ValueRange in) {
        return math::ExpOp::create(n, loc, arith::SubFOp::create(n, loc, in[0], in[1]));
      });
  auto normalize = [&](OpBuilder &nested, ValueRange in) {
    ImplicitLocOpBuilder n(loc, nested);
    Value lowest = arith::ConstantOp::create(n, n.getFloatAttr(type.getElementType(), -INFINITY));
    Value zero = arith::ConstantOp::create(n, n.getZeroAttr(type.getElementType()));
    Value isHidden = arith::CmpFOp::create(n, arith::CmpFPredicate::OEQ, in[2], lowest);
    return arith::SelectOp::create(n, isHidden, zero, arith::DivFOp::create(n, in[0], in[1]));
  };
  return createElementwise(b, loc, type, {weights, overRow(Kind::addf, weights), largest},
                           normalize);
}

/// Adds keys of zeros to a tensor of rank 4.
static Value addKeys(ImplicitLocOpBuilder &b, Value tensor, size_t dimension, Size keys) {
  Shape low(4, 0), high = low;
  high[dimension] = keys - getShape(tensor)[dimension];
  return createPad(b, b.getLoc(), tensor, low, high, b.getZeroAttr(getElementTypeOrSelf(tensor)));
}

/// A softmax would test each element of a padded bias for the edge, in each pass. So the padded
/// bias is stored, without its broadcasts. Layers that have the same mask share it.
static Value addKeysToBias(ImplicitLocOpBuilder &b, Value bias, Size keys) {
  Shape full(getShape(bias)), stored = full;
  if (full[3] == keys)
    return bias;
  Index index(b.getMultiDimIdentityMap(4).getResults());
  auto view = bias.getDefiningOp<ViewOp>();
  for (unsigned dimension : {0, 1, 2}) {
    if (view && !view.getMap().isFunctionOfDim(dimension)) {
      stored[dimension] = 1;
      index[dimension] = b.getAffineConstantExpr(0);
    }
  }
  Value padded = addKeys(b, createView(b, b.getLoc(), bias, stored, index), 3, keys);
  full[3] = keys;
  Value copy = RelayoutOp::create(b, padded, ArrayRef(getRowMajorStrides(getShape(padded))));
  return createView(b, b.getLoc(), copy, full, index);
}

Value decompose(ImplicitLocOpBuilder &b, AttentionOp op) {
  TiledAttention tiled{op.getQuery(),
                       op.getKey(),
                       op.getValue(),
                       op.getBias(),
                       op.getRoutine().getScale().getValueAsDouble(),
                       op.getRoutine().getCausal()};
  // With one key nothing is summed over the keys, so all of it fuses with its neighbours.
  if (tiled.isSupported() && getShape(op.getKey())[2] != 1)
    return isDecoding(op) ? tiled.createDecoding(b) : tiled.createForward(b).first;
  Location loc = b.getLoc();
  ArrayRef<Size> query = getShape(op.getQuery()), value = getShape(op.getValue());
  Type element = op.getType().getElementType(), wide = getAccumulatorType(element);
  // Heads that share keys are stacked as rows, so keys and values are not repeated.
  Size batch = value[0] * value[1], rows = query[1] / value[1] * query[2], keys = value[2];
  // Tensor cores and vectors want rows of whole vectors. Further keys are added for that, and
  // hidden.
  if (!keys.isConstant() && !isDecoding(op))
    keys = roundUp(keys, vectorBytes / getElementBytes(element));
  auto multiply = [&](Value lhs, Value rhs, Type result) {
    return MatmulOp::create(b, getTensorType({batch, rows, getShape(rhs)[2]}, result),
                            createReshape(b, loc, lhs, {batch, rows, getShape(rhs)[1]}), rhs,
                            /*bias=*/Value(), MatmulAttr::get(b.getContext(), /*tf32=*/false));
  };
  ArrayRef<AffineExpr> i = b.getMultiDimIdentityMap(3).getResults();
  Value transposed = createView(
      b, loc, createReshape(b, loc, addKeys(b, op.getKey(), 2, keys), {batch, keys, query[3]}),
      {batch, query[3], keys}, {i[0], i[2], i[1]});
  auto type = getTensorType({query[0], query[1], query[2], keys}, wide);
  SmallVector<Value> inputs{
      createReshape(b, loc, multiply(op.getQuery(), transposed, wide), getShape(type))};
  if (op.getBias())
    inputs.push_back(createFloatCast(b, loc, addKeysToBias(b, op.getBias(), keys), wide));
  Value scores = createElementwise(b, loc, type, inputs, [&](OpBuilder &nested, ValueRange in) {
    ImplicitLocOpBuilder n(loc, nested);
    auto constant = [&](double x) { return arith::ConstantOp::create(n, n.getFloatAttr(wide, x)); };
    Value score =
        arith::MulFOp::create(n, in[0], constant(op.getRoutine().getScale().getValueAsDouble()));
    if (op.getBias())
      score = arith::AddFOp::create(n, score, in[1]);
    auto keepIf = [&](Scalar isVisible) {
      score = arith::SelectOp::create(n, isVisible.value, score, constant(-INFINITY));
    };
    if (op.getRoutine().getCausal())
      keepIf(getPosition(n, 3) <= getPosition(n, 2));
    if (keys != value[2])
      keepIf(getPosition(n, 3) < getInteger(n, value[2]));
    return score;
  });
  Value probabilities = createFloatCast(b, loc, createSoftmax(b, scores), element);
  Value mixed = multiply(
      probabilities,
      createReshape(b, loc, addKeys(b, op.getValue(), 2, keys), {batch, keys, value[3]}), element);
  return createReshape(b, loc, mixed, getShape(op));
}

} // namespace cg
