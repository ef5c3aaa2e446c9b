// Ops that can join the kernel of another, though their threads would take other elements alone.

#ifndef CG_ANALYSIS_RIDERS_H
#define CG_ANALYSIS_RIDERS_H

#include "cg/Dialect/CG/CGOps.h"

namespace cg {

/// A block of a row kernel takes a part of its riders, so fewer parts would leave the GPU idle.
constexpr int64_t fewestRiderParts = 128;

/// Whether a row kernel for `op` can also keep a running total for each of its columns.
bool takesColumnRiders(ReduceOp op);
/// Whether `rider` reduces each of several parts of the rows of `op` down their columns, as the
/// first step to the gradient of a norm's weight does. Its source is `[parts, rows of a part,
/// columns]`.
bool isColumnRider(ReduceOp rider, ReduceOp op);

/// Whether `op` stores whole tiles that a `cg.sort` gives, and nothing else uses those.
bool isScatterOfSort(ScatterOp op);

} // namespace cg

#endif
