// Writes sizes into a plan: constants as they are, and others as numbers of its expressions.

#ifndef CG_LIB_TARGET_PLAN_EXPRESSIONS_H
#define CG_LIB_TARGET_PLAN_EXPRESSIONS_H

#include "cg/Dialect/CG/CGOps.h"
#include "cg/Target/Plan.h"

#include <map>

namespace cg {

class Expressions {
public:
  /// Takes the symbols and the guards that `function` declares. Other symbols follow as they come.
  Expressions(plan::PlanT &table, mlir::Operation *function);

  /// The word for a field of this width, with its top bit set if it numbers an expression.
  template <typename Word = uint64_t>
  Word encode(Size size) {
    using Unsigned = std::make_unsigned_t<Word>;
    constexpr Unsigned topBit = Unsigned(1) << (8 * sizeof(Word) - 1);
    return static_cast<Word>(size.isConstant() ? size.hint() : topBit | add(size));
  }
  std::vector<int64_t> encode(llvm::ArrayRef<Size> sizes);

  /// Notes each symbol that a dimension of this input tells.
  void noteInput(size_t binding, llvm::ArrayRef<Size> shape);

private:
  uint32_t add(Size size);
  uint32_t add(plan::Operator op, int64_t lhs, int64_t rhs = 0);
  size_t addSymbol(Size symbol);

  plan::PlanT &table;
  llvm::DenseMap<Size, uint32_t> numbers, symbols;
  /// Sums that start alike, as the offsets of successive pools do, share their first terms.
  std::map<std::tuple<plan::Operator, int64_t, int64_t>, uint32_t> operations;
};

} // namespace cg

#endif
