// The warp-wide instructions for half-precision matmuls. A *word* holds two adjacent half values.

#ifndef CG_LIB_CODEGEN_EMITTERS_TENSORCORES_H
#define CG_LIB_CODEGEN_EMITTERS_TENSORCORES_H

#include "KernelBuilder.h"

namespace cg {

/// The half values in a 16-byte vector; the side of the matrices that make up a fragment; and the
/// accumulators that each thread holds for one `mma`.
inline constexpr int64_t vectorDepth = 8, fragmentSide = 8, fragmentSums = 4;

/// Emits one `mma.sync.m16n8k16` into `sums`, on four words of `rows` and two of `columns`.
void multiplyFragments(mlir::ImplicitLocOpBuilder &b, mlir::Type element,
                       llvm::ArrayRef<mlir::Value> rows, llvm::ArrayRef<mlir::Value> columns,
                       llvm::MutableArrayRef<mlir::Value> sums);

/// Emits `ldmatrix.x4`, which gives a word of each of four 8 by 8 matrices in shared memory. Thread
/// `i` of the warp gives the address of row `i % 8` of matrix `i / 8`.
llvm::SmallVector<mlir::Value> loadMatrices(KernelBuilder &kernel, mlir::Value shared,
                                            mlir::AffineExpr address, bool transposes);

} // namespace cg

#endif
