// The matmuls that generated kernels compute, and how they are tiled.

#ifndef CG_ANALYSIS_MATMULS_H
#define CG_ANALYSIS_MATMULS_H

#include "cg/Analysis/NormalForm.h"
#include "cg/Support/Chips.h"

namespace cg {

/// The most rows for which a thread of the GEMV kernel holds accumulators. More need tensor cores.
inline constexpr int64_t maxSkinnyRows = 8;

/// The sizes of the matmuls that one kernel computes, all of one shape. `depth` is K.
struct MatmulSizes {
  MatmulSizes(Size batch, Size rows, Size columns, Size depth)
      : batch(batch), rows(rows), columns(columns), depth(depth) {}
  explicit MatmulSizes(MatmulOp op)
      : MatmulSizes(getShape(op)[0], getShape(op)[1], getShape(op)[2], getShape(op.getLhs())[2]) {}
  explicit MatmulSizes(llvm::ArrayRef<ContractOp> sums);

  Size countTiles(Size tileRows, Size tileColumns) const {
    return batch * ceilDiv(rows, tileRows) * ceilDiv(columns, tileColumns);
  }

  int64_t matmuls = 1;
  Size batch = 1, rows = 1, columns = 1, depth = 1;
};

/// The number of equal ranges of columns, if each user of the matmul reads within one. Otherwise 1.
int64_t countChunks(MatmulOp op);

/// Whether one thread can compute the same element of both matmuls.
bool canShareThreads(ContractOp a, ContractOp b);
/// The row-major position of an element of a matmul's result.
mlir::AffineExpr getMatmulPosition(IndexSpace &space, ContractOp op, mlir::AffineExpr batch,
                                   mlir::AffineExpr row, mlir::AffineExpr column);

/// Whether tensor cores can take the operands: they are halves, K is a constant multiple of the
/// vector width, and they are broadcast along the columns and the rows.
bool fitsTensorCores(ContractOp op);
/// Whether most of the bytes that are read are adjacent along K.
bool isContiguousInDepth(ContractOp op);

/// Up to this many rows, reading quantized weights bounds a matmul, so its kernel unpacks them.
inline constexpr int64_t maxUnpackingRows = 64;

/// If a half tensor is computed element by element from much less memory than it would take, as
/// quantized weights are, the bits that are read for each element.
std::optional<int64_t> getPackedBits(mlir::Value weights);

/// The part of a matmul that one block computes on tensor cores. Its warps use split-K.
struct Tile {
  /// A step along K gives each thread one run of `runDepth` values for every eight rows or columns.
  int64_t getStepDepth() const { return 4 * runDepth; }
  /// Rows in shared memory have this many spare elements, which avoids bank conflicts.
  static constexpr int64_t rowPadding = 8;
  /// With packed weights, rows of up to this many elements in all are put into shared memory.
  static constexpr int64_t maxStagedElements = 16 << 10;

  int64_t rows, columns, warps;
  /// The steps whose loads are in flight together.
  int64_t unroll;
  /// The estimated time of the whole kernel.
  double nanoseconds;
  /// The values that 16 bytes of the second operand give.
  int64_t runDepth = 8;
};

/// The best tile at the hints.
Tile chooseTile(const MatmulSizes &sizes, const Chip &chip);
/// The same for weights of that many `bits`, which stream from memory.
Tile chooseUnpackingTile(const MatmulSizes &sizes, int64_t bits, const Chip &chip);

} // namespace cg

#endif
