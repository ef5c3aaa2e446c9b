// The arithmetic of kernels, on scalars and vectors alike.
//
// Half values are carried in f32. They are rounded where the program casts or stores them, and
// before ops that a last-place error would change outright, such as comparisons.

#ifndef CG_LIB_CODEGEN_EMITTERS_SCALAROPS_H
#define CG_LIB_CODEGEN_EMITTERS_SCALAROPS_H

#include "mlir/IR/Builders.h"

namespace cg {

/// The type in which kernels carry an element.
mlir::Type getComputeType(mlir::Type element);

mlir::Value fromStorage(mlir::ImplicitLocOpBuilder &b, mlir::Value stored, mlir::Type element);
mlir::Value toStorage(mlir::ImplicitLocOpBuilder &b, mlir::Value carried, mlir::Type element);
/// The value as a load would give it after a store.
mlir::Value roundAsStored(mlir::ImplicitLocOpBuilder &b, mlir::Value carried, mlir::Type element);
mlir::Value emitConstant(mlir::ImplicitLocOpBuilder &b, mlir::TypedAttr value);

/// Fails the call with `message` unless `condition` holds in every lane, and gives whether it does.
/// The thread goes on either way, so what follows must be safe.
mlir::Value emitCheck(mlir::ImplicitLocOpBuilder &b, mlir::Value condition,
                      const llvm::Twine &message);

/// Emits an `arith` or `math` op of a generic's body. The operands are all scalars or all vectors.
mlir::Value emitScalarOp(mlir::ImplicitLocOpBuilder &b, mlir::Operation *op,
                         llvm::SmallVector<mlir::Value> operands);

} // namespace cg

#endif
