// The emitters. Each maps one kind of fusion onto a grid: it decides which elements each thread
// computes, and how threads cooperate. `ElementEmitter` generates the code for those elements.

#ifndef CG_LIB_CODEGEN_EMITTERS_EMITTERS_H
#define CG_LIB_CODEGEN_EMITTERS_EMITTERS_H

#include "KernelBuilder.h"
#include "cg/Analysis/Reads.h"

namespace cg {

/// Emits an elementwise kernel. All results must have the same number of elements.
void emitLoopKernel(KernelBuilder &kernel);
/// Emits an elementwise kernel that transposes some inputs through shared memory. Returns false and
/// emits nothing if no input is transposed relative to the results, or the tensors are too small.
bool tryEmitTransposeKernel(KernelBuilder &kernel);

/// Emits a scatter that updates an argument in place. It must be the kernel's only result.
void emitScatterKernel(KernelBuilder &kernel, ScatterOp op);

/// Lets this thread apply the values at `places` of a scatter that has no combiner.
void emitUpdates(KernelBuilder &kernel, ScatterOp op, llvm::ArrayRef<Index> places);

/// Emit a reduction kernel, for a reduced dimension that is contiguous in memory (row) or strided
/// (column). Each result has as many elements as the reduction's source, or as its result.
void emitRowKernel(KernelBuilder &kernel, const ReductionShape &shape);
void emitColumnKernel(KernelBuilder &kernel, const ReductionShape &shape);

/// Emits a row kernel that also has `riders` among its results, as `isColumnRider` describes them.
void emitRiderKernel(KernelBuilder &kernel, const ReductionShape &shape,
                     llvm::ArrayRef<ReduceOp> riders);

/// Emits matmuls of one shape with few rows (GEMV), and their epilogue. Each result of the kernel
/// has as many elements as one matmul's result.
void emitGemvKernel(KernelBuilder &kernel, llvm::ArrayRef<ContractOp> matmuls);

/// Emits half-precision matmuls of one shape on tensor cores, and their epilogue. `fitsTensorCores`
/// must accept each of them.
void emitTileKernel(KernelBuilder &kernel, llvm::ArrayRef<ContractOp> matmuls);

/// Emit a cooperative op, and its epilogue. Each result of the kernel is the op's summary, or has
/// as many elements as its first result. A sort may instead be followed by a scatter of its result.
void emitScanKernel(KernelBuilder &kernel, ScanOp op);
void emitSortKernel(KernelBuilder &kernel, SortOp op);
void emitAttentionKernel(KernelBuilder &kernel, AttendOp op);
void emitStencilKernel(KernelBuilder &kernel, DepthwiseOp op);
/// Here each result follows the op's in the order of memory. Fails unless TMA can load the
/// matrices.
mlir::LogicalResult emitGemmKernel(KernelBuilder &kernel, GemmOp op);

/// Emits a kernel whose results are those of `op`.
void emitSerialKernel(KernelBuilder &kernel, SerialOp op);

/// A butterfly shuffle: returns `value` from the thread of this warp whose id is ours XOR `mask`.
mlir::Value shuffle(mlir::ImplicitLocOpBuilder &b, mlir::Value value, int64_t mask);
/// An all-reduce of `value` within each group of `threads` adjacent threads. `threads` must be a
/// multiple of the warp size, or a power of two.
mlir::Value combineInBlock(KernelBuilder &kernel, mlir::Value value,
                           mlir::arith::AtomicRMWKind kind, int64_t threads);

/// An all-reduce among all threads of a cluster.
mlir::Value combineInCluster(KernelBuilder &kernel, mlir::Value value,
                             mlir::arith::AtomicRMWKind kind);

struct ScannedValue {
  /// The combination of the values that come before this one. Null if the group has one member.
  mlir::Value before;
  mlir::Value total;
};
/// An exclusive scan within each group of `threads`, which is a power of two up to the warp size.
ScannedValue scanInWarp(KernelBuilder &kernel, mlir::Value value, mlir::arith::AtomicRMWKind kind,
                        int64_t threads);
/// An exclusive scan of one value for each warp, within each group of `threads`. It may be in a
/// loop.
ScannedValue scanWarps(KernelBuilder &kernel, mlir::Value value, mlir::arith::AtomicRMWKind kind,
                       int64_t threads);

/// How the threads of a reduction kernel share its rows.
struct RowSharing {
  /// The row that this thread reduces. In a column kernel, each vector lane has a row of its own.
  ClampedIndex row;
  /// This thread's index among the `threads` that share the row.
  mlir::AffineExpr slot;
  int64_t threads;
  /// The number of columns in one vector access, and the variable that ranges over its lanes.
  int64_t width;
  mlir::AffineExpr lane;
  /// The vector accesses that a thread makes in one iteration of its loop. If one iteration covers
  /// the row, no loop is emitted, and the row stays in registers from one reduction to the next.
  int64_t unroll;
  /// An all-reduce of the partial results of the threads that share a row.
  llvm::function_ref<mlir::Value(mlir::Value partial, mlir::arith::AtomicRMWKind)> combine;
  /// If not null, rows are not whole vectors, and this is the address at which the row starts. The
  /// vectors are then aligned in memory, and the elements before and after them are peeled off.
  mlir::AffineExpr peeledStart = nullptr;
};

/// Whether the kernel goes over its rows of `shape` more than once.
bool readsRowsAgain(KernelBuilder &kernel, const ReductionShape &shape);

/// Emits all the kernel's reductions of `shape`, in as few passes over the row as their
/// dependencies allow, and then computes and stores the kernel's results. Gives this thread's
/// columns that are in no loop.
llvm::SmallVector<ClampedIndex>
emitReductionPasses(KernelBuilder &kernel, const ReductionShape &shape, const RowSharing &sharing);

/// The widest vector up to `width` that divides the rows of the kernel's repeatable reductions.
int64_t getRepeatedWidth(KernelBuilder &kernel, int64_t width);
/// Has this block compute those reductions, on the present lanes, and supplies their results to the
/// element emitter.
void emitRepeatedReductions(KernelBuilder &kernel, mlir::AffineExpr lane);

} // namespace cg

#endif
