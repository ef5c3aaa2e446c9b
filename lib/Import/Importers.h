// The parts of --cg-import-linalg. Each builds the normal form of one op, and leaves the op itself.

#ifndef CG_LIB_IMPORT_IMPORTERS_H
#define CG_LIB_IMPORT_IMPORTERS_H

#include "cg/Analysis/NormalForm.h"
#include "cg/Dialect/TMTensor/TMTensorOps.h"
#include "mlir/IR/IRMapping.h"

namespace cg {

/// A value for each result, or null for one that has no users.
using Replacements = mlir::FailureOr<llvm::SmallVector<mlir::Value>>;

Replacements importStructuredOp(mlir::OpBuilder &builder, mlir::linalg::LinalgOp op);
Replacements importAttention(mlir::OpBuilder &builder, tm_tensor::AttentionOp op);
Replacements importScan(mlir::OpBuilder &builder, tm_tensor::ScanOp op);

/// If `term`, summed over the loops not in `kept`, is a matrix product or a convolution of two of
/// the inputs of `op`, builds that routine. The result has a dimension for each kept loop.
mlir::Value importContraction(mlir::OpBuilder &builder, mlir::linalg::LinalgOp op, mlir::Value term,
                              llvm::ArrayRef<int64_t> kept);

/// Clones the computation of `scalar`, as far back as `mapping` reaches. Scalars computed outside
/// any generic are so brought into the bodies that use them.
mlir::Value cloneScalar(mlir::OpBuilder &builder, mlir::Value scalar, mlir::IRMapping &mapping);

/// A tensor filled with a scalar that is computed outside any generic.
mlir::Value createFilled(mlir::OpBuilder &builder, mlir::Location loc, mlir::RankedTensorType type,
                         mlir::Value scalar);

} // namespace cg

#endif
