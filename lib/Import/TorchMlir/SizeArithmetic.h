// Evaluates a model's scalar arithmetic on sizes, in `arith` ops and in ATen calls.

#ifndef CG_LIB_IMPORT_TORCHMLIR_SIZEARITHMETIC_H
#define CG_LIB_IMPORT_TORCHMLIR_SIZEARITHMETIC_H

#include "cg/Support/Size.h"
#include "mlir/IR/Operation.h"

namespace cg {

/// The value of an i64, an index, a float or a boolean, in terms of symbols. A boolean is 0 or 1.
struct Number {
  /// Empty unless `constant` is a number of one of those types, and a float a short binary
  /// fraction.
  static std::optional<Number> of(mlir::Attribute constant);

  Size numerator;
  /// Positive, and 1 except in a float.
  Size denominator = 1;
  /// The result of a comparison also says what it tests: that this is 0, or that it is at least 0.
  std::optional<Size> isZero, isNonNegative;
  /// The largest numerator that an f32 had to hold on the way. The value is right only if that is
  /// at most `largestExactSingle`.
  Size largestSingle = 0;
};

inline constexpr int64_t largestExactSingle = int64_t(1) << 24;

using NumberLookup = llvm::function_ref<std::optional<Number>(mlir::Value)>;

/// The one result of `op`, which is a scalar or has rank 0. Empty if no size can express it.
std::optional<Number> evaluateNumber(mlir::Operation *op, NumberLookup lookUp);

std::optional<Number> selectNumber(const Number &condition, const Number &x, const Number &y);

} // namespace cg

#endif
