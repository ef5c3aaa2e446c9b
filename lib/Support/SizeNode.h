// How symbolic sizes are stored, and the form that their arithmetic works on.

#ifndef CG_LIB_SUPPORT_SIZENODE_H
#define CG_LIB_SUPPORT_SIZENODE_H

#include "cg/Support/Size.h"

namespace cg {

/// Equal sizes share one node, which lasts as long as the context.
struct SizeNode {
  static const SizeNode &of(Size size);
  /// The size of the node that equals `node` but for its number, which is added if there is none.
  static Size intern(const SizeNode &node);
  static Size getByNumber(mlir::MLIRContext *context, unsigned number);

  mlir::MLIRContext *context;
  Size::Kind kind;
  llvm::ArrayRef<Size> operands;
  int64_t min, max, hint;
  llvm::StringRef name;
  unsigned number = 0;
};

/// A sum of terms, from the highest degree down. No two have the same atoms, and none is zero.
struct Polynomial {
  struct Term {
    int64_t coefficient;
    /// In the order of `precedesInForm`, and repeated for a power.
    llvm::SmallVector<Size, 3> atoms;

    Size toSize() const;
  };

  Polynomial() = default;
  explicit Polynomial(Size size);

  void add(const Term &term);
  /// Adds `factor * other`.
  void addProduct(const Term &factor, const Polynomial &other);
  Size toSize() const;

  llvm::SmallVector<Term> terms;
};

} // namespace cg

#endif
