// Special functions of f32 and f64 scalars, with PyTorch's values at their poles.

#ifndef CG_LIB_IMPORT_ATEN_SPECIAL_H
#define CG_LIB_IMPORT_ATEN_SPECIAL_H

#include "cg/Builders/Scalar.h"

namespace cg::aten {

/// One that `cg.special` has.
Scalar special(llvm::StringRef function, llvm::ArrayRef<Scalar> operands);
/// The modified Bessel function of order 0 or 1, times exp(-|x|).
Scalar scaleBessel(Scalar x, int order);
/// Hurwitz's zeta function: the sum of (q + k)^-x over k from 0.
Scalar zeta(Scalar x, Scalar q);
Scalar polygamma(int64_t order, Scalar x);

} // namespace cg::aten

#endif
