// torch.export writes attention as extensions to f32, two matmuls and a softmax. That form stores
// every score, so this pass finds it and restores `cg.attention`.

#include "Rounding.h"
#include "cg/Analysis/Element.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Builders/Blocks.h"
#include "cg/Builders/Elements.h"
#include "cg/Builders/Tensors.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <cmath>

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg {
#define GEN_PASS_DEF_RAISEATTENTION
#include "cg/Passes.h.inc"

namespace {

/// Moves constant factors from `element` into `scale`.
Element skipScaling(Element element, double &scale) {
  while (element.get<arith::MulFOp>() || element.get<arith::DivFOp>()) {
    bool divides = element.get<arith::DivFOp>() != nullptr;
    if (std::optional<double> factor = element[1].foldToFloat()) {
      scale *= divides ? 1 / *factor : *factor;
      element = element[0];
    } else if (factor = element[0].foldToFloat(); factor && !divides) {
      scale *= *factor;
      element = element[1];
    } else {
      break;
    }
  }
  return element;
}

class AttentionMatcher {
public:
  /// Matches on the assumption that `mix`, the matmul of probabilities and values, has `heads`
  /// heads.
  AttentionMatcher(MatmulOp mix, Size heads)
      : mix(mix), space(mix.getContext()), heads(heads), batches(getShape(mix)[0] / heads),
        queries(getShape(mix)[1]), keys(getShape(mix.getLhs())[2]), b(space.addVariable(batches)),
        h(space.addVariable(heads)), s(space.addVariable(queries)), t(space.addVariable(keys)),
        n(space.simplify(b * heads + h)) {}

  /// The sum in the softmax's denominator, if the first operand is a softmax over keys.
  ReduceOp matchSoftmax() {
    Element probability = at(mix.getLhs(), s, t);
    std::optional<Element> isHidden;
    if (probability.get<arith::SelectOp>() && probability[1].foldToFloat() == 0.0) {
      isHidden = getTerm(probability[0], Kind::andi);
      if (!isHidden)
        return {};
      probability = probability[2];
    }
    if (!probability.get<arith::DivFOp>() || !probability[0].get<math::ExpOp>() ||
        getTerm(probability[1], Kind::addf) != probability[0])
      return {};
    Element shifted = probability[0][0];
    if (!shifted.get<arith::SubFOp>() || getTerm(shifted[1], Kind::maximumf) != shifted[0])
      return {};
    score = shifted[0];
    zeroesHiddenRows = isHidden.has_value();
    if (isHidden) {
      auto comparison = isHidden->get<arith::CmpFOp>();
      if (!comparison || comparison.getPredicate() != arith::CmpFPredicate::OEQ ||
          (*isHidden)[0].skip<arith::ExtFOp>() != shifted[0] ||
          (*isHidden)[1].foldToFloat() != -INFINITY)
        return {};
    }
    return probability[1].get<ReduceOp>();
  }

  void raise() {
    if (!matchSoftmax() || !score)
      return;
    double scale = 1;
    std::optional<Element> bias;
    Element product = *score;
    if (product.get<arith::AddFOp>()) {
      // A plain softmax gives NaN where the bias hides every key, and `cg.attention` gives zero.
      bias = product[1].getHolder() ? product[1] : product[1].skip<arith::ExtFOp>();
      if (!zeroesHiddenRows || !bias->getHolder())
        return;
      product = product[0];
    }
    product = skipScaling(product, scale);
    auto scores = product.get<MatmulOp>();
    if (!scores || scores.getBias() || mix.getBias() ||
        product.getIndex() != Index{n, space.simplify(s), space.simplify(t)} ||
        getShape(scores) != getShape(mix.getLhs()))
      return;

    Size depth = getShape(scores.getLhs())[2], width = getShape(mix)[2];
    AffineExpr d = space.addVariable(depth), e = space.addVariable(width);
    SmallVector<Element> inputs{skipScaling(at(scores.getLhs(), s, d), scale),
                                skipScaling(at(scores.getRhs(), d, t), scale),
                                at(mix.getRhs(), t, e)};
    for (Element &input : inputs) {
      if (!input.get<arith::ExtFOp>() || !input[0].getHolder())
        return;
      input = input[0];
    }
    auto getElementType = [](const Element &input) {
      return getElementTypeOrSelf(input.getHolder());
    };
    Type half = getElementType(inputs[0]);
    if (!isHalf(half) || !llvm::all_equal(llvm::map_range(inputs, getElementType)) ||
        !mix.getType().getElementType().isF32() || !std::isfinite(scale) ||
        (bias && !llvm::is_contained<Type>({half, mix.getType().getElementType()},
                                           getElementType(*bias))) ||
        !isOnlyRoundedTo(mix, half, /*allowsBias=*/false))
      return;

    OpBuilder builder(mix);
    Location loc = mix.getLoc();
    auto view = [&](const Element &element, AffineExpr row, AffineExpr column, Size rows,
                    Size columns) {
      return createViewOfElements(builder, loc, element, {b, h, row, column},
                                  {batches, heads, rows, columns});
    };
    Value query = view(inputs[0], s, d, queries, depth), key = view(inputs[1], t, d, keys, depth);
    Value value = view(inputs[2], t, e, keys, width);
    Value result = AttentionOp::create(
        builder, loc, getTensorType({batches, heads, queries, width}, half), query, key, value,
        bias ? view(*bias, s, t, queries, keys) : Value(),
        AttentionAttr::get(mix.getContext(), builder.getF64FloatAttr(scale), /*causal=*/false));
    result = createReshape(builder, loc, result, getShape(mix));
    mix.replaceAllUsesWith(createFloatCast(builder, loc, result, builder.getF32Type()));
  }

private:
  Element at(Value tensor, AffineExpr row, AffineExpr column) {
    return {space, tensor, {n, space.simplify(row), space.simplify(column)}};
  }

  /// The term for key `t`, if `total` is a reduction of that kind over all keys.
  std::optional<Element> getTerm(const Element &total, Kind kind) {
    auto reduce = total.get<ReduceOp>();
    unsigned position = cast<AffineDimExpr>(t).getPosition();
    if (!reduce || reduce.getKind() != kind || reduce.getReducedShape() != Shape{keys} ||
        llvm::any_of(total.getIndex(), [&](AffineExpr i) { return i.isFunctionOfDim(position); }))
      return std::nullopt;
    return Element(space, reduce.getSource(), reduce.getSourceIndex(total.getIndex(), t));
  }

  MatmulOp mix;
  IndexSpace space;
  Size heads, batches, queries, keys;
  /// The indices of the batch, head, query and key; then batch and head merged, as the matmuls have
  /// them.
  AffineExpr b, h, s, t, n;
  std::optional<Element> score;
  bool zeroesHiddenRows = false;
};

struct RaiseAttention : impl::RaiseAttentionBase<RaiseAttention> {
  void runOnTensors() override {
    for (MatmulOp mix : llvm::to_vector(getOperation().getOps<MatmulOp>())) {
      if (mix->hasAttr(noCudnnAttrName))
        continue;
      // The softmax still has the heads as a dimension of their own.
      Size batch = getShape(mix)[0];
      if (ReduceOp sum = AttentionMatcher(mix, batch).matchSoftmax()) {
        ArrayRef<Size> shape = getShape(sum.getSource());
        bool hasHeads = shape.size() == 4 && shape[0] * shape[1] == batch;
        AttentionMatcher(mix, hasHeads ? shape[1] : batch).raise();
      }
    }
    eraseDeadOps(getOperation().front());
  }
};

} // namespace
} // namespace cg
