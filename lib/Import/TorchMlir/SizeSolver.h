// What a model's ops demand of the sizes of its inputs.

#ifndef CG_LIB_IMPORT_TORCHMLIR_SIZESOLVER_H
#define CG_LIB_IMPORT_TORCHMLIR_SIZESOLVER_H

#include "cg/Dialect/CG/CGOps.h"
#include "llvm/ADT/MapVector.h"

namespace cg {

/// Meets each requirement by replacing a symbol where it can: by an expression of the others, by a
/// multiple of a new one, or by one with a narrower range. What is left over becomes a guard.
class SizeSolver {
public:
  explicit SizeSolver(llvm::ArrayRef<Size> symbols = {}) : symbols(symbols) {}

  /// `size` in terms of the symbols that have not been replaced.
  Size resolve(Size size) const;
  Shape resolve(llvm::ArrayRef<Size> sizes) const;

  /// These fail if no sizes can meet the requirement.
  mlir::LogicalResult requireAtMost(Size a, Size b, const llvm::Twine &rule);
  mlir::LogicalResult requireEqual(Size a, Size b, const llvm::Twine &rule);

  size_t countReplacements() const { return replacements.size(); }
  void forgetGuards() { guards.clear(); }
  /// Gives each symbol a hint, as near to `preferred` as the guards allow. From then on no symbol
  /// is replaced, so all further requirements become guards.
  mlir::LogicalResult settle(int64_t preferred);

  llvm::ArrayRef<Size> getSymbols() const { return symbols; }
  llvm::SmallVector<Guard> getGuards() const;

private:
  void replace(Size symbol, Size value);
  Size findEliminable(Size difference) const;
  bool tryFactoring(Size difference);
  mlir::LogicalResult narrow(Size symbol, Size holds);
  mlir::LogicalResult require(Size holds, const std::string &rule);

  Shape symbols;
  llvm::DenseMap<Size, Size> replacements;
  llvm::MapVector<Size, std::string> guards;
  bool isSettled = false;
};

} // namespace cg

#endif
