// Reads and builds the types and attributes that hold sizes. With constant sizes they are MLIR's
// own.

#ifndef CG_DIALECT_CG_SHAPES_H
#define CG_DIALECT_CG_SHAPES_H

#include "cg/Support/Strides.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OpImplementation.h"

namespace cg {

/// The sizes of a tensor or a buffer. MLIR's own `getShape` gives `?` for a symbolic one.
llvm::ArrayRef<Size> getShape(mlir::Type shaped);
inline llvm::ArrayRef<Size> getShape(mlir::Value shaped) { return getShape(shaped.getType()); }
inline Size getNumElements(mlir::Value shaped) { return getNumElements(getShape(shaped)); }

/// Whether `type` is a ranked tensor with an expression for each `?`.
bool isSizedTensor(mlir::Type type);
mlir::RankedTensorType getTensorType(llvm::ArrayRef<Size> shape, mlir::Type element);
inline mlir::RankedTensorType getTensorType(mlir::Value tensor) {
  return mlir::cast<mlir::RankedTensorType>(tensor.getType());
}
/// The type with the elements of `like`, and another shape.
mlir::RankedTensorType getTensorType(llvm::ArrayRef<Size> shape, mlir::Value like);

bool isBufferType(mlir::Type type);
bool isHostBuffer(mlir::Type type);
mlir::MemRefType getBufferType(mlir::ShapedType shape, llvm::ArrayRef<Size> strides, bool onHost);
mlir::MemRefType getByteBufferType(mlir::MLIRContext *context, Size bytes, bool onHost = false);
Strides getStrides(mlir::MemRefType type);
/// The bytes from a buffer's first element to the end of its last.
Size getSpanBytes(mlir::MemRefType type);
/// The length of the one-dimensional memref by which a kernel takes a buffer: its longest span.
int64_t getFlatLength(mlir::MemRefType type);

/// One size is an i64, or a `#cg.size`.
bool isSizeAttr(mlir::Attribute attribute);
Size getSize(mlir::Attribute attribute);
mlir::Attribute getSizeAttr(mlir::MLIRContext *context, Size size);
/// A list of sizes is an `array<i64>`, or an array of sizes.
bool isSizesAttr(mlir::Attribute attribute);
llvm::ArrayRef<Size> getSizes(mlir::Attribute attribute);
mlir::Attribute getSizesAttr(mlir::MLIRContext *context, llvm::ArrayRef<Size> sizes);

/// The syntax `[2, #s0 + 1]` and `#s0 + 1`, in ops.
mlir::ParseResult parseSizes(mlir::AsmParser &parser, mlir::Attribute &sizes);
void printSizes(mlir::AsmPrinter &printer, mlir::Operation *op, mlir::Attribute sizes);
mlir::ParseResult parseSize(mlir::AsmParser &parser, mlir::Attribute &size);
void printSize(mlir::AsmPrinter &printer, mlir::Operation *op, mlir::Attribute size);

} // namespace cg

#endif
