// Products as sums of elementwise terms, which generated kernels compute.

#ifndef CG_LIB_IMPORT_PRODUCTS_H
#define CG_LIB_IMPORT_PRODUCTS_H

#include "cg/Analysis/NormalForm.h"

namespace cg {

/// Sums the products of two tensors over all dimensions after the first `rank`. Half types give f32.
mlir::Value sumProducts(mlir::ImplicitLocOpBuilder &b, mlir::Value lhs, mlir::Value rhs,
                        int64_t rank);
/// The sums of `[B, M, K] x [B, K, N]`.
mlir::Value sumMatrixProducts(mlir::ImplicitLocOpBuilder &b, mlir::Value lhs, mlir::Value rhs);
/// The result of `op`, from its sums: adds the bias, and rounds.
mlir::Value finishProduct(mlir::ImplicitLocOpBuilder &b, MatmulOp op, mlir::Value sums);

} // namespace cg

#endif
