#include "Layouts.h"
#include "cg/Analysis/Constants.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/AsmState.h"

using namespace mlir;

namespace cg {
namespace {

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
Value relayoutConstant(OpBuilder &builder, Value tensor, ArrayRef<Size> strides) {
  std::optional<StridedView> view = getStoredView(tensor);
  std::optional<ConstantData> data = view ? ConstantData::get(view->base) : std::nullopt;
  if (!data || !areConstant(getShape(tensor)) || !areConstant(view->strides) ||
      !view->offset.isConstant() ||
      getNumElements(tensor).hint() > getNumElements(view->base).hint())
    return {};
  SmallVector<int64_t> order = getDimensionOrder(strides);
  RankedTensorType type = getTensorType(applyPermutation(getShape(tensor), order), tensor);
  int64_t bytes = getElementBytes(type.getElementType());
  AsmResourceBlob blob = HeapAsmResourceBlob::allocate(type.getNumElements() * bytes, bytes);
  gather(data->getBytes().data() + view->offset.hint() * bytes, blob.getMutableData().data(),
         type.getShape(), applyPermutation(getHints(view->strides), order), bytes);
  Value constant = arith::ConstantOp::create(
      builder, tensor.getLoc(),
      DenseResourceElementsAttr::get(type, "rearranged", std::move(blob)));
  return createView(builder, tensor.getLoc(), constant, getShape(tensor),
                    AffineMap::getPermutationMap(order, builder.getContext()).getResults());
}

/// Equal views may be separate ops.
Value findFirstEqualView(Value tensor) {
  auto first = tensor.getDefiningOp<ViewOp>();
  if (!first)
    return tensor;
  for (Operation *other : first.getSource().getUsers())
    if (isa<ViewOp>(other) && other->isBeforeInBlock(first) &&
        OperationEquivalence::isEquivalentTo(other, first, OperationEquivalence::IgnoreLocations))
      first = cast<ViewOp>(other);
  return first;
}

} // namespace

std::optional<StridedView> getStoredView(Value tensor) {
  Value base = getViewBase(tensor);
  if (getSplatValue(base) || base.getDefiningOp<ParameterOp>())
    return std::nullopt;
  return getStridedView(tensor);
}

void require(OpOperand &operand, ViewPredicate isUsable, ArrayRef<Size> strides) {
  if (std::optional<StridedView> view = getStoredView(operand.get());
      view && isUsable(getShape(operand.get()), *view))
    return;
  Operation *user = operand.getOwner();
  Value tensor = findFirstEqualView(operand.get());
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

} // namespace cg
