// Which elements of stored tensors a computation reads.

#ifndef CG_ANALYSIS_READS_H
#define CG_ANALYSIS_READS_H

#include "cg/Analysis/NormalForm.h"

namespace cg {

struct Read {
  mlir::Value tensor;
  Index index;
  /// The read always happens, at an index that depends on neither data nor an inner loop.
  bool isRegular;
};

/// The reads of stored tensors that computing `tensor[index]` takes. `tensor` itself is computed
/// if `expandRoot` is set. An index that depends on data or on an inner loop gets new variables.
llvm::SmallVector<Read> collectReads(IndexSpace &space, mlir::Value tensor,
                                     llvm::ArrayRef<mlir::AffineExpr> index,
                                     llvm::function_ref<bool(mlir::Value)> isStored,
                                     bool expandRoot = false);

/// Whether most of the bytes that are read are adjacent from `column` to column, not from `row` to
/// row. Those are the first two variables of `space`.
bool runAlongRows(IndexSpace &space, llvm::ArrayRef<Read> reads, mlir::AffineExpr row,
                  mlir::AffineExpr column);

/// A reduction as a matrix: one row for each result, one column for each element combined.
/// Both run in memory order.
struct ReductionShape {
  explicit ReductionShape(ReduceOp op);

  Index getResultIndex(IndexSpace &space, mlir::AffineExpr row) const;
  Index getSourceIndex(IndexSpace &space, mlir::AffineExpr row, mlir::AffineExpr column) const;
  /// Whether the reads of the source `runAlongRows`.
  bool hasContiguousRows(llvm::function_ref<bool(mlir::Value)> isStored) const;

  /// How many consecutive columns are adjacent in memory, as far as the source's strides tell.
  Size getContiguousColumns() const;
  /// The tensors as large as the source that it is computed from, and at least 1. A kernel that
  /// holds a row may have to hold it of each.
  int64_t countLargeInputs() const;

  mutable ReduceOp op;
  Size rows, columns;
};

} // namespace cg

#endif
