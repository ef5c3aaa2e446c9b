#include "cg/Analysis/Layout.h"
#include "cg/Support/IndexSpace.h"

#include <numeric>

using namespace mlir;

namespace cg {

Strides getStrides(Value tensor) {
  DenseI64ArrayAttr strides;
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
    strides =
        cast<DenseI64ArrayAttr>(routine.getLayoutsAttr()[cast<OpResult>(tensor).getResultNumber()]);
  } else if (auto relayout = dyn_cast<RelayoutOp>(op)) {
    strides = relayout.getStridesAttr();
  } else {
    strides = op->getAttrOfType<DenseI64ArrayAttr>(stridesAttrName);
  }
  return strides ? Strides(strides.asArrayRef()) : getRowMajorStrides(getShape(tensor));
}

Strides getArgumentStrides(func::FuncOp function, unsigned argument) {
  if (auto strides = function.getArgAttrOfType<DenseI64ArrayAttr>(argument, stridesAttrName))
    return Strides(strides.asArrayRef());
  return getRowMajorStrides(cast<ShapedType>(function.getArgumentTypes()[argument]).getShape());
}

int64_t getArgumentAlignment(func::FuncOp function, unsigned argument) {
  auto bytes = function.getArgAttrOfType<IntegerAttr>(argument, alignmentAttrName);
  return bytes ? bytes.getInt() : vectorBytes;
}

Strides getResultStrides(func::FuncOp function, unsigned result) {
  if (auto strides = function.getResultAttrOfType<DenseI64ArrayAttr>(result, stridesAttrName))
    return Strides(strides.asArrayRef());
  return getRowMajorStrides(cast<ShapedType>(function.getResultTypes()[result]).getShape());
}

Value getViewBase(Value tensor) {
  while (auto view = tensor.getDefiningOp<ViewOp>())
    tensor = view.getSource();
  return tensor;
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
  if (!llvm::all_of(address.terms, [](LinearForm::Term term) {
        return isa<AffineDimExpr>(term.atom) && term.coefficient > 0;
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
    return std::gcd(getAlignment(slice.getSource()), slice.getOffsetAttr().getInt());
  auto argument = dyn_cast<BlockArgument>(value);
  if (!argument)
    return poolAlignment;
  return getArgumentAlignment(cast<func::FuncOp>(argument.getOwner()->getParentOp()),
                              argument.getArgNumber());
}

int64_t getAlignment(const StridedView &view) {
  return std::gcd(getAlignment(view.base),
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

} // namespace cg
