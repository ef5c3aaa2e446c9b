// The normal form: the few tensor ops that remain after import, and their classes.
//
// A generic reads each input at its own loop index, so all reindexing is in views. Its loops are
// the dimensions of its result, followed, if it is sequential, by those it reduces in order. Its
// body holds scalar ops, `scf.if` and `scf.while` among them.

#ifndef CG_ANALYSIS_NORMALFORM_H
#define CG_ANALYSIS_NORMALFORM_H

#include "cg/Dialect/CG/CGOps.h"
#include "cg/Support/IndexSpace.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace cg {

/// Constants, splats and `tensor.empty`: ops that belong to no region, and that cost nothing to
/// repeat.
bool isConstantLike(mlir::Operation *op);
/// Whether `op` is a view that keeps every element at its row-major position.
bool isReshape(mlir::Operation *op);
/// The sizes of the loops of a generic in the normal form.
llvm::ArrayRef<Size> getLoopShape(mlir::linalg::GenericOp op);

/// The `cg.scores` that `tensor` is computed from element by element.
llvm::SetVector<ScoresOp> findScores(mlir::Value tensor);

/// Whether a generated kernel can compute `op`.
bool isFusible(mlir::Operation *op);
/// Whether `op` is a foreign call that runs between regions.
inline bool isDirectCall(mlir::Operation *op) {
  auto call = mlir::dyn_cast<ForeignCallOp>(op);
  return call && !call.getCapturable();
}
/// Whether the body of a generic may hold `op`.
bool isNormalScalarOp(mlir::Operation &op);
/// Reports `op`, or each op in its body, if it is not part of the normal form.
mlir::LogicalResult verifyNormalForm(mlir::Operation *op);
/// Whether `op` does arithmetic on half values, which kernels carry in f32 and do not round.
bool computesInHalf(mlir::Operation *op);
/// Whether the result of a fusible `op` is computed once and stored, however it is used.
bool isAlwaysStored(mlir::Operation *op);

} // namespace cg

#endif
