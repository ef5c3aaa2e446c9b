// The table of what cuBLASLt and cuDNN take. It is conservative, since a plan has no second choice.

#include "cg/Analysis/Libraries.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <cmath>

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg {
#define GEN_PASS_DEF_SELECTLIBRARIES
#include "cg/Passes.h.inc"

namespace {

bool fitsIn32Bits(Operation *op) {
  auto fits = [](Value tensor) { return getNumElements(tensor) <= INT32_MAX; };
  return llvm::all_of(op->getOperands(), fits) && fits(op->getResult(0));
}

bool isSupported(MatmulOp op) {
  ArrayRef<int64_t> lhs = getShape(op.getLhs()), result = getShape(op);
  // Outer products are elementwise and dot products are reductions, and both fuse as such.
  return lhs[2] > 1 && result[1] * result[2] > 1 &&
         std::max({lhs[0], lhs[1], lhs[2], result[2]}) <= INT32_MAX;
}

bool isSupported(ConvolutionOp op) {
  Type element = op.getType().getElementType();
  return !element.isF64() && element == getElementTypeOrSelf(op.getInput()) && fitsIn32Bits(op);
}

/// As when decoding: both products are skinny, and cuDNN's tiles would be nearly empty.
bool hasFewQueries(AttentionOp op) {
  ArrayRef<int64_t> query = getShape(op.getQuery()), value = getShape(op.getValue());
  int64_t batch = value[0] * value[1], rows = query[1] / value[1] * query[2];
  Type element = op.getType().getElementType();
  // cuDNN splits more keys than this among its blocks.
  constexpr int64_t maxKeys = 4096;
  return value[2] <= maxKeys &&
         isSkinnyProduct({batch, rows, value[2], query[3]}, element, /*runsAlongDepth=*/true) &&
         isSkinnyProduct({batch, rows, value[3], value[2]}, element, /*runsAlongDepth=*/false);
}

bool isSupported(AttentionOp op) {
  return !hasFewQueries(op) &&
         isCudnnAttention(op.getQuery(), op.getValue(),
                          op.getRoutine().getScale().getValueAsDouble()) &&
         fitsIn32Bits(op) && (!op.getRoutine().getCausal() || getShape(op.getQuery())[2] > 1);
}

Value decompose(ImplicitLocOpBuilder &b, MatmulOp op) {
  return finishProduct(b, op, sumMatrixProducts(b, op.getLhs(), op.getRhs()));
}

Value decompose(ImplicitLocOpBuilder &b, ConvolutionOp op) {
  ConvolutionAttr routine = op.getRoutine();
  ArrayRef<int64_t> filter = getShape(op.getFilter());
  SmallVector<int64_t> padding{0, 0}, shape(getShape(op));
  llvm::append_range(padding, routine.getPadding().asArrayRef());
  llvm::append_range(shape, filter.drop_front());
  ArrayRef<AffineExpr> output = b.getMultiDimIdentityMap(shape.size()).getResults();
  ArrayRef<AffineExpr> tap = output.drop_front(filter.size());
  Index inputIndex{output[0],
                   output[1].floorDiv(filter[0] / routine.getGroups()) * filter[1] + tap[0]};
  for (int64_t i : llvm::seq(routine.getStrides().size()))
    inputIndex.push_back(output[i + 2] * routine.getStrides()[i] +
                         tap[i + 1] * routine.getDilations()[i]);
  Index filterIndex{output[1]};
  llvm::append_range(filterIndex, tap);
  Value padded = createPad(b, b.getLoc(), op.getInput(), padding, padding,
                           b.getZeroAttr(getElementTypeOrSelf(op.getInput())));
  Value windows = createView(b, b.getLoc(), padded, shape, inputIndex);
  Value weights = createView(b, b.getLoc(), op.getFilter(), shape, filterIndex);
  return createFloatCast(b, b.getLoc(), sumProducts(b, windows, weights, op.getType().getRank()),
                         op.getType().getElementType());
}

/// Softmax along the last dimension, which gives zeros for a row of -inf.
Value createSoftmax(ImplicitLocOpBuilder &b, Value scores) {
  Location loc = b.getLoc();
  RankedTensorType type = getTensorType(scores);
  auto overRow = [&](Kind kind, Value terms) {
    int64_t last = type.getRank() - 1;
    return createBroadcast(b, loc, createReduce(b, loc, kind, terms, last), type.getShape(), last);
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

Value decompose(ImplicitLocOpBuilder &b, AttentionOp op) {
  Location loc = b.getLoc();
  ArrayRef<int64_t> query = getShape(op.getQuery()), value = getShape(op.getValue());
  Type element = op.getType().getElementType(), wide = getAccumulatorType(element);
  // Heads that share keys are stacked as rows, so keys and values are not repeated.
  int64_t batch = value[0] * value[1], rows = query[1] / value[1] * query[2], keys = value[2];
  auto multiply = [&](Value lhs, Value rhs, Type result) {
    return MatmulOp::create(b, RankedTensorType::get({batch, rows, getShape(rhs)[2]}, result),
                            createReshape(b, loc, lhs, {batch, rows, getShape(rhs)[1]}), rhs,
                            /*bias=*/Value(), MatmulAttr::get(b.getContext(), /*tf32=*/false));
  };
  ArrayRef<AffineExpr> i = b.getMultiDimIdentityMap(3).getResults();
  Value transposed = createView(b, loc, createReshape(b, loc, op.getKey(), {batch, keys, query[3]}),
                                {batch, query[3], keys}, {i[0], i[2], i[1]});
  auto type = RankedTensorType::get({query[0], query[1], query[2], keys}, wide);
  SmallVector<Value> inputs{
      createReshape(b, loc, multiply(op.getQuery(), transposed, wide), type.getShape())};
  if (op.getBias())
    inputs.push_back(createFloatCast(b, loc, op.getBias(), wide));
  Value scores = createElementwise(b, loc, type, inputs, [&](OpBuilder &nested, ValueRange in) {
    ImplicitLocOpBuilder n(loc, nested);
    auto constant = [&](double x) { return arith::ConstantOp::create(n, n.getFloatAttr(wide, x)); };
    Value score =
        arith::MulFOp::create(n, in[0], constant(op.getRoutine().getScale().getValueAsDouble()));
    if (op.getBias())
      score = arith::AddFOp::create(n, score, in[1]);
    if (!op.getRoutine().getCausal())
      return score;
    Value row = linalg::IndexOp::create(n, 2), column = linalg::IndexOp::create(n, 3);
    Value isVisible = arith::CmpIOp::create(n, arith::CmpIPredicate::sle, column, row);
    return arith::SelectOp::create(n, isVisible, score, constant(-INFINITY)).getResult();
  });
  Value probabilities = createFloatCast(b, loc, createSoftmax(b, scores), element);
  Value mixed = multiply(probabilities,
                         createReshape(b, loc, op.getValue(), {batch, keys, value[3]}), element);
  return createReshape(b, loc, mixed, getShape(op));
}

struct SelectLibraries : impl::SelectLibrariesBase<SelectLibraries> {
  using Base::Base;

  template <typename Op>
  void decomposeUnsupported() {
    for (Op op : llvm::make_early_inc_range(getOperation().getOps<Op>())) {
      if (isSupported(op))
        continue;
      ImplicitLocOpBuilder builder(op.getLoc(), op);
      op.replaceAllUsesWith(decompose(builder, op));
      op.erase();
    }
  }

  void runOnOperation() override {
    decomposeUnsupported<AttentionOp>();
    decomposeUnsupported<ConvolutionOp>();
    decomposeUnsupported<MatmulOp>();
    if (!tf32)
      return;
    for (MatmulOp op : getOperation().getOps<MatmulOp>())
      op.setRoutineAttr(MatmulAttr::get(&getContext(), /*tf32=*/true));
    for (ConvolutionOp op : getOperation().getOps<ConvolutionOp>()) {
      ConvolutionAttr old = op.getRoutine();
      op.setRoutineAttr(ConvolutionAttr::get(&getContext(), old.getStrides(), old.getPadding(),
                                             old.getDilations(), old.getGroups(), /*tf32=*/true));
    }
  }
};

} // namespace
} // namespace cg
