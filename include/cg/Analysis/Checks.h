// Which ops can fail at run time, so that their kernels must check and report.

#ifndef CG_ANALYSIS_CHECKS_H
#define CG_ANALYSIS_CHECKS_H

#include "mlir/IR/Operation.h"

namespace cg {

/// On a `tensor.extract` whose indices another op checks. One that is out of range reads element 0.
inline constexpr llvm::StringLiteral uncheckedAttrName = "cg.unchecked";

/// Whether `op` is an integer division by something other than a non-zero constant.
bool mayDivideByZero(mlir::Operation *op);
/// Whether `op` asserts, gathers or scatters at indices that may be out of range, or may divide by
/// zero.
bool hasChecks(mlir::Operation *op);

} // namespace cg

#endif
