// Imports torch-mlir's attention and scan.

#include "Importers.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <cmath>

using namespace mlir;

namespace cg {

/// torch-mlir merges batch and heads, which makes transposed operands unaddressable by strides.
/// The reshape of the result tells how to split them again.
static int64_t inferHeads(tm_tensor::AttentionOp op) {
  for (Operation *user : op->getUsers())
    if (auto expansion = dyn_cast<tensor::ExpandShapeOp>(user))
      return expansion.getResultType().getDimSize(expansion.getReassociationIndices()[0].back());
  return op.getType().getDimSize(0);
}

static Value createBias(OpBuilder &builder, Location loc, Value mask, Type element) {
  RankedTensorType type = getTensorType(mask);
  if (isa<FloatType>(type.getElementType())) {
    bool fits = type.getElementType() == element || !isHalf(element);
    return createFloatCast(builder, loc, mask, fits ? element : builder.getF32Type());
  }
  auto buildBias = [&](OpBuilder &nested, ValueRange in) {
    auto constant = [&](double value) {
      return arith::ConstantOp::create(nested, loc, nested.getFloatAttr(element, value));
    };
    Value visible = constant(0), hidden = constant(-INFINITY);
    return arith::SelectOp::create(nested, loc, in[0], visible, hidden);
  };
  return createElementwise(builder, loc, type.clone(element), mask, buildBias);
}

Replacements importAttention(OpBuilder &builder, tm_tensor::AttentionOp op) {
  Location loc = op.getLoc();
  Type element = op.getType().getElementType();
  for (auto [index, input] : llvm::enumerate(op.getInputs())) {
    Type actual = getElementTypeOrSelf(input);
    if (index < 3 ? actual != element || !isa<FloatType>(actual)
                  : !isa<FloatType>(actual) && !actual.isInteger(1))
      return op.emitOpError("is unsupported with ") << actual << " in input " << index;
  }
  bool isCausal = false;
  for (NamedAttribute attribute : op->getDiscardableAttrs()) {
    auto flag = dyn_cast<BoolAttr>(attribute.getValue());
    if (attribute.getName() != "is_causal" || !flag)
      return op.emitOpError("is unsupported with the attribute ") << attribute.getName();
    isCausal = flag.getValue();
  }
  int64_t batch = op.getType().getDimSize(0), heads = inferHeads(op);
  auto splitHeads = [&](Value tensor) {
    ArrayRef<int64_t> shape = getShape(tensor);
    return createReshape(builder, loc, tensor, {batch / heads, heads, shape[1], shape[2]});
  };
  auto inputs = llvm::map_to_vector(op.getInputs().take_front(3), splitHeads);
  ArrayRef<int64_t> query = getShape(inputs[0]);
  Value bias;
  if (op.getInputs().size() == 4) {
    // The bias is computed before any broadcast, so that it is stored only once.
    Value mask = op.getInputs()[3];
    auto view = mask.getDefiningOp<ViewOp>();
    bias = createBias(builder, loc, view ? view.getSource() : mask, element);
    if (view)
      bias = createView(builder, loc, bias, getShape(mask), view.getMap().getResults());
    Index index;
    for (auto [dimension, size] : llvm::enumerate(getShape(mask)))
      index.push_back(builder.getAffineDimExpr(dimension) * (size == 1 ? 0 : 1));
    bias = splitHeads(
        createView(builder, loc, bias, {batch, query[2], getShape(inputs[1])[2]}, index));
  }
  double scale = op.getScale() ? op.getScaleAttr().getValueAsDouble() : 1 / std::sqrt(query[3]);
  Value result = AttentionOp::create(
      builder, loc, op.getType().clone({query[0], heads, query[2], op.getType().getDimSize(2)}),
      inputs[0], inputs[1], inputs[2], bias,
      AttentionAttr::get(builder.getContext(), builder.getF64FloatAttr(scale), isCausal));
  return {{createReshape(builder, loc, result, op.getType().getShape())}};
}

Replacements importScan(OpBuilder &builder, tm_tensor::ScanOp op) {
  Operation *combiner = op.getBody()->getTerminator()->getOperand(0).getDefiningOp();
  std::optional<arith::AtomicRMWKind> kind = getReductionKind(combiner);
  if (!kind || !op.getInclusive() ||
      !std::ranges::is_permutation(SmallVector<Value>(combiner->getOperands()),
                                   SmallVector<Value>(op.getBody()->getArguments())))
    return op.emitOpError("is unsupported unless it is inclusive, with one associative op");
  Location loc = op.getLoc();
  RankedTensorType type = op.getResult().getType();
  if (type.getNumElements() == 0)
    return {{op.getInputs()[0], op.getOutputs()[1]}};

  int64_t dimension = op.getDimensionAttr().getInt(), rank = type.getRank();
  int64_t length = type.getDimSize(dimension);
  Value value = createScan(builder, loc, *kind, op.getInputs()[0], dimension);
  Index last(builder.getMultiDimIdentityMap(rank - 1).getResults());
  last.insert(last.begin() + dimension, builder.getAffineConstantExpr(length - 1));
  return {{value, createView(builder, loc, value, getShape(op.getTotal()), last)}};
}

} // namespace cg
