#include "cg/Analysis/Phases.h"
#include "cg/Analysis/Layout.h"
#include "cg/Analysis/NormalForm.h"

using namespace mlir;

namespace cg {

static auto getSignatureTypes(func::FuncOp function) {
  return llvm::concat<const Type>(function.getArgumentTypes(), function.getResultTypes());
}

static bool givesTensor(Operation &op) {
  return llvm::any_of(op.getResultTypes(), llvm::IsaPred<TensorType>);
}

bool isOnTensors(func::FuncOp function) {
  if (function.isExternal())
    return false;
  auto signature = getSignatureTypes(function);
  // Only a function without arguments and results has to be told by its ops.
  return signature.begin() == signature.end() ? llvm::any_of(function.getOps(), givesTensor)
                                              : !isa<MemRefType>(*signature.begin());
}

LogicalResult verifyInput(func::FuncOp function) {
  bool onTensors = isOnTensors(function);
  if (function.isExternal())
    return success();
  for (Type type : getSignatureTypes(function))
    if (isa<MemRefType>(type) == onTensors)
      return function.emitError("unsupported argument or result of type ")
             << type << ": a function takes only tensors, or only buffers";
  for (Operation &op : function.getOps())
    if (!onTensors && givesTensor(op))
      return op.emitError("this gives a tensor in a function on buffers: a function takes only "
                          "tensors, or only buffers");
  return success();
}

LogicalResult verifyTensors(func::FuncOp function) {
  LogicalResult result = success();
  for (Operation &op : function.front().without_terminator())
    if (failed(verifyNormalForm(&op)))
      result = failure();
  return result;
}

/// Constants and views become no command, and may stand anywhere.
static bool isFree(Operation &op) { return isConstantLike(&op) || isa<ViewOp>(op); }

/// Visits each transfer and direct call of `function`, and each op in its regions that does work.
static LogicalResult forEachWork(func::FuncOp function,
                                 function_ref<LogicalResult(Operation &)> visit) {
  for (Operation &step : function.front().without_terminator()) {
    if (auto region = dyn_cast<RegionOpInterface>(step)) {
      for (Operation &op : region.getBlock().without_terminator())
        if (!isFree(op) && failed(visit(op)))
          return failure();
    } else if (isa<ToDeviceOp, ToHostOp>(step) || isDirectCall(&step)) {
      if (failed(visit(step)))
        return failure();
    } else if (!isFree(step)) {
      return step.emitOpError("is outside every region; run --cg-form-captures");
    }
  }
  return success();
}

static LogicalResult verifyOperandsAreStrided(Operation &op) {
  for (Value tensor : op.getOperands())
    if (!getStridedView(tensor))
      return emitError(tensor.getLoc(), "view has no strides; run --cg-assign-layouts");
  return success();
}

LogicalResult rejectInBody(Operation &op) {
  return op.emitError("the body of a branch or a loop must be one graph on the device, and this "
                      "needs the host; move it out, or keep its values on the device");
}

static LogicalResult verifyStaysOnDevice(func::FuncOp body) {
  return forEachWork(body, [](Operation &op) {
    bool needsHost = isa<ToDeviceOp, ToHostOp, StageOp, ParameterOp, ForeignCallOp>(op) ||
                     isa<HostOp>(op.getParentOp());
    return needsHost ? rejectInBody(op) : success();
  });
}

LogicalResult verifyPlaced(func::FuncOp function, SymbolTable &symbols) {
  return forEachWork(function, [&](Operation &op) {
    if (auto control = dyn_cast<ControlOpInterface>(op))
      for (auto name : control.getBodies().getAsRange<FlatSymbolRefAttr>())
        if (auto body = symbols.lookup<func::FuncOp>(name.getAttr());
            isOnTensors(body) && failed(verifyStaysOnDevice(body)))
          return failure();
    // A generated kernel can read through any view.
    return isFusible(&op) ? success() : verifyOperandsAreStrided(op);
  });
}

static LogicalResult verifyResultsHaveOwnMemory(func::FuncOp function) {
  DenseSet<Value> occupants;
  for (auto [number, tensor] : llvm::enumerate(function.front().getTerminator()->getOperands())) {
    if (getNumElements(tensor) == 0)
      continue;
    std::optional<StridedView> view = getStridedView(tensor);
    if (!view || view->offset != 0 ||
        !isSameLayout(getShape(tensor), view->strides, getResultStrides(function, number)) ||
        !getFirstOccupant(view->base).getDefiningOp() ||
        isConstantLike(view->base.getDefiningOp()) ||
        !occupants.insert(getFirstOccupant(view->base)).second)
      return emitError(tensor.getLoc(), "result has no layout of its own; run --cg-assign-layouts");
  }
  return success();
}

LogicalResult verifyFused(func::FuncOp function) {
  if (failed(verifyResultsHaveOwnMemory(function)))
    return failure();
  DenseSet<Value> stored(llvm::from_range, function.getArguments());
  return forEachWork(function, [&](Operation &op) -> LogicalResult {
    if (op.getParentOp() != function &&
        !isa<FusionOp, RoutineOpInterface, ForeignCallOp, ControlOpInterface, StageOp, UpdateOp>(
            op))
      return op.emitOpError("is in no fusion; run --cg-fuse");
    auto fusion = dyn_cast<FusionOp>(op);
    if (fusion && !fusion.getOps<ScatterOp>().empty() && !fusion.getTied())
      return op.emitOpError("scatters into no operand; run --cg-update-in-place");
    if (failed(verifyOperandsAreStrided(op)))
      return failure();
    for (Value tensor : op.getOperands()) {
      Value base = getStridedView(tensor)->base;
      if (!base.getDefiningOp<arith::ConstantOp>() && getNumElements(base) != 0 &&
          !stored.contains(lookInside(base)))
        return emitError(tensor.getLoc(), "tensor is never stored; run --cg-fuse");
    }
    stored.insert_range(op.getResults());
    return success();
  });
}

LogicalResult verifyScheduled(func::FuncOp function) {
  WalkResult walk = function.walk([](Operation *op) -> WalkResult {
    if (auto command = dyn_cast<CommandOpInterface>(op); command && command.getStream())
      return op->emitOpError("is on a stream; run --cg-streams-to-dependencies first");
    if (isa<AllocOp>(op) && getNumElements(op->getResult(0)) != 0)
      return op->emitOpError("is in no pool; run --cg-plan-pools");
    return success();
  });
  return failure(walk.wasInterrupted());
}

LogicalResult verifyKernels(func::FuncOp function, SymbolTable &symbols) {
  WalkResult walk = function.walk([&](LaunchOp launch) -> WalkResult {
    if (!symbols.lookup<BinaryOp>(launch.getKernel().getRootReference()))
      return launch.emitOpError(
          "names no compiled kernel; run --cg-emit-kernels and --cg-compile-kernels");
    return success();
  });
  return failure(walk.wasInterrupted());
}

} // namespace cg
