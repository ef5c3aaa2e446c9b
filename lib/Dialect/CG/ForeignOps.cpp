#include "Verifiers.h"

using namespace mlir;
using namespace cg;

/// `position` counts the inputs and then the results. The order value has none.
static Strides getLayout(ForeignCallOp op, Value tensor, size_t position) {
  if (!op.getLayouts() || getShape(tensor).empty())
    return getRowMajorStrides(getShape(tensor));
  return Strides(getSizes(op.getLayoutsAttr()[position]));
}

Strides ForeignCallOp::getStrides(OpOperand &operand) {
  return getLayout(*this, operand.get(), operand.getOperandNumber());
}

Strides ForeignCallOp::getStrides(OpResult result) {
  return getLayout(*this, result, getInputs().size() + result.getResultNumber());
}

bool ForeignCallOp::isOnHost(OpOperand &operand) {
  return operand.getOperandNumber() < getInputs().size() &&
         llvm::is_contained(getHost(), operand.getOperandNumber());
}

bool ForeignCallOp::isOnHost(OpResult result) {
  return llvm::is_contained(getHost(), std::ssize(getInputs()) + result.getResultNumber());
}

OpOperand *ForeignCallOp::getUpdated(OpResult result) {
  unsigned number = result.getResultNumber();
  return number < getUpdates().size() && getUpdates()[number] >= 0
             ? &(*this)->getOpOperand(getUpdates()[number])
             : nullptr;
}

static bool areBelow(ArrayRef<int64_t> positions, size_t count) {
  return llvm::all_of(positions,
                      [&](int64_t position) { return static_cast<size_t>(position) < count; });
}

LogicalResult ForeignCallOp::verify() {
  SmallVector<Value> tensors(getInputs());
  llvm::append_range(tensors, getOutputs());
  auto fits = [](Value tensor, Attribute layout) {
    ArrayRef<Size> strides = getSizes(layout);
    return strides.size() == getShape(tensor).size() && isDense(getShape(tensor), strides);
  };
  if (getLayouts() && !llvm::equal(tensors, getLayoutsAttr(), fits))
    return emitOpError("needs dense strides for each input and each result");
  if (llvm::any_of(tensors, [](Value tensor) { return getNumElements(tensor) == 0; }))
    return emitOpError("takes and gives only tensors that have elements");
  if (!areBelow(getHost(), tensors.size()))
    return emitOpError("has a position in `host` that is no input or result");
  if (getCapturable() && !getHost().empty())
    return emitOpError("is capturable, so it cannot use host memory");
  if (!getCapturable() && isa<RegionOpInterface>((*this)->getParentOp()))
    return emitOpError("is not capturable, so it must stand between regions");
  if (!getUpdates().empty() && getUpdates().size() != getOutputs().size())
    return emitOpError("needs an entry in `updates` for each result");
  for (auto [result, input] : llvm::zip(getResults(), getUpdates())) {
    if (input == -1)
      continue;
    OpOperand *old = areBelow(input, getInputs().size()) ? getUpdated(result) : nullptr;
    if (!old || llvm::count(getUpdates(), input) > 1 || old->get().getType() != result.getType() ||
        getStrides(*old) != getStrides(result) || isOnHost(*old) != isOnHost(result))
      return emitOpError("may update an input once, with a result of its type, layout and side");
  }
  if (!areBelow(getInPlace(), getOutputs().size()) ||
      !llvm::all_of(getInPlace(),
                    [&](int64_t number) { return getUpdated((*this)->getOpResult(number)); }))
    return emitOpError("has a result in place that updates no input");
  return success();
}

template <typename Op>
static SmallVector<BufferUse> getUses(Op op) {
  SmallVector<BufferUse> uses;
  for (auto [operand, access] : llvm::zip(op.getBuffersMutable(), op.getAccesses()))
    uses.push_back({&operand, static_cast<Access>(access)});
  return uses;
}

template <typename Op>
static LogicalResult verifyCallOnBuffers(Op op) {
  auto isMark = [](int32_t value) {
    return symbolizeAccess(value).value_or(Access::Value) != Access::Value;
  };
  if (op.getAccesses().size() != op.getBuffers().size() || !llvm::all_of(op.getAccesses(), isMark))
    return op.emitOpError("needs each buffer marked read, write or read_write");
  if (op.getPasses() && !areBelow(*op.getPasses(), op.getBuffers().size()))
    return op.emitOpError("passes a buffer that it does not have");
  return success(llvm::all_of(getUses(op), [&](BufferUse use) {
    return !use.writes() || succeeded(verifyWritable(op, use.getBuffer()));
  }));
}

SmallVector<BufferUse> RecordedCallOp::getBufferUses() { return getUses(*this); }
SmallVector<BufferUse> DirectCallOp::getBufferUses() { return getUses(*this); }

LogicalResult RecordedCallOp::verify() {
  if (isa<HostOp>((*this)->getParentOp()))
    return emitOpError("cannot be in a host region; use cg.direct_call");
  return verifyCallOnBuffers(*this);
}

LogicalResult DirectCallOp::verify() { return verifyCallOnBuffers(*this); }

CaptureObstacle DirectCallOp::getObstacle() {
  return {"calls the host", "end the region first, or use cg.recorded_call"};
}
