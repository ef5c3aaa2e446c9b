#include "Verifiers.h"
#include "cg/Support/Limits.h"

using namespace mlir;
using namespace cg;

LogicalResult cg::verifyByteCopy(Operation *op, MemRefType source, MemRefType target) {
  if (getShape(source) != getShape(target) || source.getElementType() != target.getElementType() ||
      !isDense(getShape(source), getStrides(source)) ||
      !isSameLayout(getShape(source), getStrides(source), getStrides(target)))
    return op->emitOpError("needs dense buffers of one shape, element type and layout");
  return success();
}

LogicalResult cg::verifyWritable(Operation *op, Value buffer) {
  auto type = cast<MemRefType>(buffer.getType());
  if (overlapsAtHints(getShape(type), getStrides(type)))
    return op->emitOpError("writes a buffer whose elements overlap: ") << type;
  while (auto slice = buffer.getDefiningOp<SliceOp>())
    buffer = slice.getSource();
  if (!buffer.getDefiningOp<ConstantOp>())
    return success();
  InFlightDiagnostic error = op->emitOpError("writes a constant");
  error.attachNote(buffer.getLoc()) << "the constant is defined here";
  return error;
}

static constexpr CaptureObstacle allocation{"allocates memory",
                                            "allocate before the region, or slice a cg.pool"};

CaptureObstacle AllocOp::getObstacle() { return allocation; }
CaptureObstacle PoolOp::getObstacle() { return allocation; }

/// The next call reuses scratch memory, so only commands, transfers and calls may use it.
static LogicalResult verifyNoEscape(Value scratch) {
  for (SmallVector<Value> pending{scratch}; !pending.empty();) {
    Value buffer = pending.pop_back_val();
    for (Operation *user : buffer.getUsers()) {
      if (auto slice = dyn_cast<SliceOp>(user)) {
        pending.push_back(slice);
      } else if (!isa<CommandOpInterface, UploadOp, ReadBackOp, DirectCallOp>(user)) {
        InFlightDiagnostic error =
            emitError(buffer.getLoc(), "pool memory escapes, but the next call will reuse it");
        error.attachNote(user->getLoc())
            << "it escapes through '" << user->getName() << "' here; copy it to an output instead";
        return error;
      }
    }
  }
  return success();
}

LogicalResult AllocOp::verify() { return verifyNoEscape(getResult()); }

LogicalResult PoolOp::verify() {
  MemRefType type = getResult().getType();
  if (type.getRank() != 1 || !type.getElementType().isInteger(8) ||
      !isSameLayout(getShape(type), getStrides(type), Size(1)))
    return emitOpError("must be a plain one-dimensional buffer of i8");
  return verifyNoEscape(getResult());
}

LogicalResult SliceOp::verify() {
  MemRefType source = getSource().getType(), result = getResult().getType();
  if (isHostBuffer(source) != isHostBuffer(result))
    return emitOpError("must be in the memory space of its source");
  Size offset = getOffset(), available = getSpanBytes(source);
  // Symbolic bounds may rest on guards, so only a slice that never fits is refused.
  if (offset.max() < 0 || (available - getSpanBytes(result) - offset).max() < 0) {
    InFlightDiagnostic error = emitError("slice is out of bounds: it takes ")
                               << getSpanBytes(result) << " bytes at offset " << offset;
    error.attachNote(getSource().getLoc()) << "its source has " << available << " bytes";
    return error;
  }
  unsigned depth = 1;
  for (auto outer = getSource().getDefiningOp<SliceOp>(); outer;
       outer = outer.getSource().getDefiningOp<SliceOp>()) {
    offset += outer.getOffset();
    if (++depth > limits::slices)
      return emitError("slices nest deeper than ") << limits::slices;
  }
  if (!isKnownMultiple(offset, getElementBytes(result.getElementType())))
    return emitOpError("starts at byte ")
           << offset << ", which is not aligned for " << result.getElementType();
  return success();
}

OpFoldResult SliceOp::fold(FoldAdaptor /*adaptor*/) {
  if (getSource().getType() == getResult().getType())
    return getSource();
  auto outer = getSource().getDefiningOp<SliceOp>();
  if (!outer)
    return {};
  setOffset(getOffset() + outer.getOffset());
  getSourceMutable().assign(outer.getSource());
  return getResult();
}

LogicalResult ConstantOp::verify() {
  ShapedType data = getValue().getShapedType();
  MemRefType type = getResult().getType();
  if (!isa<DenseIntOrFPElementsAttr, DenseResourceElementsAttr>(getValue()) ||
      getShape(data) != getShape(type) || data.getElementType() != type.getElementType() ||
      !type.getLayout().isIdentity())
    return emitOpError("needs dense data, and a row-major buffer of its shape and element type");
  return success();
}
