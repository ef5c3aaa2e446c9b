// Builds tensor ops in the normal form.

#ifndef CG_BUILDERS_TENSORS_H
#define CG_BUILDERS_TENSORS_H

#include "cg/Builders/Scalar.h"
#include "cg/Dialect/CG/CGOps.h"
#include "cg/Support/IndexSpace.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace cg {

using ScalarBuilder = llvm::function_ref<mlir::Value(mlir::OpBuilder &, mlir::ValueRange)>;

/// A tensor whose elements nothing reads, for the `outs` of a generic.
mlir::Value createEmpty(mlir::OpBuilder &builder, mlir::Location loc, mlir::RankedTensorType type);
/// Builds a generic over `inputs`, which all have the shape of `type`.
mlir::Value createElementwise(mlir::OpBuilder &builder, mlir::Location loc,
                              mlir::RankedTensorType type, mlir::ValueRange inputs,
                              ScalarBuilder body);
/// The same on `Scalar`s, whose integers start out signed. The body decides the element type.
mlir::Value
createMap(mlir::ImplicitLocOpBuilder &b, llvm::ArrayRef<Size> shape, mlir::ValueRange inputs,
          llvm::function_ref<Scalar(mlir::ImplicitLocOpBuilder &, llvm::ArrayRef<Scalar>)> body);
/// In such a body, reads `tensor` at an index that is checked.
Scalar createRead(mlir::Value tensor, llvm::ArrayRef<Scalar> index);
/// Extends or truncates a floating-point tensor.
mlir::Value createFloatCast(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value tensor,
                            mlir::Type element);
mlir::Value createSplat(mlir::OpBuilder &builder, mlir::Location loc, mlir::RankedTensorType type,
                        mlir::Attribute value);
mlir::Value createZeros(mlir::OpBuilder &builder, mlir::Location loc, mlir::RankedTensorType type);
mlir::Value createReduce(mlir::OpBuilder &builder, mlir::Location loc,
                         mlir::arith::AtomicRMWKind kind, mlir::Value source,
                         llvm::ArrayRef<int64_t> dimensions);
/// Repeats `source` along new `dimensions`, to reach `shape`.
mlir::Value createBroadcast(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value source,
                            llvm::ArrayRef<Size> shape, llvm::ArrayRef<int64_t> dimensions);
mlir::Value createPad(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value source,
                      llvm::ArrayRef<Size> low, llvm::ArrayRef<Size> high, mlir::Attribute value);
/// Puts `source` into `background`, which is larger by these amounts. Negative ones crop.
mlir::Value createPadOrCrop(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value source,
                            mlir::Value background, llvm::ArrayRef<Size> low,
                            llvm::ArrayRef<Size> high);
/// At least one input must have elements.
mlir::Value createConcat(mlir::OpBuilder &builder, mlir::Location loc, uint64_t dimension,
                         mlir::ValueRange inputs);
/// The inclusive scan of a tensor that has elements.
mlir::Value createScan(mlir::OpBuilder &builder, mlir::Location loc,
                       mlir::arith::AtomicRMWKind kind, mlir::Value source, int64_t dimension);

/// Records the strides in which the result of `op` is stored. Row-major ones need no attribute.
void setStrides(mlir::Operation *op, llvm::ArrayRef<Size> strides);

} // namespace cg

#endif
