// The matmuls that generated kernels compute, and how they are tiled.

#ifndef CG_ANALYSIS_MATMULS_H
#define CG_ANALYSIS_MATMULS_H

#include "cg/Analysis/NormalForm.h"
#include "cg/Support/Chips.h"

namespace cg {

/// The most rows for which a thread of the GEMV kernel holds accumulators. More need tensor cores.
inline constexpr int64_t maxSkinnyRows = 8;

/// Whether `op` is the reduction of a matmul that a generated kernel computes.
inline bool isMatmulReduction(mlir::Operation *op) {
  auto reduce = mlir::dyn_cast_if_present<ReduceOp>(op);
  return reduce && reduce.getProduct();
}

/// The sizes of the matmuls that one kernel computes, all of one shape. `depth` is K.
struct MatmulSizes {
  MatmulSizes(Size batch, Size rows, Size columns, Size depth)
      : batch(batch), rows(rows), columns(columns), depth(depth) {}
  explicit MatmulSizes(MatmulOp op)
      : MatmulSizes(getShape(op)[0], getShape(op)[1], getShape(op)[2], getShape(op.getLhs())[2]) {}
  explicit MatmulSizes(llvm::ArrayRef<ReduceOp> sums);

  Size countTiles(Size tileRows, Size tileColumns) const {
    return batch * ceilDiv(rows, tileRows) * ceilDiv(columns, tileColumns);
  }

  int64_t matmuls = 1;
  Size batch = 1, rows = 1, columns = 1, depth = 1;
};

/// Whether one thread can compute the same element of both matmuls.
bool canShareThreads(ReduceOp a, ReduceOp b);
/// The row-major position of an element of a matmul's result.
mlir::AffineExpr getMatmulPosition(IndexSpace &space, ReduceOp op, mlir::AffineExpr batch,
                                   mlir::AffineExpr row, mlir::AffineExpr column);

/// The two operands of a matmul, if tensor cores can take them: they are of one half type, K is a
/// constant multiple of the vector width, and they are broadcast along the columns and the rows.
std::optional<std::array<mlir::Value, 2>> getHalfFactors(ReduceOp op);

/// The part of a matmul that one block computes on tensor cores. Its warps use split-K.
struct Tile {
  /// A step along K gives each thread one vector for every eight rows or columns.
  static constexpr int64_t stepDepth = 32;
  /// Rows in shared memory have this many spare elements, which avoids bank conflicts.
  static constexpr int64_t rowPadding = 8;

  int64_t rows, columns, warps;
  /// The steps whose loads are in flight together.
  int64_t unroll;
  /// The estimated time of the whole kernel.
  double nanoseconds;
};

/// The best tile at the hints.
Tile chooseTile(const MatmulSizes &sizes, const Chip &chip);

} // namespace cg

#endif
