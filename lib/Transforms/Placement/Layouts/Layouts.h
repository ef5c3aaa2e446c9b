// The parts of --cg-assign-layouts.

#ifndef CG_LIB_TRANSFORMS_PLACEMENT_LAYOUTS_LAYOUTS_H
#define CG_LIB_TRANSFORMS_PLACEMENT_LAYOUTS_LAYOUTS_H

#include "cg/Analysis/Layout.h"
#include "cg/Analysis/NormalForm.h"

namespace cg {

/// The strided view of `tensor`, unless its base has no memory.
std::optional<StridedView> getStoredView(mlir::Value tensor);

using ViewPredicate = llvm::function_ref<bool(llvm::ArrayRef<Size> shape, const StridedView &)>;

/// Leaves `operand` alone if `isUsable`, and otherwise gives it a copy with `strides`. Users that
/// need the same copy share it.
void require(mlir::OpOperand &operand, ViewPredicate isUsable, llvm::ArrayRef<Size> strides);
void requireOrRowMajor(mlir::OpOperand &operand, ViewPredicate isUsable);

/// Gives a library call the layouts that its library takes. Returns false for any other op.
bool assignLibraryCallLayouts(mlir::Operation *op);

} // namespace cg

#endif // CG_LIB_TRANSFORMS_PLACEMENT_LAYOUTS_LAYOUTS_H
