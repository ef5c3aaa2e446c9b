// Sizes, strides and offsets that may depend on symbols, whose values each call chooses.

#ifndef CG_SUPPORT_SIZE_H
#define CG_SUPPORT_SIZE_H

#include "mlir/IR/AffineExpr.h"
#include "mlir/IR/Diagnostics.h"
#include "llvm/ADT/DenseMapInfo.h"
#include "llvm/ADT/SmallVector.h"

#include <concepts>
#include <optional>

namespace cg {

struct SizeNode;

/// An integer, or a polynomial in a canonical form. The polynomial's *atoms* are symbols, and
/// quotients, minima and maxima of other sizes. A symbol has a range, and a *hint* within it.
///
/// A size converts to no integer and has no order, so each use must say what it needs: `hint()` for
/// a cost model, `min()` or `max()` for a bound, or one of the `isKnown` functions for a proof.
/// `==` compares forms. So equal sizes are equal in every call, and unequal ones may be too.
class Size {
public:
  enum class Kind : uint8_t {
    Constant,
    Symbol,
    /// Its operands are a constant, and then atoms.
    Product,
    Sum,
    Quotient,
    Minimum,
    Maximum,
    Reciprocal
  };

  /// Negative constants stop here, and the words below hold the addresses of nodes.
  static constexpr int64_t lowest = -(int64_t(1) << 62);
  static constexpr int64_t defaultHint = 64;

  constexpr Size() = default;
  template <std::integral Integer>
  constexpr Size(Integer value) : word(std::max(static_cast<int64_t>(value), lowest)) {}

  /// The hint is moved into the range, and above 1 if that allows, so that strides keep their
  /// order.
  static Size getSymbol(mlir::MLIRContext *context, llvm::StringRef name, int64_t min, int64_t max,
                        int64_t hint = defaultHint);

  bool isConstant() const { return word >= lowest || word == INT64_MIN; }
  std::optional<int64_t> getConstant() const {
    return isConstant() ? std::optional(word) : std::nullopt;
  }
  /// The value when each symbol has its hint.
  int64_t hint() const { return isConstant() ? word : getSymbolicHint(); }
  /// Inclusive bounds over the ranges of the symbols. They may be loose.
  int64_t min() const { return isConstant() ? word : getSymbolicMin(); }
  int64_t max() const { return isConstant() ? word : getSymbolicMax(); }
  /// The largest constant that is known to divide it, or 0 for 0.
  int64_t getKnownDivisor() const;

  Kind getKind() const;
  llvm::ArrayRef<Size> getOperands() const;
  /// Of a symbol.
  llvm::StringRef getName() const;
  /// Null for a constant.
  mlir::MLIRContext *getContext() const;

  Size replaceSymbols(llvm::function_ref<Size(Size)> getReplacement) const;

  /// Prints each symbol by `printSymbol`, and by default as its name.
  void print(llvm::raw_ostream &out, llvm::function_ref<void(Size)> printSymbol = nullptr) const;
  std::string str() const;

  /// Constants saturate. `/` rounds down and needs a positive divisor, and `%` is what it leaves.
  friend Size operator+(Size a, Size b) { return add(a, b); }
  friend Size operator-(Size a, Size b) { return add(a, multiply(b, -1)); }
  friend Size operator-(Size a) { return multiply(a, -1); }
  friend Size operator*(Size a, Size b) { return multiply(a, b); }
  friend Size operator/(Size a, Size b) { return divide(a, b); }
  friend Size operator%(Size a, Size b) { return a - a / b * b; }
  Size &operator+=(Size other) { return *this = *this + other; }
  Size &operator-=(Size other) { return *this = *this - other; }
  Size &operator*=(Size other) { return *this = *this * other; }
  Size &operator/=(Size other) { return *this = *this / other; }
  friend bool operator==(Size a, Size b) { return a.word == b.word; }
  // NOLINTNEXTLINE(readability-identifier-naming): LLVM looks for this name.
  friend llvm::hash_code hash_value(Size size) { return llvm::hash_value(size.word); }

private:
  friend struct SizeNode;

  static Size add(Size a, Size b);
  static Size multiply(Size a, Size b);
  static Size divide(Size a, Size b);
  int64_t getSymbolicHint() const;
  int64_t getSymbolicMin() const;
  int64_t getSymbolicMax() const;

