// Whether anything would see the f32 precision of a library call's result.

#ifndef CG_LIB_TRANSFORMS_TENSORS_ROUNDING_H
#define CG_LIB_TRANSFORMS_TENSORS_ROUNDING_H

#include "cg/Analysis/NormalForm.h"

namespace cg {

/// Whether all that happens to `tensor` is truncation to `half`, after views and, if
/// `allowsBias`, one addition.
inline bool isOnlyRoundedTo(mlir::Value tensor, mlir::Type half, bool allowsBias) {
  return llvm::all_of(tensor.getUsers(), [&](mlir::Operation *user) {
    if (mlir::isa<ViewOp>(user))
      return isOnlyRoundedTo(user->getResult(0), half, allowsBias);
    auto generic = mlir::dyn_cast<mlir::linalg::GenericOp>(user);
    if (!generic || !llvm::hasNItems(*generic.getBody(), 2))
      return false;
    mlir::Operation &scalar = generic.getBody()->front();
    if (mlir::isa<mlir::arith::AddFOp>(scalar))
      return allowsBias && isOnlyRoundedTo(generic.getResult(0), half, /*allowsBias=*/false);
    return mlir::isa<mlir::arith::TruncFOp>(scalar) && scalar.getResult(0).getType() == half;
  });
}

} // namespace cg

#endif
