// How a `cg.gemm` is loaded and tiled, and how long it takes.

#ifndef CG_ANALYSIS_GEMMS_H
#define CG_ANALYSIS_GEMMS_H

#include "cg/Analysis/Layout.h"
#include "cg/Analysis/Matmuls.h"

namespace cg {

/// A batch of matrices as TMA sees it. A *line* is a row of the left operand, or a column of the
/// right one. The offset and the strides count elements.
struct TiledMatrix {
  /// Fails unless `matrices` is a view whose rows or columns are contiguous, and start at multiples
  /// of 16 bytes from its base.
  static std::optional<TiledMatrix> get(mlir::Value matrices, bool isRight);

  mlir::Value base;
  Size offset, outerStride, batchStride;
  /// Whether the lines are adjacent in memory. Otherwise each runs along K.
  bool isTransposed;
};

/// A block has one warpgroup that loads, and two that multiply and then run the epilogue.
struct GemmTiling {
  /// The depth of a stage, which is the 128 bytes of a swizzled row; and the rows of a `wgmma`.
  static constexpr int64_t stageDepth = 64, partRows = 64;
  /// Rows of results in shared memory have this many spare elements, which avoids bank conflicts.
  static constexpr int64_t rowPadding = 8;

  int64_t getTileRows() const { return parts * partRows * (areCooperative ? 2 : 1); }
  int64_t getStageElements(int64_t matmuls) const {
    return (getTileRows() + matmuls * columns) * stageDepth;
  }
  /// For the 16 rows that each of the eight warps hands to the epilogue at once.
  int64_t getStagingElements(int64_t matmuls) const {
    return matmuls * 8 * 16 * (stagedColumns + rowPadding);
  }

  /// A warpgroup's accumulators cover `parts` times 64 rows, and `columns` of each matmul.
  int64_t parts, columns;
  /// Whether both warpgroups share each tile. Otherwise they take turns ("ping-pong"), so that the
  /// epilogue of one runs while the other multiplies.
  bool areCooperative;
  /// The blocks of a cluster have tiles of the same columns, and each loads its share for all.
  int64_t clusterBlocks;
  /// The tiles go across a strip of this many, and then down it. Few enough blocks then read
  /// different columns that the L2 cache serves them a quarter faster.
  int64_t stripTiles = 1;
  int64_t stagedColumns = 0, stages = 0;
  double nanoseconds = 0;
};

/// An epilogue may read any result in its *window*: an aligned run of columns in its own row, such
/// as the head that a rotary embedding turns. This is the smallest window that holds all that
/// `tensor` reads of `op`, if a tile has room for it. 1 means that each element reads only itself.
std::optional<int64_t> findWindow(GemmOp op, mlir::Value tensor,
                                  llvm::function_ref<bool(mlir::Value)> isStored);
inline constexpr int64_t widestWindow = 128;

/// `epilogueCost` is the instructions that the epilogue takes for each element. With
/// `isTransposed`, the right operands are. The fastest at the hints.
GemmTiling chooseGemmTiling(const MatmulSizes &sizes, bool isTransposed, int64_t epilogueCost,
                            int64_t window, const Chip &chip);

/// Roughly the instructions that an elementwise op takes for each element.
int64_t estimateInstructions(mlir::linalg::GenericOp op);

} // namespace cg

#endif
