// Pattern matching on scalars, across views and generics.

#ifndef CG_ANALYSIS_ELEMENT_H
#define CG_ANALYSIS_ELEMENT_H

#include "cg/Analysis/NormalForm.h"

namespace cg {

/// One element of a tensor, at a symbolic index, followed back to what computes it: a scalar op
/// in some generic, or a tensor that is neither a view nor elementwise.
class Element {
public:
  Element(IndexSpace &space, mlir::Value tensor, Index index);

  template <typename Op>
  Op get() const {
    return value.getDefiningOp<Op>();
  }
  /// The result of the scalar op, or the tensor reached.
  mlir::Value getValue() const { return value; }
  /// An operand of the scalar op.
  Element operator[](unsigned operand) const;
  /// The operand of the scalar op if that is an `Op`, and otherwise this element.
  template <typename Op>
  Element skip() const {
    return get<Op>() ? (*this)[0] : *this;
  }
  bool operator==(const Element &other) const {
    return value == other.value && index == other.index;
  }
  /// The index in the tensor reached, or the loop index of the scalar op.
  const Index &getIndex() const { return index; }

  /// The tensor that holds this element, seen through views; null for a value inside a body.
  mlir::Value getHolder() const { return holder; }
  /// The index of this element in its holder.
  const Index &getHolderIndex() const { return holderIndex; }

  /// The value, if it is the same for the whole range of every variable.
  mlir::TypedAttr fold() const;
  std::optional<double> foldToFloat() const;

private:
  void resolve();
  mlir::AffineExpr toAffine(int depth) const;
  mlir::AffineExpr joinAffine(ConcatOp concat, int depth) const;
  mlir::TypedAttr fold(int depth) const;
  mlir::TypedAttr foldUniform(int depth) const;

  IndexSpace *space;
  mlir::Value value, holder;
  Index index, holderIndex;
};

/// The affine form of a 64-bit constant, a size or index arithmetic, given those of its operands;
/// null if there is none, or if it might overflow.
mlir::AffineExpr getAffineResult(IndexSpace &space, mlir::Operation *op,
                                 llvm::ArrayRef<mlir::AffineExpr> loopIndex,
                                 llvm::function_ref<mlir::AffineExpr(unsigned)> getOperand);

} // namespace cg

#endif
