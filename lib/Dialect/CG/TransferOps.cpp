#include "Verifiers.h"

using namespace mlir;
using namespace cg;

static constexpr CaptureObstacle pageableCopy{
    "copies pageable host memory",
    "move the transfer before the region, or make the value a constant"};
static constexpr CaptureObstacle readBack{
    "reads a device value back to the host",
    "move the read after the region, or keep the value on the device"};

CaptureObstacle ToDeviceOp::getObstacle() { return pageableCopy; }
CaptureObstacle UploadOp::getObstacle() { return pageableCopy; }
CaptureObstacle ToHostOp::getObstacle() { return readBack; }
CaptureObstacle ReadBackOp::getObstacle() { return readBack; }
CaptureObstacle SynchronizeOp::getObstacle() {
  return {"synchronizes with the host", "end the region first, or order the commands with tokens"};
}

OpFoldResult ToDeviceOp::fold(FoldAdaptor /*adaptor*/) {
  auto back = getSource().getDefiningOp<ToHostOp>();
  return back ? back.getSource() : Value();
}

OpFoldResult ToHostOp::fold(FoldAdaptor /*adaptor*/) {
  Operation *there = getSource().getDefiningOp();
  return isa_and_present<ToDeviceOp, ParameterOp, StageOp>(there) ? there->getOperand(0) : Value();
}

LogicalResult ParameterOp::verify() {
  return getNumElements(getSource()) == 1 ? success() : emitOpError("takes a single element");
}

LogicalResult UploadOp::verify() {
  return success(succeeded(verifyByteCopy(*this, getSource().getType(), getTarget().getType())) &&
                 succeeded(verifyWritable(*this, getTarget())));
}

LogicalResult ReadBackOp::verify() {
  return success(succeeded(verifyByteCopy(*this, getSource().getType(), getTarget().getType())) &&
                 succeeded(verifyWritable(*this, getTarget())));
}
