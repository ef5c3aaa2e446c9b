// The kinds of reduction, and the value that each starts from.

#ifndef CG_ANALYSIS_REDUCTIONS_H
#define CG_ANALYSIS_REDUCTIONS_H

#include "cg/Dialect/CG/CGOps.h"

namespace cg {

/// The value that a reduction of `kind` starts from.
mlir::TypedAttr getIdentity(mlir::arith::AtomicRMWKind kind, mlir::Type element);
/// Multiplication has none. Types narrower than 32 bits have only floating-point addition, since
/// other atomics would touch adjacent bytes.
bool hasAtomic(mlir::arith::AtomicRMWKind kind, mlir::Type element);
/// Booleans add by `or`.
mlir::arith::AtomicRMWKind getSumKind(mlir::Type element);
/// The kind of reduction that has `op` as its combiner.
std::optional<mlir::arith::AtomicRMWKind> getReductionKind(mlir::Operation *op);

/// Whether `op` is a reduction so small that every block of a matmul kernel can afford to compute
/// it again, as for the norm of one token's activations.
bool isRepeatableReduction(mlir::Operation *op);

} // namespace cg

#endif
