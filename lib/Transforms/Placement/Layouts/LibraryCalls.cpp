#include "Layouts.h"
#include "cg/Analysis/Constants.h"
#include "cg/Analysis/Libraries.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Builders/Tensors.h"

using namespace mlir;

namespace cg {
namespace {

bool isBlasMatrix(ArrayRef<Size> shape, const StridedView &view) {
  auto runsAlong = [&](int inner, int outer) {
    return (shape[inner] == 1 || view.strides[inner] == 1) &&
           (shape[outer] == 1 || (isKnownAtMost(shape[inner], view.strides[outer]) &&
                                  view.strides[outer].hint() <= INT32_MAX));
  };
  return runsAlong(2, 1) || runsAlong(1, 2);
}

/// Gives the strides of the result.
Strides assignConvolution(Operation *op, ConvolutionAttr routine) {
  // Tensor cores want channels last. cuDNN's plain f32 kernels want them first.
  bool channelsLast = isHalf(getElementTypeOrSelf(op->getResult(0))) || routine.getTf32();
  auto getWanted = channelsLast ? getChannelsLastStrides : getRowMajorStrides;
  for (OpOperand &operand : op->getOpOperands()) {
    Strides wanted = getWanted(getShape(operand.get()));
    auto isUsable = [&](ArrayRef<Size> shape, const StridedView &view) {
      return isSameLayout(shape, view.strides, wanted) && getAlignment(view) >= vectorBytes;
    };
    require(operand, isUsable, wanted);
  }
  return getWanted(getShape(op->getResult(0)));
}

bool hasAlignedRows(ArrayRef<Size> shape, const StridedView &view) {
  return view.strides[3] == 1 && getAlignment(view) >= vectorBytes &&
         isNonOverlapping(shape, view.strides) &&
         llvm::all_of(ArrayRef(view.strides).drop_back(),
                      [](Size stride) { return isKnownMultiple(stride, 8); });
}

bool isAlignedRowMajor(ArrayRef<Size> shape, const StridedView &view) {
  return isSameLayout(shape, view.strides, getRowMajorStrides(shape)) &&
         getAlignment(view) >= vectorBytes;
}

/// Row-major strides, with each row starting at a multiple of 16 bytes.
Strides getPaddedStrides(Value matrices) {
  Shape shape(getShape(matrices));
  int64_t lanes = vectorBytes / getElementBytes(getElementTypeOrSelf(matrices));
  shape.back() = roundUp(shape.back(), lanes);
  return getRowMajorStrides(shape);
}

/// Whether the first elements of a column are adjacent in memory, and those of a row are not.
bool runsDownColumns(Value matrices) {
  IndexSpace space(matrices.getContext());
  Index variables = space.addVariables(getShape(matrices)), index = variables;
  for (ViewOp view; (view = matrices.getDefiningOp<ViewOp>()); matrices = view.getSource())
    index = space.apply(view.getMap(), index);
  AffineExpr address = space.linearize(index, getStrides(matrices));
  auto isUnit = [&](AffineExpr variable) { return space.getFirstStep(address, variable) == 1; };
  return isUnit(variables[1]) && !isUnit(variables[2]);
}

void assignMatmul(MatmulOp op) {
  bool wantsAlignment = wantsAlignedRows(op);
  auto isAligned = [](ArrayRef<Size> shape, const StridedView &view) {
    return isBlasMatrix(shape, view) && getAlignment(view) >= vectorBytes &&
           llvm::all_of(view.strides,
                        [](Size stride) { return stride == 1 || isKnownMultiple(stride, 8); });
  };
  for (OpOperand &operand : op->getOpOperands().take_front(2)) {
    ViewPredicate isUsable =
        wantsAlignment ? ViewPredicate(isAligned) : ViewPredicate(isBlasMatrix);
    if (std::optional<StridedView> view = getStoredView(operand.get());
        view && isUsable(getShape(operand.get()), *view))
      continue;
    // The copy keeps the order, so that the matrix and its transpose can share it.
    bool isTransposed = runsDownColumns(operand.get());
    OpBuilder builder(op);
    if (isTransposed)
      operand.set(createTranspose(builder, op.getLoc(), operand.get()));
    require(operand, isUsable,
            wantsAlignment ? getPaddedStrides(operand.get())
                           : getRowMajorStrides(getShape(operand.get())));
    if (isTransposed)
      operand.set(createTranspose(builder, op.getLoc(), operand.get()));
  }
  if (op.getBias())
    requireOrRowMajor(op->getOpOperand(2), isAlignedRowMajor);
  if (wantsAlignment)
    setStrides(op, getPaddedStrides(op));
}

/// cuDNN broadcasts the bias over batches and heads itself.
void assignBias(OpOperand &bias) {
  OpBuilder builder(bias.getOwner());
  Location loc = bias.getOwner()->getLoc();
  Shape full(getShape(bias.get())), stored = full;
  Index index(builder.getMultiDimIdentityMap(4).getResults());
  auto view = bias.get().getDefiningOp<ViewOp>();
  for (unsigned dimension : {0, 1}) {
    if (getSplatValue(bias.get()) || (view && !view.getMap().isFunctionOfDim(dimension))) {
      stored[dimension] = 1;
      index[dimension] = builder.getAffineConstantExpr(0);
    }
  }
  bias.set(createView(builder, loc, bias.get(), stored, index));
  requireOrRowMajor(bias, isAlignedRowMajor);
  bias.set(createView(builder, loc, bias.get(), full, index));
}

/// Orders the heads and positions of `result` as in `input`. Models transpose a result or a
/// gradient back to that order, which is then free.
Strides getHeadStrides(Value result, Value input) {
  Strides strides = getApparentStrides(input);
  return strides[2].hint() > strides[1].hint() ? getDenseStrides(getShape(result), {0, 2, 1, 3})
                                               : getRowMajorStrides(getShape(result));
}

void assignAttention(AttentionOp op) {
  for (OpOperand &operand : op->getOpOperands().take_front(3))
    requireOrRowMajor(operand, hasAlignedRows);
  setStrides(op, getHeadStrides(op, op.getQuery()));
  if (op.getBias())
    assignBias(op->getOpOperand(3));
}

/// cg's own kernel reads through any view, but is slow unless each vector is contiguous.
void requireContiguousVectors(OpOperand &operand) {
  if (std::optional<StridedView> view = getStoredView(operand.get()); view && view->strides[3] != 1)
    requireOrRowMajor(operand, hasAlignedRows);
}

void assignAttend(AttendOp op) {
  for (OpOperand &values : op.getValuesMutable())
    requireContiguousVectors(values);
  if (SetVector<ScoresOp> scores = findScores(op.getWeights().front()); !scores.empty())
    setStrides(op, getHeadStrides(op.getSums().front(), ScoresOp(scores.front()).getRows()));
}

SmallVector<Strides> assignAttentionPass(AnyRoutineOp op, AttentionPassAttr routine) {
  bool hasBias = routine.hasBias(op.getNumOperands());
  for (OpOperand &operand : op->getOpOperands()) {
    bool isBias = hasBias && operand.getOperandNumber() == 3;
    if (isBias && op.getNumResults() < 4)
      assignBias(operand);
    else if (!isBias && isHalf(getElementTypeOrSelf(operand.get())))
      requireOrRowMajor(operand, hasAlignedRows);
    else
      requireOrRowMajor(operand, isAlignedRowMajor);
  }
  return llvm::map_to_vector(op->getOpResults(), [&](OpResult result) {
    unsigned number = result.getResultNumber();
    return number < (routine.getBackward() ? 3 : 1) ? getHeadStrides(result, op.getOperand(number))
                                                    : getRowMajorStrides(getShape(result));
  });
}

void assignLibraryCall(AnyRoutineOp op) {
  Builder builder(op);
  auto gradient = dyn_cast<ConvolutionGradientAttr>(op.getRoutine());
  auto fused = dyn_cast<FusedConvolutionAttr>(op.getRoutine());
  SmallVector<Strides> layouts;
  if (gradient || fused)
    layouts = {assignConvolution(op, fused ? fused.getConvolution() : gradient.getConvolution())};
  else
    layouts = assignAttentionPass(op, cast<AttentionPassAttr>(op.getRoutine()));
  op.setLayoutsAttr(
      builder.getArrayAttr(llvm::map_to_vector(layouts, [&](ArrayRef<Size> strides) -> Attribute {
        return getSizesAttr(op.getContext(), strides);
      })));
}

} // namespace

bool assignLibraryCallLayouts(Operation *op) {
  if (auto convolution = dyn_cast<ConvolutionOp>(op))
    setStrides(convolution, assignConvolution(convolution, convolution.getRoutine()));
  else if (auto routine = dyn_cast<AnyRoutineOp>(op))
    assignLibraryCall(routine);
  else if (auto attention = dyn_cast<AttentionOp>(op))
    assignAttention(attention);
  else if (auto attend = dyn_cast<AttendOp>(op))
    assignAttend(attend);
  else if (isa<ScoresOp>(op))
    llvm::for_each(op->getOpOperands(), requireContiguousVectors);
  else if (auto matmul = dyn_cast<MatmulOp>(op))
    assignMatmul(matmul);
  else
    return false;
  return true;
}

} // namespace cg
