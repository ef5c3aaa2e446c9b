// Scalar arithmetic with PyTorch's types, written as C++ expressions.

#ifndef CG_BUILDERS_SCALAR_H
#define CG_BUILDERS_SCALAR_H

#include "cg/Support/Size.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

namespace cg {

/// A dtype is a type that may be unsigned. Values have its signless form.
mlir::Type getSignless(mlir::Type dtype);

/// A value in the body of a generic. Binary operators take operands of one dtype, or a number.
struct Scalar {
  mlir::ImplicitLocOpBuilder *b;
  mlir::Value value;
  mlir::Type dtype;

  bool isFloat() const { return mlir::isa<mlir::FloatType>(dtype); }
  bool isBool() const { return dtype.isInteger(1); }
  bool isSigned() const { return !isFloat() && !isBool() && !dtype.isUnsignedInteger(); }
  std::optional<double> getConstant() const;

  /// A constant of this dtype.
  Scalar like(double number) const;
  /// Converts as a C++ cast does in PyTorch's kernels.
  Scalar to(mlir::Type target) const;

  /// Applies an `arith` or `math` op that keeps the dtype.
  template <typename Op, typename... Others>
  Scalar apply(Others... others) const {
    return {b, Op::create(*b, value, others.value...), dtype};
  }
};

Scalar getInteger(mlir::ImplicitLocOpBuilder &b, int64_t value);
Scalar getInteger(mlir::ImplicitLocOpBuilder &b, Size value);
/// The i64 position along a dimension of the generic.
Scalar getPosition(mlir::ImplicitLocOpBuilder &b, int64_t dimension);
/// The row-major position within the dimensions of `shape` from `first` on.
Scalar getFlatPosition(mlir::ImplicitLocOpBuilder &b, llvm::ArrayRef<Size> shape, size_t first);

Scalar select(Scalar condition, Scalar ifTrue, Scalar ifFalse);
/// These two give a NaN if either operand is one.
Scalar maximum(Scalar x, Scalar y);
Scalar minimum(Scalar x, Scalar y);

Scalar operator-(Scalar x);
Scalar operator~(Scalar x);

// Integer `/` and `%` truncate.
#define CG_SCALAR_OPERATOR(symbol)                                                                 \
  Scalar operator symbol(Scalar x, Scalar y);                                                      \
  inline Scalar operator symbol(Scalar x, double y) { return x symbol x.like(y); }                 \
  inline Scalar operator symbol(double x, Scalar y) { return y.like(x) symbol y; }
CG_SCALAR_OPERATOR(+)
CG_SCALAR_OPERATOR(-)
CG_SCALAR_OPERATOR(*)
CG_SCALAR_OPERATOR(/)
CG_SCALAR_OPERATOR(%)
CG_SCALAR_OPERATOR(&)
CG_SCALAR_OPERATOR(|)
CG_SCALAR_OPERATOR(^)
CG_SCALAR_OPERATOR(==)
CG_SCALAR_OPERATOR(!=)
CG_SCALAR_OPERATOR(<)
CG_SCALAR_OPERATOR(<=)
CG_SCALAR_OPERATOR(>)
CG_SCALAR_OPERATOR(>=)
#undef CG_SCALAR_OPERATOR

} // namespace cg

#endif
