// Sorting and selection, along a dimension of a tensor that has elements.

#ifndef CG_BUILDERS_SORT_H
#define CG_BUILDERS_SORT_H

#include "cg/Support/Size.h"
#include "mlir/IR/Builders.h"

namespace cg {

/// Equal values keep their order, -0 equals 0, and a NaN is the largest.
struct Ordering {
  /// The element type, which may be unsigned.
  mlir::Type dtype;
  bool descends = false;
  /// In rows of at least this length, NaNs are ordered by their bits instead, which puts those with
  /// a sign first.
  int64_t shortestWithSignedNans = INT64_MAX;
};

struct Sorted {
  mlir::Value values;
  /// Where each value was, as an i64.
  mlir::Value positions;
};

/// The first `count` elements in that order.
Sorted createSort(mlir::ImplicitLocOpBuilder &b, mlir::Value tensor, int64_t dimension, Size count,
                  Ordering ordering);

/// The element that has a given rank in each row. `ranks` is an i64 tensor with a size of 1 in the
/// dimension, and is in range.
Sorted createSelection(mlir::ImplicitLocOpBuilder &b, mlir::Value tensor, int64_t dimension,
                       mlir::Value ranks, Ordering ordering);

/// The elements of `tensor` at `positions` along a dimension.
mlir::Value createTake(mlir::ImplicitLocOpBuilder &b, mlir::Value tensor, mlir::Value positions,
                       int64_t dimension);

} // namespace cg

#endif
