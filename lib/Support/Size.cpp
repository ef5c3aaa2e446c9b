// Arithmetic on sizes, which keeps them canonical, and proofs of their signs.

#include "SizeNode.h"

#include <numeric>

using namespace mlir;
using llvm::divideFloorSigned;

namespace cg {

using Kind = Size::Kind;
using Term = Polynomial::Term;

Size Size::add(Size a, Size b) {
  if (int64_t sum = 0; a.isConstant() && b.isConstant())
    return llvm::AddOverflow(a.word, b.word, sum) ? (a.word < 0 ? lowest : INT64_MAX) : sum;
  if (a == 0 || b == 0)
    return a == 0 ? b : a;
  Polynomial sum(a);
  for (const Term &term : Polynomial(b).terms)
    sum.add(term);
  return sum.toSize();
}

Size Size::multiply(Size a, Size b) {
  if (int64_t product = 0; a.isConstant() && b.isConstant())
    return llvm::MulOverflow(a.word, b.word, product)
               ? ((a.word < 0) != (b.word < 0) ? lowest : INT64_MAX)
               : product;
  if (a == 1 || b == 1)
    return a == 1 ? b : a;
  Polynomial product, other(b);
  for (const Term &term : Polynomial(a).terms)
    product.addProduct(term, other);
  return product.toSize();
}

int64_t Size::getKnownDivisor() const {
  if (isConstant())
    return std::abs(word);
  int64_t divisor = 0;
  for (const Term &term : Polynomial(*this).terms)
    divisor = std::gcd(divisor, term.coefficient);
  return divisor;
}

int64_t getCommonDivisor(int64_t limit, Size size) {
  return std::gcd(limit, size.getKnownDivisor());
}

SizeDivision divideForms(Size dividend, Size divisor) {
  if (dividend.isConstant() && divisor.isConstant()) {
    int64_t quotient = divideFloorSigned(dividend.hint(), divisor.hint());
    return {quotient, dividend.hint() - quotient * divisor.hint()};
  }
  Polynomial rest(dividend), whole(divisor), quotient, remainder;
  const Term &lead = whole.terms.front();
  while (!rest.terms.empty()) {
    Term term = rest.terms.front(), factor{term.coefficient / lead.coefficient, {}};
    if (term.atoms.empty() && lead.atoms.empty())
      factor.coefficient = divideFloorSigned(term.coefficient, lead.coefficient);
    else if (term.coefficient % lead.coefficient != 0 ||
             !std::ranges::includes(term.atoms, lead.atoms, precedesInForm))
      factor.coefficient = 0;
    if (factor.coefficient == 0) {
      remainder.add(term);
      rest.terms.erase(rest.terms.begin());
      continue;
    }
    std::ranges::set_difference(term.atoms, lead.atoms, std::back_inserter(factor.atoms),
                                precedesInForm);
    quotient.add(factor);
    rest.addProduct({-factor.coefficient, factor.atoms}, whole);
  }
  return {quotient.toSize(), remainder.toSize()};
}

static Size createQuotient(Size dividend, Size divisor) {
  int64_t least = std::max<int64_t>(divisor.min(), 1), most = std::max(divisor.max(), least);
  int64_t min = divideFloorSigned(dividend.min(), dividend.min() < 0 ? least : most);
  int64_t max = divideFloorSigned(dividend.max(), dividend.max() < 0 ? most : least);
  // A bound that has saturated says nothing of the quotient.
  min = dividend.min() == Size::lowest ? Size::lowest : min;
  max = dividend.max() == INT64_MAX ? INT64_MAX : max;
  if (min == max)
    return min;
  int64_t hint = divideFloorSigned(dividend.hint(), std::max<int64_t>(divisor.hint(), 1));
  MLIRContext *context = (dividend.isConstant() ? divisor : dividend).getContext();
  return SizeNode::intern({context, Kind::Quotient, {dividend, divisor}, min, max, hint});
}

/// `divisor` divides no term of `dividend`, whose constant is below it.
static Size divideByConstant(Size dividend, int64_t divisor) {
  Polynomial terms(dividend);
  int64_t common = divisor;
  for (const Term &term : terms.terms)
    if (!term.atoms.empty())
      common = std::gcd(common, term.coefficient);
  if (common > 1)
    return divideForms(dividend, common).quotient / (divisor / common);
  // A quotient of a quotient is one quotient, so a chain of strided windows stays short.
  for (const Term &term : terms.terms) {
    if (term.coefficient != 1 || term.atoms.size() != 1 ||
        term.atoms[0].getKind() != Kind::Quotient)
      continue;
    ArrayRef<Size> inner = term.atoms[0].getOperands();
    if (inner[1].isConstant() && llvm::isInt<40>((inner[1] * divisor).hint()))
      return (inner[0] + (dividend - term.atoms[0]) * inner[1]) / (inner[1] * divisor);
  }
  return createQuotient(dividend, divisor);
}

Size Size::divide(Size a, Size b) {
  if (b == 0)
    return 0;
  auto [quotient, remainder] = divideForms(a, b);
  if (remainder == 0 || (remainder.isConstant() && b.isConstant()))
    return quotient;
  if (b.isConstant())
    return quotient + divideByConstant(remainder, b.word);
  // A divisor is positive, whatever the ranges of its symbols allow.
  int64_t least = std::max(b.min(), b.getKnownDivisor());
  if (isKnownNonNegative(remainder) && (remainder.max() < least || isKnownLess(remainder, b)))
    return quotient;
  if (isKnownLess(remainder, 0) && (-remainder.min() <= least || isKnownAtMost(-remainder, b)))
    return quotient - 1;
  return quotient + createQuotient(remainder, b);
}

static Size createExtreme(Kind kind, Size a, Size b) {
  bool isMinimum = kind == Kind::Minimum;
  if (isKnownAtMost(a, b))
    return isMinimum ? a : b;
  if (isKnownAtMost(b, a))
    return isMinimum ? b : a;
  if (precedesInForm(a, b))
    std::swap(a, b);
  auto choose = [&](int64_t x, int64_t y) { return isMinimum ? std::min(x, y) : std::max(x, y); };
  return SizeNode::intern({a.getContext(),
                           kind,
                           {a, b},
                           choose(a.min(), b.min()),
                           choose(a.max(), b.max()),
                           choose(a.hint(), b.hint())});
}

Size minimum(Size a, Size b) { return createExtreme(Kind::Minimum, a, b); }
Size maximum(Size a, Size b) { return createExtreme(Kind::Maximum, a, b); }

Size getReciprocal(Size divisor) {
  int64_t hint = std::max<int64_t>(divisor.hint(), 1), shift = 31 + llvm::Log2_64_Ceil(hint);
  hint = shift > 62 ? 0 : shift << 32 | ceilDiv(int64_t(1) << shift, hint);
  if (divisor.isConstant())
    return hint;
  return SizeNode::intern(
      {divisor.getContext(), Kind::Reciprocal, divisor, 0, int64_t(63) << 32, hint});
}

/// The constant and the atoms that every term of `size` has.
static Term getSharedTerm(Size size) {
  Polynomial polynomial(size);
  Term shared{size.getKnownDivisor(), polynomial.terms.front().atoms};
  for (const Term &term : polynomial.terms) {
    SmallVector<Size, 3> both;
    std::ranges::set_intersection(shared.atoms, term.atoms, std::back_inserter(both),
                                  precedesInForm);
    shared.atoms = both;
  }
  return shared;
}

Size getCommonFactor(Size a, Size b) {
  if (a.isConstant() || b.isConstant())
    return a == 0 ? b : b == 0 ? a : std::gcd(a.getKnownDivisor(), b.getKnownDivisor());
  Term x = getSharedTerm(a), y = getSharedTerm(b);
  Term shared{std::gcd(x.coefficient, y.coefficient), {}};
  std::ranges::set_intersection(x.atoms, y.atoms, std::back_inserter(shared.atoms), precedesInForm);
  Size restOfA = a / x.toSize(), restOfB = b / y.toSize();
  Size rest = isKnownMultiple(restOfB, restOfA)   ? restOfA
              : isKnownMultiple(restOfA, restOfB) ? restOfB
                                                  : 1;
  return shared.toSize() * (rest.hint() < 0 ? -rest : rest);
}

Size Size::replaceSymbols(function_ref<Size(Size)> getReplacement) const {
  Shape operands = llvm::map_to_vector(
      getOperands(), [&](Size operand) { return operand.replaceSymbols(getReplacement); });
  switch (getKind()) {
  case Kind::Constant:
    return *this;
  case Kind::Symbol:
    return getReplacement(*this);
  case Kind::Product:
    return std::accumulate(operands.begin(), operands.end(), Size(1), std::multiplies<>());
  case Kind::Sum:
    return std::accumulate(operands.begin(), operands.end(), Size(0));
  case Kind::Quotient:
    return operands[0] / operands[1];
  case Kind::Reciprocal:
    return getReciprocal(operands[0]);
  default:
    return createExtreme(getKind(), operands[0], operands[1]);
  }
}

static bool proveNonNegative(Size size, int depth);

/// Proves `factor * atom + rest >= 0`, by putting the worst that the atom can be in its place.
static bool proveWithout(Size atom, Size factor, Size rest, int depth) {
  ArrayRef<Size> operands = atom.getOperands();
  bool grows = factor.min() >= 0, shrinks = factor.max() <= 0;
  if (atom.getKind() != Kind::Quotient) {
    auto holdsAt = [&](Size operand) { return proveNonNegative(factor * operand + rest, depth); };
    return (atom.getKind() == Kind::Maximum ? grows : shrinks) ? llvm::any_of(operands, holdsAt)
                                                               : llvm::all_of(operands, holdsAt);
  }
  // The divisor times the atom is the dividend, less at most the divisor less one.
  Size divisor = operands[1], scale = isKnownMultiple(factor, divisor) ? 1 : divisor;
  Size worst = grows ? operands[0] - divisor + 1 : operands[0];
  return (grows || shrinks) && scale.isConstant() && divisor.min() > 0 &&
         proveNonNegative(factor * scale / divisor * worst + (rest + 1) * scale - 1, depth);
}

static bool proveNonNegative(Size size, int depth) {
  if (size.min() >= 0 || size.hint() < 0 || size.max() < 0 || depth == 0)
    return size.min() >= 0;
  // Minima and maxima go first, since replacing one loses nothing, and may let quotients cancel.
  Size chosen;
  for (const Term &term : Polynomial(size).terms)
    for (Size atom : term.atoms)
      if (llvm::is_contained({Kind::Quotient, Kind::Minimum, Kind::Maximum}, atom.getKind()) &&
          atom.getKind() > chosen.getKind())
        chosen = atom;
  if (chosen.isConstant())
    return false;
  auto [factor, rest] = divideForms(size, chosen);
  return proveWithout(chosen, factor, rest, depth - 1);
}

bool isKnownNonNegative(Size size) {
  constexpr int maxAtoms = 6;
  return proveNonNegative(size, maxAtoms);
}

} // namespace cg
