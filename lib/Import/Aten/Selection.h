// Which elements of a tensor an indexing operator reads or writes.

#ifndef CG_LIB_IMPORT_ATEN_SELECTION_H
#define CG_LIB_IMPORT_ATEN_SELECTION_H

#include "Call.h"

namespace cg::aten {

/// Picks an element of a tensor for each position in `shape`.
struct Selection {
  /// The tensor's next dimension follows one of the selection's.
  void follow(Call &call, size_t dimension) { index.push_back(call.b.getAffineDimExpr(dimension)); }

  /// The tensor's next dimension, of `size`, is given by `chosen`, whose dimensions start at
  /// `first`.
  void choose(Call &call, Tensor chosen, size_t first, Size size) {
    Shape aligned(chosen.getShape());
    aligned.resize(shape.size() - first, 1);
    index.push_back(call.b.getAffineDimExpr(shape.size() + indices.size()));
    indices.push_back(
        call.broadcast(call.reshape(call.convert(chosen, call.b.getI64Type()), aligned), shape));
    limits.push_back(size);
  }

  /// The `cg.scatter` of `values`, which have the selection's shape.
  Tensor scatter(Call &call, Tensor target, Tensor values,
                 std::optional<mlir::arith::AtomicRMWKind> combiner, bool isOrdered) const;

  Shape shape;
  /// A position's dimensions are the first variables, and `indices` the others.
  Index index;
  llvm::SmallVector<Tensor> indices;
  Shape limits;
};

/// Applies `values` in row-major order, as an `ordered` `cg.scatter` does. That takes them one by
/// one. This sorts them by their places, so that each element of the target takes its own in turn.
/// Gives null if there are too few for that to pay, or they cover only part of a dimension.
Tensor scatterBySegments(Call &call, Tensor target, const Selection &selection, Tensor values,
                         std::optional<mlir::arith::AtomicRMWKind> combiner);

/// Atomics on one address take turns. So many values for a small target are first added into copies
/// of it, and then those are summed. Gives null if that would not pay.
Tensor addIntoCopies(Call &call, Tensor target, const Selection &selection, Tensor values,
                     mlir::arith::AtomicRMWKind combiner);

} // namespace cg::aten

#endif
