// Reading constant tensors, and evaluating scalar ops on constants.

#ifndef CG_ANALYSIS_CONSTANTS_H
#define CG_ANALYSIS_CONSTANTS_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Operation.h"

namespace cg {

/// The elements of a constant, as a buffer stores them: row-major, with a byte for each boolean.
class ConstantData {
public:
  /// Fails if `value` is not dense, or is a resource that is elided or of the wrong size.
  static std::optional<ConstantData> get(mlir::ElementsAttr value);
  static std::optional<ConstantData> get(mlir::Value tensor);
  static ConstantData borrow(mlir::Type element, llvm::ArrayRef<char> bytes);

  /// All the bytes, or those of one element for a splat.
  llvm::ArrayRef<char> getBytes() const { return owned.empty() ? borrowed : llvm::ArrayRef(owned); }
  bool isSplat() const;
  mlir::TypedAttr getElement(int64_t position) const;

private:
  mlir::Type element;
  llvm::ArrayRef<char> borrowed;
  std::vector<char> owned;
};

/// The value of every element of `tensor`, if it is a constant with only one.
mlir::TypedAttr getSplatValue(mlir::Value tensor);

/// The result of an `arith` or `math` op on the given operands, or null if MLIR cannot fold it.
mlir::TypedAttr foldScalarOp(mlir::Operation *op, llvm::ArrayRef<mlir::Attribute> operands);

} // namespace cg

#endif
