// Concatenations and insertions, seen alike as tensors that are made of pieces.

#ifndef CG_ANALYSIS_PIECES_H
#define CG_ANALYSIS_PIECES_H

#include "cg/Dialect/CG/CGOps.h"
#include "cg/Support/IndexSpace.h"

namespace cg {

/// Part of a concatenation or insertion: `result[offsets + i * steps] = tensor[i]`.
struct Piece {
  mlir::Value tensor;
  Shape offsets, steps;

  /// The index in `tensor`, which is meaningful only where the piece covers `index`.
  Index getIndex(IndexSpace &space, llvm::ArrayRef<mlir::AffineExpr> index) const;
  /// The piece covers `index` where all of these are non-negative. Those that always are, are left
  /// out. Fails if it never does.
  std::optional<llvm::SmallVector<mlir::AffineExpr>>
  getMargins(IndexSpace &space, llvm::ArrayRef<mlir::AffineExpr> index) const;
};

/// The pieces of `op`, if it has any. An element comes from the first piece that covers it, and
/// the last covers all that the others leave.
llvm::SmallVector<Piece> getPieces(mlir::Operation *op);

} // namespace cg

#endif
