// Builds a matmul as an elementwise multiplication and a reduction, which can fuse.

#ifndef CG_BUILDERS_MATMULS_H
#define CG_BUILDERS_MATMULS_H

#include "cg/Dialect/CG/CGOps.h"

namespace cg {

/// Multiplies two tensors, and sums over all dimensions after the first `rank`. Half types give
/// f32.
mlir::Value createContraction(mlir::ImplicitLocOpBuilder &b, mlir::Value lhs, mlir::Value rhs,
                              int64_t rank);
/// The unrounded result of `[B, M, K] x [B, K, N]`.
mlir::Value createMatmulReduction(mlir::ImplicitLocOpBuilder &b, mlir::Value lhs, mlir::Value rhs);
/// The result of `op`, given its unrounded `sums`: adds the bias, and rounds.
mlir::Value createMatmulEpilogue(mlir::ImplicitLocOpBuilder &b, MatmulOp op, mlir::Value sums);

} // namespace cg

#endif
