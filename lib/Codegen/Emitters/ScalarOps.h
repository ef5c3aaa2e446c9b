// The arithmetic of kernels, on scalars and vectors alike.
//
// Half values are computed in f32. They are rounded where the program casts or stores them, and
// before discontinuous ops such as comparisons, whose result the extra bits could change.

#ifndef CG_LIB_CODEGEN_EMITTERS_SCALAROPS_H
#define CG_LIB_CODEGEN_EMITTERS_SCALAROPS_H

#include "mlir/IR/Builders.h"

namespace cg {

/// The type in which kernels compute on an element: f32 for half types, and i64 for `index`.
mlir::Type getComputeType(mlir::Type element);

/// Convert between an element's compute type and its type in memory, where a boolean is a byte.
mlir::Value fromStorage(mlir::ImplicitLocOpBuilder &b, mlir::Value stored, mlir::Type element);
mlir::Value toStorage(mlir::ImplicitLocOpBuilder &b, mlir::Value carried, mlir::Type element);
/// Rounds a value as storing it and loading it again would.
mlir::Value roundAsStored(mlir::ImplicitLocOpBuilder &b, mlir::Value carried, mlir::Type element);
mlir::Value emitConstant(mlir::ImplicitLocOpBuilder &b, mlir::TypedAttr value);

/// Emits a check that fails the call with `message` unless `condition` holds in every lane, and
/// returns whether it held. The thread continues either way, so the code after it must be safe.
mlir::Value emitCheck(mlir::ImplicitLocOpBuilder &b, mlir::Value condition,
                      const llvm::Twine &message);

/// Emits an `arith` or `math` op of a generic's body. The operands are all scalars or all vectors.
mlir::Value emitScalarOp(mlir::ImplicitLocOpBuilder &b, mlir::Operation *op,
                         llvm::SmallVector<mlir::Value> operands);

} // namespace cg

#endif
