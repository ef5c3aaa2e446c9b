#include "cg/Analysis/Constants.h"
#include "cg/Analysis/Layout.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/AsmState.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_ASSIGNLAYOUTS
#include "cg/Passes.h.inc"

namespace {

/// The strided view of `tensor`, unless its base has no memory.
std::optional<StridedView> getStoredView(Value tensor) {
  Value base = getViewBase(tensor);
  if (getSplatValue(base) || base.getDefiningOp<ParameterOp>())
    return std::nullopt;
  return getStridedView(tensor);
}

/// Copies the elements of a strided view to `target`, in row-major order.
char *gather(const char *source, char *target, ArrayRef<int64_t> shape, ArrayRef<int64_t> strides,
             int64_t elementBytes) {
  if (shape.empty())
    return std::copy_n(source, elementBytes, target);
  for (int64_t i : llvm::seq(shape.front()))
    target = gather(source + i * strides.front() * elementBytes, target, shape.drop_front(),
                    strides.drop_front(), elementBytes);
  return target;
}

/// Rearranges a view of a constant at compile time, or gives null.
Value relayoutConstant(OpBuilder &builder, Value tensor, ArrayRef<int64_t> strides) {
  std::optional<StridedView> view = getStoredView(tensor);
  std::optional<ConstantData> data = view ? ConstantData::get(view->base) : std::nullopt;
  if (!data || getNumElements(tensor) > getNumElements(view->base))
    return {};
  SmallVector<int64_t> order = getDimensionOrder(strides);
  RankedTensorType type = getTensorType(tensor).clone(applyPermutation(getShape(tensor), order));
  int64_t bytes = getElementBytes(type.getElementType());
  AsmResourceBlob blob = HeapAsmResourceBlob::allocate(type.getNumElements() * bytes, bytes);
  gather(data->getBytes().data() + view->offset * bytes, blob.getMutableData().data(),
         type.getShape(), applyPermutation(view->strides, order), bytes);
  Value constant = arith::ConstantOp::create(
      builder, tensor.getLoc(),
      DenseResourceElementsAttr::get(type, "rearranged", std::move(blob)));
  return createView(builder, tensor.getLoc(), constant, getShape(tensor),
                    AffineMap::getPermutationMap(order, builder.getContext()).getResults());
}

using ViewPredicate = function_ref<bool(ArrayRef<int64_t> shape, const StridedView &)>;

/// Leaves `operand` alone if `isUsable`, and otherwise gives it dense `strides`.
void require(OpOperand &operand, ViewPredicate isUsable, ArrayRef<int64_t> strides) {
  Value tensor = operand.get();
  if (std::optional<StridedView> view = getStoredView(tensor);
      view && isUsable(getShape(tensor), *view))
    return;
  Operation *user = operand.getOwner();
  // Equal views may be separate ops.
  auto view = tensor.getDefiningOp<ViewOp>();
  for (Operation *twin :
       view ? llvm::to_vector(view.getSource().getUsers()) : SmallVector<Operation *>())
    if (isa<ViewOp>(twin) && twin->isBeforeInBlock(view) &&
        OperationEquivalence::isEquivalentTo(twin, view, OperationEquivalence::IgnoreLocations)) {
      tensor = twin->getResult(0);
      view = cast<ViewOp>(twin);
    }
  for (Operation *other : tensor.getUsers())
    if (auto earlier = dyn_cast<RelayoutOp>(other);
        earlier && earlier.getStrides() == strides && earlier->isBeforeInBlock(user))
      return operand.set(earlier);
  OpBuilder builder(user);
  Value constant = relayoutConstant(builder, tensor, strides);
  operand.set(constant ? constant
                       : RelayoutOp::create(builder, tensor.getLoc(), tensor, strides).getResult());
}

void requireOrRowMajor(OpOperand &operand, ViewPredicate isUsable) {
  require(operand, isUsable, getRowMajorStrides(getShape(operand.get())));
}

bool isBlasMatrix(ArrayRef<int64_t> shape, const StridedView &view) {
  auto runsAlong = [&](int inner, int outer) {
    return (shape[inner] == 1 || view.strides[inner] == 1) &&
           (shape[outer] == 1 ||
            (view.strides[outer] >= shape[inner] && view.strides[outer] <= INT32_MAX));
  };
  return runsAlong(2, 1) || runsAlong(1, 2);
}

Strides getChannelsLastStrides(ArrayRef<int64_t> shape) {
  auto order = llvm::to_vector(llvm::seq<int64_t>(shape.size()));
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return getDenseStrides(shape, order);
}

/// Gives the strides of the result.
Strides assignConvolution(Operation *op, ConvolutionAttr routine) {
  // Tensor cores want channels last. cuDNN's plain f32 kernels want them first.
  bool channelsLast = isHalf(getElementTypeOrSelf(op->getResult(0))) || routine.getTf32();
  auto getWanted = channelsLast ? getChannelsLastStrides : getRowMajorStrides;
  for (OpOperand &operand : op->getOpOperands()) {
    Strides wanted = getWanted(getShape(operand.get()));
    auto isUsable = [&](ArrayRef<int64_t> shape, const StridedView &view) {
      return isSameLayout(shape, view.strides, wanted) && getAlignment(view) >= vectorBytes;
    };
    require(operand, isUsable, wanted);
  }
  return getWanted(getShape(op->getResult(0)));
}

bool hasAlignedRows(ArrayRef<int64_t> shape, const StridedView &view) {
  return view.strides[3] == 1 && getAlignment(view) >= vectorBytes &&
         isNonOverlapping(shape, view.strides) &&
         llvm::all_of(ArrayRef(view.strides).drop_back(), [](int64_t s) { return s % 8 == 0; });
}

bool isAlignedRowMajor(ArrayRef<int64_t> shape, const StridedView &view) {
  return isSameLayout(shape, view.strides, getRowMajorStrides(shape)) &&
         getAlignment(view) >= vectorBytes;
}

Value transpose(OpBuilder &builder, Value matrices) {
  ArrayRef<int64_t> shape = getShape(matrices);
  ArrayRef<AffineExpr> i = builder.getMultiDimIdentityMap(3).getResults();
  return createView(builder, matrices.getLoc(), matrices, {shape[0], shape[2], shape[1]},
                    {i[0], i[2], i[1]});
}

/// Row-major strides, with each row starting at a multiple of 16 bytes.
Strides getPaddedStrides(Value matrices) {
  SmallVector<int64_t> shape(getShape(matrices));
  int64_t lanes = vectorBytes / getElementBytes(getElementTypeOrSelf(matrices));
  shape.back() = llvm::divideCeilSigned(shape.back(), lanes) * lanes;
  return getRowMajorStrides(shape);
}

void assignMatmul(MatmulOp op) {
  // Tensor cores are several times faster on aligned rows, which pays for a copy of a large matrix.
  constexpr int64_t largeSide = 256;
  bool wantsAlignment =
      isHalf(getElementTypeOrSelf(op.getLhs())) &&
      std::min({getShape(op)[1], getShape(op)[2], getShape(op.getLhs())[2]}) >= largeSide;
  auto isAligned = [](ArrayRef<int64_t> shape, const StridedView &view) {
    return isBlasMatrix(shape, view) && getAlignment(view) >= vectorBytes &&
           llvm::all_of(view.strides,
                        [](int64_t stride) { return stride == 1 || stride % 8 == 0; });
  };
  for (OpOperand &operand : op->getOpOperands().take_front(2)) {
    Strides strides = getApparentStrides(operand.get());
    if (!wantsAlignment) {
      requireOrRowMajor(operand, isBlasMatrix);
    } else if (strides[1] != 1) {
      require(operand, isAligned, getPaddedStrides(operand.get()));
    } else {
      // The copy keeps the order, so that the matrix and its transpose can share it.
      OpBuilder builder(op);
      operand.set(transpose(builder, operand.get()));
      require(operand, isAligned, getPaddedStrides(operand.get()));
      operand.set(transpose(builder, operand.get()));
    }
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
  SmallVector<int64_t> full(getShape(bias.get())), stored = full;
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

/// Models transpose a result, or a gradient, back to the order in which they made the input.
Strides getHeadStrides(Value result, Value input) {
  Strides strides = getApparentStrides(input);
  return strides[2] > strides[1] ? getDenseStrides(getShape(result), {0, 2, 1, 3})
                                 : getRowMajorStrides(getShape(result));
}

void assignAttention(AttentionOp op) {
  for (OpOperand &operand : op->getOpOperands().take_front(3))
    requireOrRowMajor(operand, hasAlignedRows);
  setStrides(op, getHeadStrides(op, op.getQuery()));
  if (op.getBias())
    assignBias(op->getOpOperand(3));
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

void assignRoutine(AnyRoutineOp op) {
  Builder builder(op);
  auto gradient = dyn_cast<ConvolutionGradientAttr>(op.getRoutine());
  SmallVector<Strides> layouts =
      gradient ? SmallVector<Strides>{assignConvolution(op, gradient.getConvolution())}
               : assignAttentionPass(op, cast<AttentionPassAttr>(op.getRoutine()));
  op.setLayoutsAttr(builder.getArrayAttr(
      llvm::map_to_vector(layouts, [&](ArrayRef<int64_t> strides) -> Attribute {
        return builder.getDenseI64ArrayAttr(strides);
      })));
}

/// A result follows the order of the first input that has one, so that kernels read and write
/// along the same dimension.
void inheritLayout(Operation *op) {
  ArrayRef<int64_t> shape = getShape(op->getResult(0));
  for (Value input : op->getOperands()) {
    std::optional<StridedView> view = getStoredView(input);
    if (!view || isConstantLike(view->base.getDefiningOp()))
      continue;
    if (auto reduce = dyn_cast<ReduceOp>(op))
      for (int64_t dimension : llvm::reverse(reduce.getDimensions()))
        view->strides.erase(view->strides.begin() + dimension);
    if (view->strides.size() != shape.size() ||
        llvm::any_of(llvm::seq(shape.size()),
                     [&](size_t i) { return shape[i] > 1 && !view->strides[i]; }))
      continue;
    return setStrides(op, getDenseStrides(shape, getDimensionOrder(view->strides)));
  }
}

/// A transfer moves any dense layout as it is.
void assignTransfer(Operation *op) {
  requireOrRowMajor(op->getOpOperand(0), [](ArrayRef<int64_t> shape, const StridedView &view) {
    return isDense(shape, view.strides);
  });
  setStrides(op, getApparentStrides(op->getOperand(0)));
}

/// Stores what is computed from a scatter's target and is still needed once the scatter runs, so
/// that the scatter may overwrite its target.
void saveOldReads(ScatterOp op) {
  OpBuilder builder(op);
  SetVector<Value> derived;
  derived.insert(op.getTarget());
  for (size_t next = 0; next < derived.size(); ++next) {
    Value tensor = derived[next], saved;
    for (OpOperand *use : llvm::to_vector(llvm::make_pointer_range(tensor.getUses()))) {
      Operation *user = op->getBlock()->findAncestorOpInBlock(*use->getOwner());
      if (user->isBeforeInBlock(op)) {
        if (isFusible(user) && !isAlwaysStored(user))
          derived.insert_range(user->getResults());
      } else if (next > 0) {
        if (!saved)
          saved = RelayoutOp::create(builder, tensor.getLoc(), tensor,
                                     getRowMajorStrides(getShape(tensor)), /*apart=*/true);
        use->set(saved);
      }
    }
  }
}

void assignScatter(ScatterOp op) {
  Value target = op.getTarget();
  std::optional<StridedView> view = getStoredView(target);
  if (!view || view->base != target || isConstantLike(target.getDefiningOp()) ||
      !isDense(getShape(target), view->strides)) {
    OpBuilder builder(op);
    op.getTargetMutable().assign(
        RelayoutOp::create(builder, op.getLoc(), target, getRowMajorStrides(getShape(target))));
  }
  setStrides(op, getStrides(op.getTarget()));
  saveOldReads(op);
}

/// What leaves the function needs a computed tensor of its own, which can then live in the
/// caller's buffer.
void assignResults(func::FuncOp function) {
  DenseSet<Value> claimed;
  for (ScatterOp scatter : function.getOps<ScatterOp>())
    claimed.insert(scatter.getTarget());
  auto claim = [&](OpOperand &result, ArrayRef<int64_t> wanted) {
    Value tensor = result.get();
    if (getNumElements(tensor) == 0)
      return;
    std::optional<StridedView> view = getStoredView(tensor);
    Operation *producer = view ? view->base.getDefiningOp() : nullptr;
    if (producer && !isConstantLike(producer) && view->offset == 0 &&
        isSameLayout(getShape(tensor), view->strides, wanted) &&
        getNumElements(view->base) == getNumElements(tensor) &&
        (view->base == tensor || isDense(getShape(tensor), wanted)) &&
        claimed.insert(view->base).second)
      return;
    // A copy at the end would keep its source alive until then.
    OpBuilder builder(function.getContext());
    builder.setInsertionPointAfterValue(tensor);
    result.set(RelayoutOp::create(builder, tensor.getLoc(), tensor, wanted));
  };
  Operation *terminator = function.front().getTerminator();
  SmallVector<UpdateOp> updates(function.getOps<UpdateOp>());
  for (UpdateOp update : updates)
    claim(update.getValueMutable(), getStrides(update.getArgument()));
  for (OpOperand &result : terminator->getOpOperands())
    claim(result, getResultStrides(function, result.getOperandNumber()));
  // Everything else reads the arguments' old values.
  for (UpdateOp update : updates)
    update->moveBefore(terminator);
}

struct AssignLayouts : impl::AssignLayoutsBase<AssignLayouts> {
  void runOnOperation() override {
    if (isOnBuffers(getOperation()))
      return;
    for (Operation &op : getOperation().front()) {
      if (auto convolution = dyn_cast<ConvolutionOp>(op)) {
        setStrides(convolution, assignConvolution(convolution, convolution.getRoutine()));
      } else if (auto routine = dyn_cast<AnyRoutineOp>(op)) {
        assignRoutine(routine);
      } else if (auto attention = dyn_cast<AttentionOp>(op)) {
        assignAttention(attention);
      } else if (auto matmul = dyn_cast<MatmulOp>(op)) {
        assignMatmul(matmul);
      } else if (auto scatter = dyn_cast<ScatterOp>(op)) {
        assignScatter(scatter);
      } else if (isa<ToDeviceOp, StageOp, ToHostOp>(op)) {
        assignTransfer(&op);
      } else if (isa<linalg::GenericOp, ReduceOp, tensor::InsertSliceOp, tensor::ConcatOp>(op)) {
        inheritLayout(&op);
      }
    }
    assignResults(getOperation());
    eraseDeadOps(getOperation().front());
  }
};

} // namespace
} // namespace cg
