// Builds matmuls in the forms that can fuse.

#ifndef CG_BUILDERS_MATMULS_H
#define CG_BUILDERS_MATMULS_H

#include "cg/Dialect/CG/CGOps.h"

namespace cg {

/// Multiplies two tensors, and sums over all dimensions after the first `rank`, as an elementwise
/// op and a reduction. Half types give f32.
mlir::Value createSumOfProducts(mlir::ImplicitLocOpBuilder &b, mlir::Value lhs, mlir::Value rhs,
                                int64_t rank);
/// `[B, M, K]` and `[B, K, N]`, both viewed as `[B, M, N, K]`.
std::pair<mlir::Value, mlir::Value> broadcastFactors(mlir::ImplicitLocOpBuilder &b, mlir::Value lhs,
                                                     mlir::Value rhs);
/// The unrounded result of `[B, M, K] x [B, K, N]`.
ContractOp createContract(mlir::ImplicitLocOpBuilder &b, mlir::Value lhs, mlir::Value rhs);
/// The result of `op`, given its unrounded `sums`: adds the bias, and rounds.
mlir::Value createMatmulEpilogue(mlir::ImplicitLocOpBuilder &b, MatmulOp op, mlir::Value sums);

} // namespace cg

#endif
