// The values that a tensor op reads, including those that its body captures.

#ifndef CG_ANALYSIS_INPUTS_H
#define CG_ANALYSIS_INPUTS_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace cg {

/// The operands of `op`, and what its regions use from outside.
llvm::SetVector<mlir::Value> getUsedValues(mlir::Operation *op);
/// The tensors that the body of a generic or a `cg.serial` reads at indices of its own choosing.
llvm::SmallVector<mlir::Value> getGathered(mlir::Operation *op);
/// The tensors whose elements `op` reads, gathered ones included.
llvm::SmallVector<mlir::Value> getTensorInputs(mlir::Operation *op);

/// Whether `result` must be computed. An op without users may still assert, so its first result
/// counts as needed.
inline bool isNeeded(mlir::OpResult result) {
  return !result.use_empty() || (result.getOwner()->use_empty() && result.getResultNumber() == 0);
}

} // namespace cg

#endif
