#include "cg/Support/IndexSpace.h"
#include "cg/Support/Strides.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;

namespace cg {

void LinearForm::add(AffineExpr atom, Size coefficient) {
  auto *found = llvm::find_if(terms, [&](Term term) { return term.atom == atom; });
  if (found == terms.end())
    found = &terms.emplace_back(atom, 0);
  found->coefficient += coefficient;
  if (found->coefficient == 0)
    terms.erase(found);
}

void LinearForm::add(const LinearForm &other, Size factor) {
  for (Term term : other.terms)
    add(term.atom, term.coefficient * factor);
  constant += other.constant * factor;
}

Size LinearForm::getCoefficient(AffineExpr atom) const {
  const auto *found = llvm::find_if(terms, [&](Term term) { return term.atom == atom; });
  return found == terms.end() ? Size(0) : found->coefficient;
}

namespace {

/// An atom of the form `operand floordiv divisor` or `operand mod divisor`.
struct Division {
  AffineExpr operand;
  Size divisor;
};

std::optional<Division> matchDivision(AffineExpr atom, AffineExprKind kind) {
  if (atom.getKind() != kind)
    return std::nullopt;
  return Division{cast<AffineBinaryOpExpr>(atom).getLHS(), getDivisor(atom)};
}

std::optional<Division> matchLoneDivision(const LinearForm &form, AffineExprKind kind) {
  if (form.terms.size() != 1 || form.terms[0].coefficient != 1 || form.constant != 0)
    return std::nullopt;
  return matchDivision(form.terms[0].atom, kind);
}

/// A total order by structure, so that printed IR does not depend on addresses.
bool precedes(AffineExpr a, AffineExpr b) {
  if (a.getKind() != b.getKind())
    return a.getKind() > b.getKind();
  if (auto variable = dyn_cast<AffineDimExpr>(a))
    return variable.getPosition() < cast<AffineDimExpr>(b).getPosition();
  if (isa<AffineConstantExpr, AffineSymbolExpr>(a))
    return precedesInForm(toSize(a), toSize(b));
  auto x = cast<AffineBinaryOpExpr>(a), y = cast<AffineBinaryOpExpr>(b);
  return x.getLHS() != y.getLHS() ? precedes(x.getLHS(), y.getLHS())
                                  : precedes(x.getRHS(), y.getRHS());
}

/// Writes `form` as `high * radix + low`, with in `high` all that `radix` divides.
void split(const LinearForm &form, Size radix, LinearForm &high, LinearForm &low) {
  auto [quotient, remainder] = divideForms(form.constant, radix);
  // Long division leaves a negative constant if it takes too much, as from `2 * radix - 1`.
  bool isShort = quotient != 0 && remainder.max() < 0;
  high = {{}, isShort ? quotient - 1 : quotient};
  low = {{}, isShort ? remainder + radix : remainder};
  for (auto [atom, coefficient] : form.terms) {
    if (isKnownMultiple(coefficient, radix))
      high.add(atom, coefficient / radix);
    else
      low.add(atom, coefficient);
  }
}

/// Makes a form of `expr`, which MLIR may have rewritten while building it, without simplifying.
LinearForm decompose(AffineExpr expr) {
  if (expr.isSymbolicOrConstant())
    return {{}, toSize(expr)};
  LinearForm form;
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (expr.getKind() == AffineExprKind::Add) {
    form = decompose(binary.getLHS());
    form.add(decompose(binary.getRHS()), 1);
  } else if (expr.getKind() == AffineExprKind::Mul) {
    form.add(decompose(binary.getLHS()), toSize(binary.getRHS()));
  } else {
    form.add(expr, 1);
  }
  return form;
}

} // namespace

AffineExpr IndexSpace::getConstant(Size value) const { return toAffine(context, value); }

AffineExpr IndexSpace::addVariable(Size size) {
  sizes.push_back(size.max() < 1 ? 1 : size);
  return getAffineDimExpr(sizes.size() - 1, context);
}

Index IndexSpace::addVariables(ArrayRef<Size> shape) {
  return llvm::map_to_vector(shape, [&](Size size) { return addVariable(size); });
}

AffineExpr IndexSpace::build(LinearForm form) const {
  llvm::sort(form.terms, [](auto a, auto b) { return precedes(a.atom, b.atom); });
  AffineExpr sum = getConstant(0);
  for (auto [atom, coefficient] : form.terms)
    sum = sum + atom * coefficient;
  return sum + form.constant;
}

AffineExpr IndexSpace::simplify(AffineExpr expr) { return build(getLinearForm(expr)); }

LinearForm IndexSpace::getLinearForm(AffineExpr expr) {
  if (auto found = forms.find(expr); found != forms.end())
    return found->second;
  LinearForm form;
  if (expr.isSymbolicOrConstant()) {
    form.constant = toSize(expr);
  } else if (auto variable = dyn_cast<AffineDimExpr>(expr)) {
    if (sizes[variable.getPosition()].max() > 1)
      form.add(expr, 1);
  } else {
    auto binary = cast<AffineBinaryOpExpr>(expr);
    LinearForm lhs = getLinearForm(binary.getLHS()), rhs = getLinearForm(binary.getRHS());
    switch (expr.getKind()) {
    case AffineExprKind::Add:
      form = lhs;
      form.add(rhs, 1);
      break;
    case AffineExprKind::Mul:
      form.add(lhs, rhs.constant);
      break;
    case AffineExprKind::Mod:
      form = remainder(lhs, rhs.constant);
      break;
    case AffineExprKind::CeilDiv:
      lhs.constant += rhs.constant - 1;
      [[fallthrough]];
    default:
      form = divide(lhs, rhs.constant);
    }
    while (mergeDigits(form)) {
    }
  }
  return forms[expr] = form;
}

/// Finds a factor `radix` of `divisor` with `form = high * radix + low` and `0 <= low < radix`.
bool IndexSpace::splitOffDigit(const LinearForm &form, Size divisor, Size &radix, LinearForm &high,
                               LinearForm &low) {
  Shape coefficients = llvm::map_to_vector(form.terms, [](auto term) { return term.coefficient; });
  llvm::stable_sort(coefficients,
                    [](Size a, Size b) { return std::abs(a.hint()) > std::abs(b.hint()); });
  radix = divisor;
  for (Size coefficient : coefficients) {
    radix = getCommonFactor(radix, coefficient);
    if (radix == 1)
      return false;
    split(form, radix, high, low);
    if (getInterval(low).isWithin(radix))
      return true;
  }
  return false;
}

/// The quotient, if it is the same for all values of the variables.
std::optional<Size> IndexSpace::findOnlyQuotient(const LinearForm &form, Size divisor) {
  Interval bounds = getInterval(form);
  if (bounds.isWithin(divisor))
    return 0;
  Size quotient = bounds.min / divisor;
  return quotient == bounds.max / divisor ? std::optional(quotient) : std::nullopt;
}

LinearForm IndexSpace::divide(const LinearForm &form, Size divisor) {
  LinearForm quotient, rest, high, low;
  split(form, divisor, quotient, rest);
  Size radix = 0;
  auto inner = matchLoneDivision(rest, AffineExprKind::FloorDiv);
  auto modulo = matchLoneDivision(rest, AffineExprKind::Mod);
  if (std::optional<Size> only = findOnlyQuotient(rest, divisor))
    quotient.constant += *only;
  else if (splitOffDigit(rest, divisor, radix, high, low))
    quotient.add(divide(high, divisor / radix), 1);
  else if (inner)
    quotient.add(divide(getLinearForm(inner->operand), inner->divisor * divisor), 1);
  else if (modulo && isKnownMultiple(modulo->divisor, divisor))
    quotient.add(
        remainder(divide(getLinearForm(modulo->operand), divisor), modulo->divisor / divisor), 1);
  else
    quotient.add(decompose(floorDiv(build(rest), divisor)), 1);
  return quotient;
}

LinearForm IndexSpace::remainder(const LinearForm &form, Size divisor) {
  LinearForm rest, high, low;
  split(form, divisor, high, rest);
  if (std::optional<Size> only = findOnlyQuotient(rest, divisor)) {
    rest.constant -= *only * divisor;
    return rest;
  }
  if (Size radix = 0; splitOffDigit(rest, divisor, radix, high, low)) {
    low.add(remainder(high, divisor / radix), radix);
    return low;
  }
  for (auto [atom, coefficient] : rest.terms) {
    // An inner remainder only removes multiples of what is removed here anyway.
    auto inner = matchDivision(atom, AffineExprKind::Mod);
    if (inner && isKnownMultiple(inner->divisor * coefficient, divisor)) {
      LinearForm unwrapped = rest;
      unwrapped.add(atom, -coefficient);
      unwrapped.add(getLinearForm(inner->operand), coefficient);
      return remainder(unwrapped, divisor);
    }
  }
  return decompose(build(rest) % divisor);
}

/// A low digit may have been simplified beyond recognition, since a remainder drops all multiples
/// of its divisor. The quotient in the `high` digit, which may be `(x / c + carry) % b`, still has
/// `x`.
bool IndexSpace::mergeIntoHighDigit(LinearForm &form, LinearForm::Term high) {
  auto wrapped = matchDivision(high.atom, AffineExprKind::Mod);
  LinearForm digits = wrapped ? getLinearForm(wrapped->operand) : LinearForm{{{high.atom, 1}}};
  for (auto [atom, factor] : digits.terms) {
    auto quotient = matchDivision(atom, AffineExprKind::FloorDiv);
    if (!quotient || factor != 1 || !isKnownMultiple(high.coefficient, quotient->divisor))
      continue;
    LinearForm whole = getLinearForm(quotient->operand), low = remainder(whole, quotient->divisor);
    Size weight = high.coefficient / quotient->divisor;
    if (low.terms.empty() || !llvm::all_of(low.terms, [&](auto term) {
          return form.getCoefficient(term.atom) == term.coefficient * weight;
        }))
      continue;
    whole.add(digits, quotient->divisor);
    whole.add(atom, -quotient->divisor);
    LinearForm joined = form;
    joined.add(high.atom, -high.coefficient);
    joined.add(low, -weight);
    joined.add(wrapped ? remainder(whole, wrapped->divisor * quotient->divisor) : whole, weight);
    if (joined.getCoefficient(high.atom) != 0)
      continue;
    form = joined;
    return true;
  }
  return false;
}

/// Rejoins one pair of adjacent digits: `x / c * c + x % c` is `x`, and `x / c % b * c + x % c`
/// is `x % (b * c)`.
bool IndexSpace::mergeDigits(LinearForm &form) {
  for (auto [atom, coefficient] : SmallVector<LinearForm::Term>(form.terms)) {
    auto low = matchDivision(atom, AffineExprKind::Mod);
    if (!low)
      continue;
    LinearForm whole = getLinearForm(low->operand), quotient = divide(whole, low->divisor);
    Size weight = coefficient * low->divisor;
    auto tryReplace = [&](const LinearForm &high, auto makeJoined) {
      if (high.terms.empty() || !llvm::all_of(high.terms, [&](auto term) {
            return term.atom != atom && form.getCoefficient(term.atom) == term.coefficient * weight;
          }))
        return false;
      LinearForm joined = form;
      joined.add(high, -weight);
      joined.add(atom, -coefficient);
      joined.add(makeJoined(), coefficient);
      // Requiring progress keeps this from undoing a split forever.
      if (joined.getCoefficient(atom) != 0)
        return false;
      form = joined;
      return true;
    };
    if (tryReplace(quotient, [&] { return whole; }))
      return true;
    for (auto [other, otherWeight] : SmallVector<LinearForm::Term>(form.terms)) {
      auto high = matchDivision(other, AffineExprKind::Mod);
      if (high && otherWeight == weight && tryReplace(remainder(quotient, high->divisor), [&] {
            return remainder(whole, high->divisor * low->divisor);
          }))
        return true;
    }
  }
  return llvm::any_of(SmallVector<LinearForm::Term>(form.terms),
                      [&](LinearForm::Term term) { return mergeIntoHighDigit(form, term); });
}

Interval IndexSpace::getInterval(const LinearForm &form) {
  Interval sum{form.constant, form.constant};
  for (auto [atom, coefficient] : form.terms) {
    Interval bounds = getInterval(atom);
    Size first = coefficient * bounds.min, last = coefficient * bounds.max;
    bool grows = isKnownNonNegative(coefficient);
    bool shrinks = !grows && isKnownAtMost(coefficient, 0);
    sum.min += grows ? first : shrinks ? last : minimum(first, last);
    sum.max += grows ? last : shrinks ? first : maximum(first, last);
  }
  return sum;
}

Interval IndexSpace::getInterval(AffineExpr expr) {
  if (auto variable = dyn_cast<AffineDimExpr>(expr))
    return {0, sizes[variable.getPosition()] - 1};
  if (expr.isSymbolicOrConstant())
    return {toSize(expr), toSize(expr)};
  if (auto modulo = matchDivision(expr, AffineExprKind::Mod))
    return {0, modulo->divisor - 1};
  if (auto found = intervals.find(expr); found != intervals.end())
    return found->second;
  Interval bounds{};
  if (auto quotient = matchDivision(expr, AffineExprKind::FloorDiv)) {
    bounds = getInterval(quotient->operand);
    bounds = {bounds.min / quotient->divisor, bounds.max / quotient->divisor};
  } else {
    bounds = getInterval(getLinearForm(expr));
  }
  return intervals[expr] = bounds;
}

Index IndexSpace::apply(AffineMap map, ArrayRef<AffineExpr> index) {
  return llvm::map_to_vector(map.getResults(),
                             [&](AffineExpr expr) { return simplify(expr.replaceDims(index)); });
}

AffineExpr IndexSpace::linearize(ArrayRef<AffineExpr> index, ArrayRef<Size> strides) {
  LinearForm sum;
  for (auto [expr, stride] : llvm::zip_equal(index, strides))
    sum.add(getLinearForm(expr), stride);
  while (mergeDigits(sum)) {
  }
  return build(sum);
}

AffineExpr IndexSpace::flatten(ArrayRef<AffineExpr> index, ArrayRef<Size> shape) {
  return linearize(index, getRowMajorStrides(shape));
}

Index IndexSpace::unflatten(AffineExpr position, ArrayRef<Size> shape) {
  return unflattenInMemoryOrder(position, shape, getRowMajorStrides(shape));
}

Index IndexSpace::unflattenInMemoryOrder(AffineExpr position, ArrayRef<Size> shape,
                                         ArrayRef<Size> strides) {
  SmallVector<int64_t> order = getDimensionOrder(strides);
  Strides dense = getDenseStrides(shape, order);
  Index index(shape.size(), getConstant(0));
  bool outermost = true;
  for (int64_t dimension : order) {
    if (shape[dimension].max() <= 1)
      continue;
    LinearForm digit = divide(getLinearForm(position), dense[dimension]);
    index[dimension] = simplify(build(outermost ? digit : remainder(digit, shape[dimension])));
    outermost = false;
  }
  return index;
}

int64_t IndexSpace::getFirstStep(AffineExpr expr, AffineExpr variable) const {
  SmallVector<int64_t> point(sizes.size(), 0);
  int64_t origin = evaluate(expr, point);
  point[cast<AffineDimExpr>(variable).getPosition()] = 1;
  return evaluate(expr, point) - origin;
}

Size getDivisor(AffineExpr division) { return toSize(cast<AffineBinaryOpExpr>(division).getRHS()); }

AffineMap getIndexMap(MLIRContext *context, unsigned variables, ArrayRef<AffineExpr> index) {
  unsigned symbols = 0;
  for (AffineExpr expr : index)
    expr.walk([&](AffineExpr part) {
      if (auto symbol = dyn_cast<AffineSymbolExpr>(part))
        symbols = std::max(symbols, symbol.getPosition() + 1);
    });
  return AffineMap::get(variables, symbols, index, context);
}

int64_t evaluate(AffineExpr expr, ArrayRef<int64_t> variables) {
  if (isa<AffineConstantExpr, AffineSymbolExpr>(expr))
    return toSize(expr).hint();
  if (auto variable = dyn_cast<AffineDimExpr>(expr))
    return variables[variable.getPosition()];
  auto binary = cast<AffineBinaryOpExpr>(expr);
  int64_t lhs = evaluate(binary.getLHS(), variables), rhs = evaluate(binary.getRHS(), variables);
  int64_t divisor = std::max<int64_t>(rhs, 1);
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return lhs + rhs;
  case AffineExprKind::Mul:
    return lhs * rhs;
  case AffineExprKind::Mod:
    return llvm::mod(lhs, divisor);
  case AffineExprKind::CeilDiv:
    return ceilDiv(lhs, divisor);
  default:
    return llvm::divideFloorSigned(lhs, divisor);
  }
}

bool isIndexMap(AffineMap map, size_t symbols) {
  bool valid = map.getNumSymbols() == symbols;
  map.walkExprs([&](AffineExpr expr) {
    if (auto constant = dyn_cast<AffineConstantExpr>(expr))
      valid &= constant.getValue() >= -maxSpan && constant.getValue() <= maxSpan;
    auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
    if (!binary || expr.getKind() == AffineExprKind::Add)
      return;
    auto constant = dyn_cast<AffineConstantExpr>(binary.getRHS());
    valid &= constant ? expr.getKind() == AffineExprKind::Mul || constant.getValue() > 0
                      : binary.getRHS().isSymbolicOrConstant();
  });
  return valid;
}

} // namespace cg
