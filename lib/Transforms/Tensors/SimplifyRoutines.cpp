#include "Rounding.h"
#include "cg/Analysis/Constants.h"
#include "cg/Analysis/Cudnn.h"
#include "cg/Analysis/Element.h"
#include "cg/Analysis/Layout.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Builders/Blocks.h"
#include "cg/Builders/Elements.h"
#include "cg/Builders/Tensors.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

#include <cmath>

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_SIMPLIFYROUTINES
#include "cg/Passes.h.inc"

namespace {

/// An element of a tensor at a symbolic index, so that a match holds for all its elements.
struct AnyElement {
  explicit AnyElement(Value tensor)
      : shape(getShape(tensor)), space(tensor.getContext()), variables(space.addVariables(shape)),
        element(space, tensor, variables) {}

  ArrayRef<Size> shape;
  IndexSpace space;
  Index variables;
  Element element;
};

/// The tensor of half values that `element` extends, if there is one.
Value getUnextended(OpBuilder &builder, Location loc, const AnyElement &any,
                    const Element &element) {
  if (!element.get<arith::ExtFOp>() || !element[0].getHolder() ||
      !isHalf(getElementTypeOrSelf(element[0].getHolder())))
    return {};
  return createViewOfElements(builder, loc, element[0], any.variables, any.shape);
}

Value getUnextended(OpBuilder &builder, Value tensor) {
  AnyElement any(tensor);
  return getUnextended(builder, tensor.getLoc(), any, any.element);
}

/// The product of two half values is exact in f32, so the library may as well take the halves.
void narrowInputs(OpBuilder &builder, Operation *op) {
  Value lhs = getUnextended(builder, op->getOperand(0)),
        rhs = getUnextended(builder, op->getOperand(1));
  if (lhs && rhs && getElementTypeOrSelf(lhs) == getElementTypeOrSelf(rhs) &&
      getElementTypeOrSelf(op->getResult(0)).isF32())
    op->setOperands({lhs, rhs});
}

/// Lets the library round a result that is only truncated afterwards. PyTorch, too, rounds a
/// convolution before it adds the bias.
void narrowResult(OpBuilder &builder, Operation *op) {
  Value result = op->getResult(0);
  Type half = getElementTypeOrSelf(op->getOperand(0)), wide = getElementTypeOrSelf(result);
  if (half == wide || !isOnlyRoundedTo(result, half, /*allowsBias=*/isa<ConvolutionOp>(op)))
    return;
  result.setType(getTensorType(result).clone(half));
  builder.setInsertionPointAfter(op);
  Value extended = createFloatCast(builder, op->getLoc(), result, wide);
  result.replaceAllUsesExcept(extended, extended.getDefiningOp());
}

/// A bf16 matmul that is only extended and returned, as a weight's gradient under autocast is, can
/// be written as it is wanted. Any other is better stored narrow. f16 keeps its rounding, since
/// loss scaling relies on its overflow.
void widenResult(OpBuilder &builder, MatmulOp op) {
  if (!op.getType().getElementType().isBF16() || op.getBias())
    return;
  Value tensor = op;
  while (tensor.hasOneUse() && isa<ViewOp>(*tensor.user_begin()))
    tensor = tensor.user_begin()->getResult(0);
  auto cast = tensor.hasOneUse() ? dyn_cast<linalg::GenericOp>(*tensor.user_begin()) : nullptr;
  if (!cast || cast.getNumReductionLoops() > 0 || !getElementTypeOrSelf(cast.getType(0)).isF32() ||
      getNumElements(cast.getResult(0)) != getNumElements(op) || !isReturned(cast.getResult(0)))
    return;
  AnyElement any(cast.getResult(0));
  if (!any.element.get<arith::ExtFOp>() || any.element[0].getHolder() != op.getResult())
    return;
  builder.setInsertionPointAfter(op);
  auto wide = MatmulOp::create(builder, op.getLoc(), op.getType().clone(builder.getF32Type()),
                               op.getLhs(), op.getRhs(), Value(), op.getRoutine());
  cast.getResult(0).replaceAllUsesWith(
      createView(builder, cast.getLoc(), wide, any.shape, any.element[0].getIndex()));
}

void foldRoundTrip(OpBuilder &builder, linalg::GenericOp op) {
  AnyElement any(op.getResult(0));
  if (!any.element.get<arith::TruncFOp>())
    return;
  Value original = getUnextended(builder, op.getLoc(), any, any.element[0]);
  if (original && original.getType() == op.getType(0))
    op.getResult(0).replaceAllUsesWith(original);
}

void foldPadding(OpBuilder &builder, ConvolutionOp op) {
  AnyElement input(op.getInput());
  auto pad = input.element.get<InsertSliceOp>();
  TypedAttr background = pad ? getSplatValue(pad.getDest()) : TypedAttr();
  if (!background || !matchPattern(background, m_AnyZeroFloat()) ||
      llvm::any_of(pad.getSteps(), [](Size step) { return step != 1; }))
    return;
  ConvolutionAttr routine = op.getRoutine();
  SmallVector<int64_t> padding(routine.getPadding().asArrayRef());
  Shape shape(input.shape);
  const Index &index = input.element.getIndex();
  for (auto [expr, low, inner, outer] :
       llvm::zip_equal(index, pad.getOffsets(), getShape(pad.getSource()), getShape(pad))) {
    if (inner == outer)
      continue;
    auto variable = dyn_cast<AffineDimExpr>(expr);
    unsigned dimension = variable ? variable.getPosition() : 0;
    if (dimension < 2 || !low.isConstant() || shape[dimension] != outer ||
        inner + 2 * low != outer ||
        llvm::count_if(index, [&](AffineExpr i) { return i.isFunctionOfDim(dimension); }) != 1)
      return;
    padding[dimension - 2] += low.hint();
    shape[dimension] = inner;
  }
  op.getInputMutable().assign(createView(builder, op.getLoc(), pad.getSource(), shape, index));
  op.setRoutineAttr(ConvolutionAttr::get(
      op.getContext(), routine.getStrides(), builder.getDenseI64ArrayAttr(padding),
      routine.getDilations(), routine.getGroups(), routine.getTf32()));
}

/// The routine that needs no `bias`, if that is 0 wherever key <= query, and either 0 or a mask
/// everywhere else. Otherwise null.
AttentionAttr absorbBias(AttentionAttr routine, Value bias) {
  ArrayRef<Size> shape = getShape(bias);
  IndexSpace space(bias.getContext());
  Index i = space.addVariables(shape);
  AffineExpr gap = space.addVariable(maximum(shape[2], shape[3]));
  auto evaluateAt = [&](AffineExpr query, AffineExpr key) {
    return Element(space, bias, {i[0], i[1], query, key}).foldToFloat();
  };
  std::optional<double> future = evaluateAt(i[2], i[2] + gap + 1);
  // For cuDNN, PyTorch turns a boolean mask into the lowest f16, and not into -inf.
  bool hidesFuture = future && *future <= -65504;
  if (evaluateAt(i[3] + gap, i[3]) != 0.0 || (!hidesFuture && future != 0.0))
    return {};
  return AttentionAttr::get(bias.getContext(), routine.getScale(),
                            routine.getCausal() || hidesFuture);
}

void simplifyAttentionPass(AnyRoutineOp op) {
  auto pass = dyn_cast<AttentionPassAttr>(op.getRoutine());
  if (!pass || !pass.hasBias(op.getNumOperands()) || op.getNumResults() > 3)
    return;
  AttentionAttr routine = absorbBias(pass.getAttention(), op.getOperand(3));
  if (!routine ||
      !isCudnnAttention(CudnnOperation::TrainingAttention, op.getOperands().take_front(3),
                        routine.getScale().getValueAsDouble(), routine.getCausal()))
    return;
  op->eraseOperand(3);
  op.setRoutineAttr(
      AttentionPassAttr::get(op.getContext(), routine, pass.getDropout(), pass.getBackward()));
}

/// `tensor` with each run of `repeats` equal heads reduced to one, or null if they may differ.
Value getDistinctHeads(OpBuilder &builder, Value tensor, int64_t repeats) {
  auto view = tensor.getDefiningOp<ViewOp>();
  if (!view)
    return {};
  Shape shape(getShape(tensor));
  shape[1] /= repeats;
  IndexSpace space(builder.getContext());
  Index i = space.addVariables(shape);
  Index index =
      space.apply(view.getMap(), {i[0], i[1] * repeats + space.addVariable(repeats), i[2], i[3]});
  if (llvm::any_of(index, [](AffineExpr expr) { return expr.isFunctionOfDim(4); }))
    return {};
  return createView(builder, view.getLoc(), view.getSource(), shape, index);
}

void foldRepeatedHeads(OpBuilder &builder, AttentionOp op) {
  int64_t heads = getShape(op.getKey())[1].getConstant().value_or(1);
  for (int64_t repeats = heads; repeats > 1; --repeats) {
    Value key = heads % repeats == 0 ? getDistinctHeads(builder, op.getKey(), repeats) : Value();
    if (Value value = key ? getDistinctHeads(builder, op.getValue(), repeats) : Value()) {
      op.getKeyMutable().assign(key);
      op.getValueMutable().assign(value);
      return;
    }
  }
}

void simplifyAttention(OpBuilder &builder, AttentionOp op) {
  foldRepeatedHeads(builder, op);
  if (!op.getBias())
    return;
  Value narrow = getUnextended(builder, op.getBias());
  if (narrow && getElementTypeOrSelf(narrow) == op.getType().getElementType())
    op.getBiasMutable().assign(narrow);
  if (AttentionAttr routine = absorbBias(op.getRoutine(), op.getBias())) {
    op.getBiasMutable().clear();
    op.setRoutineAttr(routine);
  }
}

struct SimplifyRoutines : impl::SimplifyRoutinesBase<SimplifyRoutines> {
  void runOnTensors() override {
    Block &body = getOperation().front();
    for (Operation &op : body) {
      OpBuilder builder(&op);
      if (isa<MatmulOp, ConvolutionOp>(op))
        narrowInputs(builder, &op);
      if (auto convolution = dyn_cast<ConvolutionOp>(op))
        foldPadding(builder, convolution);
      if (isa<MatmulOp, ConvolutionOp>(op))
        narrowResult(builder, &op);
      else if (auto attention = dyn_cast<AttentionOp>(op))
        simplifyAttention(builder, attention);
      else if (auto routine = dyn_cast<AnyRoutineOp>(op))
        simplifyAttentionPass(routine);
      else if (auto generic = dyn_cast<linalg::GenericOp>(op))
        foldRoundTrip(builder, generic);
    }
    eraseDeadOps(body);
    for (MatmulOp op : body.getOps<MatmulOp>()) {
      OpBuilder builder(op);
      widenResult(builder, op);
    }
    eraseDeadOps(body);
  }
};

} // namespace
} // namespace cg
