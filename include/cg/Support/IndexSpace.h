// Affine index expressions over variables with known ranges.

#ifndef CG_SUPPORT_INDEXSPACE_H
#define CG_SUPPORT_INDEXSPACE_H

#include "mlir/IR/AffineExpr.h"
#include "mlir/IR/AffineMap.h"
#include "llvm/ADT/DenseMap.h"

namespace cg {

/// One expression for each dimension of a tensor.
using Index = llvm::SmallVector<mlir::AffineExpr>;

/// Inclusive bounds.
struct Interval {
  int64_t min, max;
};

/// `constant + sum(coefficient * atom)`, where an atom is a variable, a quotient or a remainder.
struct LinearForm {
  struct Term {
    mlir::AffineExpr atom;
    int64_t coefficient;
  };
  llvm::SmallVector<Term> terms;
  int64_t constant = 0;

  void add(mlir::AffineExpr atom, int64_t coefficient);
  void add(const LinearForm &other, int64_t factor);
  int64_t getCoefficient(mlir::AffineExpr atom) const;
};

/// Owns variables (affine dimensions) that run from 0 to a size, and simplifies expressions with
/// those ranges. MLIR's own simplifier lacks them, so it cannot undo a reshape.
class IndexSpace {
public:
  explicit IndexSpace(mlir::MLIRContext *context) : context(context) {}

  mlir::AffineExpr getConstant(int64_t value) const;
  mlir::AffineExpr addVariable(int64_t size);
  Index addVariables(llvm::ArrayRef<int64_t> shape);

  /// A canonical form: expressions that differ only by reshapes come out identical.
  mlir::AffineExpr simplify(mlir::AffineExpr expr);
  LinearForm getLinearForm(mlir::AffineExpr expr);
  Interval getInterval(mlir::AffineExpr expr);

  Index apply(mlir::AffineMap map, llvm::ArrayRef<mlir::AffineExpr> index);
  mlir::AffineExpr linearize(llvm::ArrayRef<mlir::AffineExpr> index,
                             llvm::ArrayRef<int64_t> strides);
  /// The position of `index` in row-major order, and its inverse.
  mlir::AffineExpr flatten(llvm::ArrayRef<mlir::AffineExpr> index, llvm::ArrayRef<int64_t> shape);
  Index unflatten(mlir::AffineExpr position, llvm::ArrayRef<int64_t> shape);
  /// The index of the element that comes at `position` when walking memory in ascending order.
  Index unflattenInMemoryOrder(mlir::AffineExpr position, llvm::ArrayRef<int64_t> shape,
                               llvm::ArrayRef<int64_t> strides);

  /// How much `expr` grows when `variable` goes from 0 to 1, with all others at 0.
  int64_t getFirstStep(mlir::AffineExpr expr, mlir::AffineExpr variable) const;

private:
  mlir::AffineExpr build(LinearForm form) const;
  Interval getInterval(const LinearForm &form);
  LinearForm divide(const LinearForm &form, int64_t divisor);
  LinearForm remainder(const LinearForm &form, int64_t divisor);
  bool splitOffDigit(const LinearForm &form, int64_t divisor, int64_t &radix, LinearForm &high,
                     LinearForm &low);
  bool mergeDigits(LinearForm &form);

  mlir::MLIRContext *context;
  llvm::SmallVector<int64_t> sizes;
  llvm::DenseMap<mlir::AffineExpr, LinearForm> forms;
  llvm::DenseMap<mlir::AffineExpr, Interval> intervals;
};

/// The value of `expr` for the given values of its variables.
int64_t evaluate(mlir::AffineExpr expr, llvm::ArrayRef<int64_t> variables);

/// Whether a map has no symbols, multiplies only by constants and divides only by positive ones.
bool isIndexMap(mlir::AffineMap map);

} // namespace cg

#endif
