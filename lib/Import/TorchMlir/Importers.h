// The parts of --cg-import-linalg. Each builds the normal form of one op, and leaves the op itself.

#ifndef CG_LIB_IMPORT_TORCHMLIR_IMPORTERS_H
#define CG_LIB_IMPORT_TORCHMLIR_IMPORTERS_H

#include "cg/Analysis/NormalForm.h"
#include "cg/Dialect/TMTensor/TMTensorOps.h"
#include "mlir/IR/IRMapping.h"

namespace cg {

/// A value for each result, or null for one that has no users.
using Replacements = mlir::FailureOr<llvm::SmallVector<mlir::Value>>;

Replacements importStructuredOp(mlir::OpBuilder &builder, mlir::linalg::LinalgOp op);
Replacements importAttention(mlir::OpBuilder &builder, tm_tensor::AttentionOp op);
Replacements importScan(mlir::OpBuilder &builder, tm_tensor::ScanOp op);
Replacements importScatter(mlir::OpBuilder &builder, tm_tensor::ScatterOp op);
Replacements importSort(mlir::OpBuilder &builder, tm_tensor::SortOp op);
Replacements importTopk(mlir::OpBuilder &builder, tm_tensor::TopkOp op);
/// Gives nothing for an op of the tensor dialect that stays as it is.
std::optional<Replacements> importTensorOp(mlir::OpBuilder &builder, mlir::Operation *op);

/// The size of each loop, from the first dimension of an operand that the loop alone indexes.
Shape getLoopSizes(mlir::linalg::LinalgOp op);
/// The value of a constant index, or of one that --cg-specialize-shapes has found to be a size.
std::optional<Size> getKnownSize(mlir::OpFoldResult index);
void decomposeSoftmaxes(mlir::func::FuncOp function);

/// `accumulator = kind(accumulator, term)`.
struct Combiner {
  mlir::arith::AtomicRMWKind kind;
  mlir::Value term;
};

/// Matches `next` as a combination of `accumulator` with something that is not `carried`.
std::optional<Combiner> matchCombiner(mlir::Value next, mlir::Value accumulator,
                                      const llvm::DenseSet<mlir::Value> &carried);

/// `accumulators`, and the scalars in their block that depend on them.
llvm::DenseSet<mlir::Value> findCarried(mlir::ValueRange accumulators);

/// If `term`, summed over the loops not in `kept`, is a matmul or a convolution of two of the
/// inputs of `op`, builds that op. The result has a dimension for each kept loop.
mlir::Value importContraction(mlir::OpBuilder &builder, mlir::linalg::LinalgOp op, mlir::Value term,
                              llvm::ArrayRef<int64_t> kept);

/// Clones the computation of `scalar`, as far back as `mapping` reaches. Scalars computed outside
/// any generic are so brought into the bodies that use them.
mlir::Value cloneScalar(mlir::OpBuilder &builder, mlir::Value scalar, mlir::IRMapping &mapping);

/// Clones an op, after the scalars that it uses.
void cloneScalarOp(mlir::OpBuilder &builder, mlir::Operation *op, mlir::IRMapping &mapping);

/// A tensor filled with a scalar that is computed outside any generic.
mlir::Value createFilled(mlir::OpBuilder &builder, mlir::Location loc, mlir::RankedTensorType type,
                         mlir::Value scalar);

} // namespace cg

#endif
