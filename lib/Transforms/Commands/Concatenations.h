// Finds the kernels that only join stored tensors, whose producers could write in place.

#ifndef CG_LIB_TRANSFORMS_COMMANDS_CONCATENATIONS_H
#define CG_LIB_TRANSFORMS_COMMANDS_CONCATENATIONS_H

#include "cg/Analysis/Layout.h"

namespace cg {

struct InPlaceConcatenations {
  explicit InPlaceConcatenations(mlir::func::FuncOp function);

  /// Where each joined tensor lies. Its base may itself be joined with others.
  llvm::DenseMap<mlir::Value, StridedView> places;
  /// The fusions that have nothing left to do.
  llvm::DenseSet<mlir::Operation *> needless;
};

} // namespace cg

#endif
