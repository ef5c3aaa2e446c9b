// Where the elements of a tensor lie, once it is in memory.

#ifndef CG_ANALYSIS_LAYOUT_H
#define CG_ANALYSIS_LAYOUT_H

#include "cg/Dialect/CG/CGOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace cg {

/// The strides that `tensor` has, or would have if it were stored.
Strides getStrides(mlir::Value tensor);
Strides getArgumentStrides(mlir::func::FuncOp function, unsigned argument);
int64_t getArgumentAlignment(mlir::func::FuncOp function, unsigned argument);
/// The strides in which the caller wants a result.
Strides getResultStrides(mlir::func::FuncOp function, unsigned result);

/// Dense strides in which dimension 1 is the innermost.
Strides getChannelsLastStrides(llvm::ArrayRef<Size> shape);

/// The first tensor behind any views.
mlir::Value getViewBase(mlir::Value tensor);

/// The value inside a region that `tensor` stands for, or else `tensor`.
mlir::Value lookInside(mlir::Value tensor);

/// The operand whose memory `result` takes over, or null. A loop updates a carried value in place
/// if a kernel computed its initial value for that loop alone.
mlir::Value getOverwritten(mlir::OpResult result);
/// The first tensor that lives in the memory of `tensor`, before any updates in place.
mlir::Value getFirstOccupant(mlir::Value tensor);

/// A tensor that can be addressed in the memory of `base`. All figures count elements.
struct StridedView {
  mlir::Value base;
  Size offset;
  Strides strides;
};

/// Fails if the addresses of `tensor` are not linear in its indices, or run backwards.
std::optional<StridedView> getStridedView(mlir::Value tensor);

/// The strides of its strided view if `tensor` has one, and otherwise row-major strides.
Strides getApparentStrides(mlir::Value tensor);

/// What the address of a buffer or stored tensor is known to be a multiple of, in bytes.
int64_t getAlignment(mlir::Value value);
int64_t getAlignment(const StridedView &view);

/// Whether the function returns `tensor`, or a view of it.
bool isReturned(mlir::Value tensor);

/// Whether a function's argument is dense device memory that is marked `cg.scratch`.
bool isScratch(mlir::BlockArgument argument);

} // namespace cg

#endif
