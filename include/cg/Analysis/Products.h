// Products as sums of elementwise terms, which generated kernels compute.

#ifndef CG_ANALYSIS_PRODUCTS_H
#define CG_ANALYSIS_PRODUCTS_H

#include "cg/Analysis/NormalForm.h"

namespace cg {

/// A thread holds sums for this many rows. More need tensor cores.
inline constexpr int64_t maxSkinnyRows = 8;

/// Sums the products of two tensors over all dimensions after the first `rank`. Half types give
/// f32.
mlir::Value sumProducts(mlir::ImplicitLocOpBuilder &b, mlir::Value lhs, mlir::Value rhs,
                        int64_t rank);
/// The sums of `[B, M, K] x [B, K, N]`.
mlir::Value sumMatrixProducts(mlir::ImplicitLocOpBuilder &b, mlir::Value lhs, mlir::Value rhs);
/// The result of `op`, from its sums: adds the bias, and rounds.
mlir::Value finishProduct(mlir::ImplicitLocOpBuilder &b, MatmulOp op, mlir::Value sums);

/// The sizes of products that one kernel computes.
struct ProductSizes {
  ProductSizes(int64_t batch, int64_t rows, int64_t columns, int64_t depth)
      : batch(batch), rows(rows), columns(columns), depth(depth) {}
  explicit ProductSizes(MatmulOp op)
      : ProductSizes(getShape(op)[0], getShape(op)[1], getShape(op)[2], getShape(op.getLhs())[2]) {}
  explicit ProductSizes(llvm::ArrayRef<ReduceOp> sums);

  int64_t countTiles(int64_t tileRows, int64_t tileColumns) const {
    return batch * llvm::divideCeilSigned(rows, tileRows) *
           llvm::divideCeilSigned(columns, tileColumns);
  }

  int64_t products = 1, batch = 1, rows = 1, columns = 1, depth = 1;
};

/// Whether one thread can compute the same element of both products.
bool canShareThreads(ReduceOp a, ReduceOp b);
/// The row-major position of an element of a product's result.
mlir::AffineExpr getProductPosition(IndexSpace &space, ReduceOp op, mlir::AffineExpr batch,
                                    mlir::AffineExpr row, mlir::AffineExpr column);

/// The factors of a product's terms, if tensor cores can take them: of one half type, with whole
/// vectors along the depth, the first equal in all columns and the second in all rows.
std::optional<std::array<mlir::Value, 2>> getHalfFactors(ReduceOp op);

/// The share of one block in a product on tensor cores. Its warps split the depth.
struct Tile {
  /// A step along the depth gives each thread one vector for every eight rows or columns.
  static constexpr int64_t stepDepth = 32;
  /// Rows in shared memory have this many spare elements, which avoids bank conflicts.
  static constexpr int64_t rowPadding = 8;

  int64_t rows, columns, warps;
  /// The steps whose loads are in flight together.
  int64_t unroll;
  /// An estimate for a large GPU.
  double nanoseconds;
};

Tile chooseTile(const ProductSizes &sizes);

} // namespace cg

#endif