  int64_t word = 0;
};

using Shape = llvm::SmallVector<Size>;

/// Gives `context` the table that holds its sizes. The cg dialect does so when it is loaded.
void registerSizes(mlir::MLIRContext *context);

/// The same memory, seen as sizes. No number may be below `Size::lowest`, except MLIR's `?`.
inline llvm::ArrayRef<Size> asSizes(llvm::ArrayRef<int64_t> numbers) {
  static_assert(sizeof(Size) == sizeof(int64_t));
  return {reinterpret_cast<const Size *>(numbers.data()), numbers.size()};
}
/// A copy that lasts as long as `context`.
llvm::ArrayRef<Size> internSizes(mlir::MLIRContext *context, llvm::ArrayRef<Size> sizes);

/// Each one once, in order of appearance.
Shape findSymbols(Size size);
bool areConstant(llvm::ArrayRef<Size> sizes);
llvm::SmallVector<int64_t> getHints(llvm::ArrayRef<Size> sizes);

inline int64_t ceilDiv(std::integral auto a, std::integral auto b) {
  return llvm::divideCeilSigned(static_cast<int64_t>(a), static_cast<int64_t>(b));
}
inline Size ceilDiv(Size a, Size b) { return (a + b - 1) / b; }
inline Size roundUp(Size size, int64_t multiple) { return ceilDiv(size, multiple) * multiple; }
Size minimum(Size a, Size b);
Size maximum(Size a, Size b);
/// A multiplier and a shift that divide by `divisor`, in one word. Plan.fbs has the formula.
Size getReciprocal(Size divisor);

/// `dividend = quotient * divisor + remainder`, with as much in the quotient as the forms allow.
/// Only for constants is the remainder sure to be in `[0, divisor)`.
struct SizeDivision {
  Size quotient, remainder;
};
SizeDivision divideForms(Size dividend, Size divisor);
inline bool isKnownMultiple(Size size, Size divisor) {
  return size == 0 || (divisor != 0 && divideForms(size, divisor).remainder == 0);
}
/// A factor of both. For constants it is the greatest.
Size getCommonFactor(Size a, Size b);
/// The greatest factor of `limit` that is known to divide `size`.
int64_t getCommonDivisor(int64_t limit, Size size);

bool isKnownNonNegative(Size size);
inline bool isKnownAtMost(Size a, Size b) { return isKnownNonNegative(b - a); }
inline bool isKnownLess(Size a, Size b) { return isKnownNonNegative(b - a - 1); }

/// A total order by form, which does not depend on addresses.
bool precedesInForm(Size a, Size b);

/// In an affine expression, a size is a constant or a multiple of a symbol. That symbol's position
/// is the number of its node, so it means the same in every expression of the context.
mlir::AffineExpr toAffine(mlir::MLIRContext *context, Size size);
/// `expr` must have no dimensions.
Size toSize(mlir::AffineExpr expr);

// The constraint keeps these from competing with MLIR's own operators for integers.
template <std::same_as<Size> S>
mlir::AffineExpr operator+(mlir::AffineExpr a, S b) {
  return a + toAffine(a.getContext(), b);
}
template <std::same_as<Size> S>
mlir::AffineExpr operator-(mlir::AffineExpr a, S b) {
  return a + toAffine(a.getContext(), -b);
}
template <std::same_as<Size> S>
mlir::AffineExpr operator*(mlir::AffineExpr a, S b) {
  return a * toAffine(a.getContext(), b);
}
template <std::same_as<Size> S>
mlir::AffineExpr operator%(mlir::AffineExpr a, S b) {
  return a % toAffine(a.getContext(), b);
}
template <std::same_as<Size> S>
mlir::AffineExpr operator+(S a, mlir::AffineExpr b) {
  return b + a;
}
template <std::same_as<Size> S>
mlir::AffineExpr operator-(S a, mlir::AffineExpr b) {
  return -b + a;
}
inline mlir::AffineExpr floorDiv(mlir::AffineExpr a, Size b) {
  return a.floorDiv(toAffine(a.getContext(), b));
}

mlir::Diagnostic &operator<<(mlir::Diagnostic &diagnostic, std::same_as<Size> auto size) {
  return diagnostic << size.str();
}
/// As in `[2, s0 + 1]`.
std::string toString(llvm::ArrayRef<Size> sizes);

} // namespace cg

template <>
struct llvm::DenseMapInfo<cg::Size> {
  static cg::Size getEmptyKey() { return cg::Size::lowest; }
  static cg::Size getTombstoneKey() { return cg::Size::lowest + 1; }
  static unsigned getHashValue(cg::Size size) { return hash_value(size); }
  static bool isEqual(cg::Size a, cg::Size b) { return a == b; }
};

#endif
