// The ways to spread a fusion over threads.

#ifndef CG_LIB_CODEGEN_EMITTERS_EMITTERS_H
#define CG_LIB_CODEGEN_EMITTERS_EMITTERS_H

#include "KernelBuilder.h"
#include "cg/Analysis/Reads.h"

namespace cg {

/// On a `gpu.func` that ends work which the program put on a stream of its own.
inline constexpr llvm::StringLiteral apartAttrName = "cg.apart";

/// For results of one size.
void emitLoopKernel(KernelBuilder &kernel);
/// Like the loop emitter, for inputs that run across the results. Declines if none does.
bool tryEmitTransposeKernel(KernelBuilder &kernel);

/// For a scatter into an argument, which is the only result.
void emitScatterKernel(KernelBuilder &kernel, ScatterOp op);

/// For results that have an element for each element, or for each row, of a reduction.
void emitRowKernel(KernelBuilder &kernel, const ReductionShape &shape);
void emitColumnKernel(KernelBuilder &kernel, const ReductionShape &shape);

/// For results that have an element for each sum of `products`, which have one shape.
void emitProductKernel(KernelBuilder &kernel, llvm::ArrayRef<ReduceOp> products);

/// The same, on tensor cores, for products that have `getHalfFactors`.
void emitTileKernel(KernelBuilder &kernel, llvm::ArrayRef<ReduceOp> products);

/// The value of the thread whose number differs from ours by `mask`, within a warp.
mlir::Value shuffle(mlir::ImplicitLocOpBuilder &b, mlir::Value value, int64_t mask);
/// Gives each of `threads` adjacent threads the combination of all their values. They are whole
/// warps, or a power of two.
mlir::Value combineInBlock(KernelBuilder &kernel, mlir::Value value,
                           mlir::arith::AtomicRMWKind kind, int64_t threads);

/// How the threads of a reduction kernel share its rows.
struct RowSharing {
  /// This thread's row, or rows if the lanes run across them.
  ClampedIndex row;
  /// This thread's number among the `threads` that share the row.
  mlir::AffineExpr slot;
  int64_t threads;
  /// The columns of one access, and the variable that runs over them.
  int64_t width;
  mlir::AffineExpr lane;
  /// The accesses of a thread in each trip of its loop. If one trip covers the row, there is no
  /// loop, and the row stays in registers from one reduction to the next.
  int64_t unroll;
  /// Gives every thread of a row the combination of all their partial results.
  llvm::function_ref<mlir::Value(mlir::Value partial, mlir::arith::AtomicRMWKind)> combine;
};

/// Emits all reductions of that shape, in as few passes over the row as they allow; then the
/// results.
void emitReductionPasses(KernelBuilder &kernel, const ReductionShape &shape,
                         const RowSharing &sharing);

/// Emits one reduction, for the ops that follow to use.
void emitReduction(KernelBuilder &kernel, const ReductionShape &shape, const RowSharing &sharing);

} // namespace cg

#endif
