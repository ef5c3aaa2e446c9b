#include "cg/Analysis/Layout.h"
#include "cg/Support/IndexSpace.h"

using namespace mlir;

namespace cg {

Strides getStrides(Value tensor) {
  Attribute strides;
  if (auto argument = dyn_cast<BlockArgument>(tensor)) {
    Operation *owner = argument.getOwner()->getParentOp();
    unsigned number = argument.getArgNumber();
    if (isa<FusionOp>(owner))
      return getStrides(owner->getOperand(number));
    if (auto kernel = dyn_cast<KernelOp>(owner))
      return getStrides(kernel.getBufferType(number));
    return getArgumentStrides(cast<func::FuncOp>(owner), number);
  }
  if (Operation *op = tensor.getDefiningOp(); isa<FusionOp, RegionOpInterface>(op)) {
    unsigned number = cast<OpResult>(tensor).getResultNumber();
    return getStrides(op->getRegion(0).front().getTerminator()->getOperand(number));
  } else if (auto call = dyn_cast<ForeignCallOp>(op)) {
    return call.getStrides(cast<OpResult>(tensor));
  } else if (auto routine = dyn_cast<AnyRoutineOp>(op); routine && routine.getLayouts()) {
    strides = routine.getLayoutsAttr()[cast<OpResult>(tensor).getResultNumber()];
  } else if (auto relayout = dyn_cast<RelayoutOp>(op)) {
    strides = relayout.getStridesAttr();
  } else if (getShape(tensor) == getShape(op->getResult(0))) {
    strides = op->getAttr(stridesAttrName);
  }
  return strides ? Strides(getSizes(strides)) : getRowMajorStrides(getShape(tensor));
}

Strides getArgumentStrides(func::FuncOp function, unsigned argument) {
  if (Attribute strides = function.getArgAttr(argument, stridesAttrName))
    return Strides(getSizes(strides));
  return getRowMajorStrides(getShape(function.getArgumentTypes()[argument]));
}

int64_t getArgumentAlignment(func::FuncOp function, unsigned argument) {
  auto bytes = function.getArgAttrOfType<IntegerAttr>(argument, alignmentAttrName);
  return bytes ? bytes.getInt() : vectorBytes;
}

Strides getResultStrides(func::FuncOp function, unsigned result) {
  if (Attribute strides = function.getResultAttr(result, stridesAttrName))
    return Strides(getSizes(strides));
  return getRowMajorStrides(getShape(function.getResultTypes()[result]));
}

Strides getChannelsLastStrides(ArrayRef<Size> shape) {
  auto order = llvm::to_vector(llvm::seq<int64_t>(shape.size()));
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return getDenseStrides(shape, order);
}

Value getViewBase(Value tensor) {
  while (auto view = tensor.getDefiningOp<ViewOp>())
    tensor = view.getSource();
  return tensor;
}

bool isReturned(Value tensor) {
  return llvm::any_of(tensor.getUsers(), [](Operation *user) {
    return isa<func::ReturnOp>(user) || (isa<ViewOp>(user) && isReturned(user->getResult(0)));
  });
}

Value lookInside(Value tensor) {
  auto region = tensor.getDefiningOp<RegionOpInterface>();
  return region ? region.getBlock().getTerminator()->getOperand(
                      cast<OpResult>(tensor).getResultNumber())
                : tensor;
}

std::optional<StridedView> getStridedView(Value tensor) {
  IndexSpace space(tensor.getContext());
  Index variables = space.addVariables(getShape(tensor)), index = variables;
  while (auto view = tensor.getDefiningOp<ViewOp>()) {
    index = space.apply(view.getMap(), index);
    tensor = view.getSource();
  }
  LinearForm address = space.getLinearForm(space.linearize(index, getStrides(tensor)));
  // A size such as `m - n` may be positive only by a guard, so the hints tell the direction.
  if (!llvm::all_of(address.terms, [](LinearForm::Term term) {
        return isa<AffineDimExpr>(term.atom) &&
               (term.coefficient.hint() > 0 || isKnownNonNegative(term.coefficient));
      }))
    return std::nullopt;
  return StridedView{tensor, address.constant, llvm::map_to_vector(variables, [&](AffineExpr v) {
                       return address.getCoefficient(v);
                     })};
}

Strides getApparentStrides(Value tensor) {
  std::optional<StridedView> view = getStridedView(tensor);
  return view ? view->strides : getRowMajorStrides(getShape(tensor));
}

int64_t getAlignment(Value value) {
  if (auto slice = value.getDefiningOp<SliceOp>())
    return getCommonDivisor(getAlignment(slice.getSource()), slice.getOffset());
  auto argument = dyn_cast<BlockArgument>(value);
  if (!argument)
    return poolAlignment;
  return getArgumentAlignment(cast<func::FuncOp>(argument.getOwner()->getParentOp()),
                              argument.getArgNumber());
}

int64_t getAlignment(const StridedView &view) {
  return getCommonDivisor(getAlignment(view.base),
                          view.offset * getElementBytes(getTensorType(view.base).getElementType()));
}

Value getOverwritten(OpResult result) {
  if (auto fusion = dyn_cast<FusionOp>(result.getOwner()))
    return fusion.getTiedOperand(result.getResultNumber());
  if (auto call = dyn_cast<ForeignCallOp>(result.getOwner()))
    return llvm::is_contained(call.getInPlace(), result.getResultNumber())
               ? call.getUpdated(result)->get()
               : Value();
  auto loop = dyn_cast<WhileOp>(result.getOwner());
  Value first = loop ? loop.getOperand(result.getResultNumber()) : Value();
  return first && first.getDefiningOp<FusionOp>() && first.hasOneUse() ? first : Value();
}

Value getFirstOccupant(Value tensor) {
  while (auto result = dyn_cast<OpResult>(lookInside(tensor))) {
    tensor = getOverwritten(result);
    if (!tensor)
      return result;
  }
  return lookInside(tensor);
}

bool isScratch(BlockArgument argument) {
  auto function = cast<func::FuncOp>(argument.getOwner()->getParentOp());
  auto has = [&](StringRef name) { return function.getArgAttr(argument.getArgNumber(), name); };
  if (!has(scratchAttrName) || has(hostAttrName) || has(stateAttrName) ||
      isHostBuffer(argument.getType()) || getAlignment(argument) < vectorBytes)
    return false;
  auto buffer = dyn_cast<MemRefType>(argument.getType());
  return isDense(getShape(argument), buffer ? Strides(getStrides(buffer)) : getStrides(argument));
}

} // namespace cg
