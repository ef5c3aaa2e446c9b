// Affine index expressions over variables with known ranges.

#ifndef CG_SUPPORT_INDEXSPACE_H
#define CG_SUPPORT_INDEXSPACE_H

#include "cg/Support/Size.h"
#include "mlir/IR/AffineMap.h"
#include "llvm/ADT/DenseMap.h"

namespace cg {

/// One expression for each dimension of a tensor.
using Index = llvm::SmallVector<mlir::AffineExpr>;

/// Inclusive bounds.
struct Interval {
  Size min, max;

  /// Whether it is known to lie in `[0, size)`.
  bool isWithin(Size size) const { return isKnownNonNegative(min) && isKnownLess(max, size); }
  /// A bound on the absolute values, over all sizes.
  int64_t getMagnitude() const { return std::max({-min.min(), max.max(), int64_t(0)}); }
};

/// `constant + sum(coefficient * atom)`, where an atom is a variable, a quotient or a remainder.
struct LinearForm {
  struct Term {
    mlir::AffineExpr atom;
    Size coefficient;
  };
  llvm::SmallVector<Term> terms;
  Size constant = 0;

  void add(mlir::AffineExpr atom, Size coefficient);
  void add(const LinearForm &other, Size factor);
  Size getCoefficient(mlir::AffineExpr atom) const;
};

/// Owns variables (affine dimensions) that run from 0 to a size, and simplifies expressions with
/// those ranges. MLIR's own simplifier lacks them, so it cannot undo a reshape. Factors, divisors
/// and terms may be symbolic sizes, as `toAffine` writes them.
class IndexSpace {
public:
  explicit IndexSpace(mlir::MLIRContext *context) : context(context) {}

  mlir::AffineExpr getConstant(Size value) const;
  mlir::AffineExpr addVariable(Size size);
  Index addVariables(llvm::ArrayRef<Size> shape);

  /// A canonical form: expressions that differ only by reshapes come out identical.
  mlir::AffineExpr simplify(mlir::AffineExpr expr);
  LinearForm getLinearForm(mlir::AffineExpr expr);
  Interval getInterval(mlir::AffineExpr expr);

  Index apply(mlir::AffineMap map, llvm::ArrayRef<mlir::AffineExpr> index);
  mlir::AffineExpr linearize(llvm::ArrayRef<mlir::AffineExpr> index, llvm::ArrayRef<Size> strides);
  /// The position of `index` in row-major order, and its inverse.
  mlir::AffineExpr flatten(llvm::ArrayRef<mlir::AffineExpr> index, llvm::ArrayRef<Size> shape);
  Index unflatten(mlir::AffineExpr position, llvm::ArrayRef<Size> shape);
  /// The index of the element that comes at `position` when walking memory in ascending order.
  Index unflattenInMemoryOrder(mlir::AffineExpr position, llvm::ArrayRef<Size> shape,
                               llvm::ArrayRef<Size> strides);

  /// How much `expr` grows when `variable` goes from 0 to 1, with all others at 0, at the hints.
  int64_t getFirstStep(mlir::AffineExpr expr, mlir::AffineExpr variable) const;

private:
  mlir::AffineExpr build(LinearForm form) const;
  Interval getInterval(const LinearForm &form);
  std::optional<Size> findOnlyQuotient(const LinearForm &form, Size divisor);
  LinearForm divide(const LinearForm &form, Size divisor);
  LinearForm remainder(const LinearForm &form, Size divisor);
  bool splitOffDigit(const LinearForm &form, Size divisor, Size &radix, LinearForm &high,
                     LinearForm &low);
  bool mergeIntoHighDigit(LinearForm &form, LinearForm::Term high);
  bool mergeDigits(LinearForm &form);

  mlir::MLIRContext *context;
  Shape sizes;
  llvm::DenseMap<mlir::AffineExpr, LinearForm> forms;
  llvm::DenseMap<mlir::AffineExpr, Interval> intervals;
};

/// The divisor of a quotient or a remainder.
Size getDivisor(mlir::AffineExpr division);

/// A map from `variables` dimensions to `index`, which may hold sizes.
mlir::AffineMap getIndexMap(mlir::MLIRContext *context, unsigned variables,
                            llvm::ArrayRef<mlir::AffineExpr> index);

/// The value of `expr` for the given values of its variables, at the hints.
int64_t evaluate(mlir::AffineExpr expr, llvm::ArrayRef<int64_t> variables);

/// Whether a map has `symbols` symbols, multiplies only by those and by constants, and divides only
/// by those and by positive constants.
bool isIndexMap(mlir::AffineMap map, size_t symbols = 0);

} // namespace cg

#endif
