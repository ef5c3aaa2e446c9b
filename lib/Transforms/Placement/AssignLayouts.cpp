#include "Layouts/Layouts.h"
#include "cg/Analysis/Constants.h"
#include "cg/Analysis/Inputs.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Builders/Blocks.h"
#include "cg/Builders/Tensors.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_ASSIGNLAYOUTS
#include "cg/Passes.h.inc"

namespace {

/// The tensor of which `op` gathers whole lines, as resampling a channels-last picture does.
Value getGatheredByLines(Operation *op) {
  Value found;
  op->walk([&](tensor::ExtractOp gather) {
    ArrayRef<Size> shape = getShape(gather.getTensor());
    if (shape.empty() || shape.size() != getShape(op->getResult(0)).size())
      return;
    int64_t innermost = getDimensionOrder(getApparentStrides(gather.getTensor())).back();
    auto position = gather.getIndices()[innermost].getDefiningOp<linalg::IndexOp>();
    if (position && std::cmp_equal(position.getDim(), innermost))
      found = gather.getTensor();
  });
  return found;
}

/// A result follows the order of the first input that has one, so that kernels read and write
/// along the same dimension. One without such an input joins `unordered`, as a table of angles
/// does.
void inheritLayout(Operation *op, DenseSet<Value> &unordered) {
  ArrayRef<Size> shape = getShape(op->getResult(0));
  SmallVector<Value> inputs(op->getOperands());
  if (Value gathered = getGatheredByLines(op))
    inputs.insert(inputs.begin(), gathered);
  for (Value input : inputs) {
    std::optional<StridedView> view = getStoredView(input);
    if (!view || isConstantLike(view->base.getDefiningOp()) || unordered.contains(view->base))
      continue;
    if (auto reduce = dyn_cast<ReduceOp>(op))
      for (int64_t dimension : llvm::reverse(reduce.getDimensions()))
        view->strides.erase(view->strides.begin() + dimension);
    if (view->strides.size() != shape.size() ||
        llvm::any_of(llvm::seq(shape.size()),
                     [&](size_t i) { return shape[i].max() > 1 && view->strides[i] == 0; }))
      continue;
    return setStrides(op, getDenseStrides(shape, getDimensionOrder(view->strides)));
  }
  if (!isAlwaysStored(op) && getGathered(op).empty() && llvm::all_of(inputs, [&](Value input) {
        Value base = getViewBase(input);
        return unordered.contains(base) || isConstantLike(base.getDefiningOp()) ||
               getNumElements(base).hint() < getNumElements(input).hint();
      }))
    unordered.insert(op->getResult(0));
}

/// A transfer copies raw bytes, so its source must be dense, and its result has the same layout.
void assignTransfer(Operation *op) {
  requireOrRowMajor(op->getOpOperand(0), [](ArrayRef<Size> shape, const StridedView &view) {
    return isDense(shape, view.strides);
  });
  setStrides(op, getApparentStrides(op->getOperand(0)));
}

/// Stores what is computed from `target` and is still needed once `op` runs, so that `op` may
/// overwrite it.
void saveOldReads(Operation *op, Value target) {
  OpBuilder builder(op);
  SetVector<Value> derived;
  derived.insert(target);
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
  saveOldReads(op, op.getTarget());
}

/// Inputs get the layouts that the bodies take.
void assignControl(ControlOpInterface op) {
  auto name = cast<FlatSymbolRefAttr>(op.getBodies()[0]);
  auto body = SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(op, name);
  for (OpOperand &input : op->getOpOperands()) {
    unsigned number = input.getOperandNumber();
    Strides strides = getArgumentStrides(body, number);
    auto isUsable = [&](ArrayRef<Size> shape, const StridedView &view) {
      return isSameLayout(shape, view.strides, strides) &&
             getAlignment(view) >= getArgumentAlignment(body, number);
    };
    if (getNumElements(input.get()) != 0)
      require(input, isUsable, strides);
  }
}

/// A foreign call takes its inputs with fixed strides. It gets an argument as the caller gave it,
/// and any other tensor aligned.
void assignCall(ForeignCallOp op) {
  for (OpOperand &input : op.getInputsMutable()) {
    Strides strides = op.getStrides(input);
    auto isUsable = [&](ArrayRef<Size> shape, const StridedView &view) {
      return isSameLayout(shape, view.strides, strides) &&
             (view.base == input.get() || getAlignment(view) >= vectorBytes);
    };
    require(input, isUsable, strides);
  }
  for (OpResult result : op->getResults())
    if (OpOperand *updated = op.getUpdated(result))
      saveOldReads(op, updated->get());
}

/// Makes each result a computed tensor of its own, which can then live in the caller's buffer.
void assignResults(func::FuncOp function) {
  DenseSet<Value> claimed;
  for (ScatterOp scatter : function.getOps<ScatterOp>())
    claimed.insert(scatter.getTarget());
  for (ForeignCallOp call : function.getOps<ForeignCallOp>())
    for (OpResult result : call->getResults())
      if (OpOperand *updated = call.getUpdated(result))
        claimed.insert(updated->get());
  auto claim = [&](OpOperand &result, ArrayRef<Size> wanted) {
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
    // The copy goes right after its source. At the end of the function it would keep the source
    // alive until then.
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
  // Updates go last, since all other ops read the arguments' old values.
  for (UpdateOp update : updates)
    update->moveBefore(terminator);
}

struct AssignLayouts : impl::AssignLayoutsBase<AssignLayouts> {
  void runOnTensors() override {
    DenseSet<Value> unordered;
    for (Operation &op : getOperation().front()) {
      if (assignLibraryCallLayouts(&op))
        continue;
      if (auto scatter = dyn_cast<ScatterOp>(op)) {
        assignScatter(scatter);
      } else if (auto control = dyn_cast<ControlOpInterface>(op)) {
        assignControl(control);
      } else if (auto call = dyn_cast<ForeignCallOp>(op)) {
        assignCall(call);
      } else if (isa<ToDeviceOp, StageOp, ToHostOp>(op)) {
        assignTransfer(&op);
      } else if (isa<linalg::GenericOp, ReduceOp, ScanOp, InsertSliceOp, ConcatOp>(op)) {
        inheritLayout(&op, unordered);
      }
    }
    assignResults(getOperation());
    eraseDeadOps(getOperation().front());
  }
};

} // namespace
} // namespace cg
