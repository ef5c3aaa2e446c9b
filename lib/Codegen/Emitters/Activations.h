// Shorter forms of the functions in GELU, SiLU and the sigmoid, for results that are rounded to a
// half type. Their errors are a few roundings of an f32 near 1, which that rounding hides.

#ifndef CG_LIB_CODEGEN_EMITTERS_ACTIVATIONS_H
#define CG_LIB_CODEGEN_EMITTERS_ACTIVATIONS_H

#include "mlir/IR/Builders.h"

namespace cg {

/// Null unless `op` is the function of `1 + erf(x)`, `1 + tanh(x)` or `y / (1 + exp(x))`, or that
/// division, and only a half value is made of it.
mlir::Value emitActivation(mlir::ImplicitLocOpBuilder &b, mlir::Operation *op,
                           mlir::ValueRange operands);

/// 2 to the power of an f32, in one instruction. Results below 2^-126 become 0.
mlir::Value emitFastExp2(mlir::ImplicitLocOpBuilder &b, mlir::Value exponent);

} // namespace cg

#endif
