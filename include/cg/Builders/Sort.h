// Sorting, in the normal form.

#ifndef CG_BUILDERS_SORT_H
#define CG_BUILDERS_SORT_H

#include "mlir/IR/Builders.h"

namespace cg {

/// The i64 positions that sort a tensor with elements along a dimension. Equal values keep their
/// order, and a NaN is the largest. `dtype` is the element type, and may be unsigned.
mlir::Value createSortOrder(mlir::ImplicitLocOpBuilder &b, mlir::Value tensor, mlir::Type dtype,
                            int64_t dimension, bool descends);

/// The elements of `tensor` at `positions` along a dimension.
mlir::Value createTake(mlir::ImplicitLocOpBuilder &b, mlir::Value tensor, mlir::Value positions,
                       int64_t dimension);

} // namespace cg

#endif
