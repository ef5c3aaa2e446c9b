#include "cg/Support/IndexSpace.h"
#include "cg/Support/Strides.h"
#include "llvm/Support/MathExtras.h"

#include <numeric>

using namespace mlir;
using llvm::divideFloorSigned;

namespace cg {

void LinearForm::add(AffineExpr atom, int64_t coefficient) {
  auto *found = llvm::find_if(terms, [&](Term term) { return term.atom == atom; });
  if (found == terms.end())
    found = &terms.emplace_back(atom, 0);
  found->coefficient += coefficient;
  if (found->coefficient == 0)
    terms.erase(found);
}

void LinearForm::add(const LinearForm &other, int64_t factor) {
  for (Term term : other.terms)
    add(term.atom, term.coefficient * factor);
  constant += other.constant * factor;
}

int64_t LinearForm::getCoefficient(AffineExpr atom) const {
  const auto *found = llvm::find_if(terms, [&](Term term) { return term.atom == atom; });
  return found == terms.end() ? 0 : found->coefficient;
}

namespace {

/// An atom of the form `operand floordiv divisor` or `operand mod divisor`.
struct Division {
  AffineExpr operand;
  int64_t divisor;
};

std::optional<Division> matchDivision(AffineExpr atom, AffineExprKind kind) {
  if (atom.getKind() != kind)
    return std::nullopt;
  auto binary = cast<AffineBinaryOpExpr>(atom);
  return Division{binary.getLHS(), cast<AffineConstantExpr>(binary.getRHS()).getValue()};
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
  if (auto constant = dyn_cast<AffineConstantExpr>(a))
    return constant.getValue() < cast<AffineConstantExpr>(b).getValue();
  auto x = cast<AffineBinaryOpExpr>(a), y = cast<AffineBinaryOpExpr>(b);
  return x.getLHS() != y.getLHS() ? precedes(x.getLHS(), y.getLHS())
                                  : precedes(x.getRHS(), y.getRHS());
}

/// Writes `form` as `high * radix + low`, with in `high` all that `radix` divides.
void split(const LinearForm &form, int64_t radix, LinearForm &high, LinearForm &low) {
  high = {{}, divideFloorSigned(form.constant, radix)};
  low = {{}, form.constant - high.constant * radix};
  for (auto [atom, coefficient] : form.terms) {
    if (coefficient % radix == 0)
      high.add(atom, coefficient / radix);
    else
      low.add(atom, coefficient);
  }
}

/// Makes a form of `expr`, which MLIR may have rewritten while building it, without simplifying.
LinearForm decompose(AffineExpr expr) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return {{}, constant.getValue()};
  LinearForm form;
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (expr.getKind() == AffineExprKind::Add) {
    form = decompose(binary.getLHS());
    form.add(decompose(binary.getRHS()), 1);
  } else if (expr.getKind() == AffineExprKind::Mul) {
    form.add(decompose(binary.getLHS()), cast<AffineConstantExpr>(binary.getRHS()).getValue());
  } else {
    form.add(expr, 1);
  }
  return form;
}

} // namespace

AffineExpr IndexSpace::getConstant(int64_t value) const {
  return getAffineConstantExpr(value, context);
}

AffineExpr IndexSpace::addVariable(int64_t size) {
  sizes.push_back(std::max<int64_t>(size, 1));
  return getAffineDimExpr(sizes.size() - 1, context);
}

Index IndexSpace::addVariables(ArrayRef<int64_t> shape) {
  return llvm::map_to_vector(shape, [&](int64_t size) { return addVariable(size); });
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
  if (auto constant = dyn_cast<AffineConstantExpr>(expr)) {
    form.constant = constant.getValue();
  } else if (auto variable = dyn_cast<AffineDimExpr>(expr)) {
    if (sizes[variable.getPosition()] > 1)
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
bool IndexSpace::splitOffDigit(const LinearForm &form, int64_t divisor, int64_t &radix,
                               LinearForm &high, LinearForm &low) {
  SmallVector<int64_t> coefficients =
      llvm::map_to_vector(form.terms, [](auto term) { return std::abs(term.coefficient); });
  llvm::sort(coefficients, std::greater<>());
  radix = divisor;
  for (int64_t coefficient : coefficients) {
    radix = std::gcd(radix, coefficient);
    if (radix == 1)
      return false;
    split(form, radix, high, low);
    Interval bounds = getInterval(low);
    if (bounds.min >= 0 && bounds.max < radix)
      return true;
  }
  return false;
}

LinearForm IndexSpace::divide(const LinearForm &form, int64_t divisor) {
  LinearForm quotient, rest, high, low;
  split(form, divisor, quotient, rest);
  Interval bounds = getInterval(rest);
  int64_t radix = 0;
  auto inner = matchLoneDivision(rest, AffineExprKind::FloorDiv);
  auto modulo = matchLoneDivision(rest, AffineExprKind::Mod);
  if (divideFloorSigned(bounds.min, divisor) == divideFloorSigned(bounds.max, divisor))
    quotient.constant += divideFloorSigned(bounds.min, divisor);
  else if (splitOffDigit(rest, divisor, radix, high, low))
    quotient.add(divide(high, divisor / radix), 1);
  else if (inner)
    quotient.add(divide(getLinearForm(inner->operand), inner->divisor * divisor), 1);
  else if (modulo && modulo->divisor % divisor == 0)
    quotient.add(
        remainder(divide(getLinearForm(modulo->operand), divisor), modulo->divisor / divisor), 1);
  else
    quotient.add(decompose(build(rest).floorDiv(divisor)), 1);
  return quotient;
}

LinearForm IndexSpace::remainder(const LinearForm &form, int64_t divisor) {
  LinearForm rest, high, low;
  split(form, divisor, high, rest);
  Interval bounds = getInterval(rest);
  if (divideFloorSigned(bounds.min, divisor) == divideFloorSigned(bounds.max, divisor)) {
    rest.constant -= divideFloorSigned(bounds.min, divisor) * divisor;
    return rest;
  }
  if (int64_t radix = 0; splitOffDigit(rest, divisor, radix, high, low)) {
    low.add(remainder(high, divisor / radix), radix);
    return low;
  }
  for (auto [atom, coefficient] : rest.terms) {
    // An inner remainder only removes multiples of what is removed here anyway.
    auto inner = matchDivision(atom, AffineExprKind::Mod);
    if (inner && inner->divisor * coefficient % divisor == 0) {
      LinearForm unwrapped = rest;
      unwrapped.add(atom, -coefficient);
      unwrapped.add(getLinearForm(inner->operand), coefficient);
      return remainder(unwrapped, divisor);
    }
  }
  return decompose(build(rest) % divisor);
}

/// Rejoins one pair of adjacent digits: `x / c * c + x % c` is `x`, and `x / c % b * c + x % c`
/// is `x % (b * c)`.
bool IndexSpace::mergeDigits(LinearForm &form) {
  for (auto [atom, coefficient] : SmallVector<LinearForm::Term>(form.terms)) {
    auto low = matchDivision(atom, AffineExprKind::Mod);
    if (!low)
      continue;
    LinearForm whole = getLinearForm(low->operand), quotient = divide(whole, low->divisor);
    int64_t weight = coefficient * low->divisor;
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
  return false;
}

Interval IndexSpace::getInterval(const LinearForm &form) {
  Interval sum{form.constant, form.constant};
  for (auto [atom, coefficient] : form.terms) {
    Interval bounds = getInterval(atom);
    sum.min += coefficient * (coefficient > 0 ? bounds.min : bounds.max);
    sum.max += coefficient * (coefficient > 0 ? bounds.max : bounds.min);
  }
  return sum;
}

Interval IndexSpace::getInterval(AffineExpr expr) {
  if (auto variable = dyn_cast<AffineDimExpr>(expr))
    return {0, sizes[variable.getPosition()] - 1};
  if (auto modulo = matchDivision(expr, AffineExprKind::Mod))
    return {0, modulo->divisor - 1};
  if (auto found = intervals.find(expr); found != intervals.end())
    return found->second;
  Interval bounds{};
  if (auto quotient = matchDivision(expr, AffineExprKind::FloorDiv)) {
    bounds = getInterval(quotient->operand);
    bounds = {divideFloorSigned(bounds.min, quotient->divisor),
              divideFloorSigned(bounds.max, quotient->divisor)};
  } else {
    bounds = getInterval(getLinearForm(expr));
  }
  return intervals[expr] = bounds;
}

Index IndexSpace::apply(AffineMap map, ArrayRef<AffineExpr> index) {
  return llvm::map_to_vector(map.getResults(),
                             [&](AffineExpr expr) { return simplify(expr.replaceDims(index)); });
}

AffineExpr IndexSpace::linearize(ArrayRef<AffineExpr> index, ArrayRef<int64_t> strides) {
  LinearForm sum;
  for (auto [expr, stride] : llvm::zip_equal(index, strides))
    sum.add(getLinearForm(expr), stride);
  while (mergeDigits(sum)) {
  }
  return build(sum);
}

AffineExpr IndexSpace::flatten(ArrayRef<AffineExpr> index, ArrayRef<int64_t> shape) {
  return linearize(index, getRowMajorStrides(shape));
}

Index IndexSpace::unflatten(AffineExpr position, ArrayRef<int64_t> shape) {
  return unflattenInMemoryOrder(position, shape, getRowMajorStrides(shape));
}

Index IndexSpace::unflattenInMemoryOrder(AffineExpr position, ArrayRef<int64_t> shape,
                                         ArrayRef<int64_t> strides) {
  SmallVector<int64_t> order = getDimensionOrder(strides);
  Strides dense = getDenseStrides(shape, order);
  Index index(shape.size(), getConstant(0));
  bool outermost = true;
  for (int64_t dimension : order) {
    if (shape[dimension] <= 1)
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

int64_t evaluate(AffineExpr expr, ArrayRef<int64_t> variables) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return constant.getValue();
  if (auto variable = dyn_cast<AffineDimExpr>(expr))
    return variables[variable.getPosition()];
  auto binary = cast<AffineBinaryOpExpr>(expr);
  int64_t lhs = evaluate(binary.getLHS(), variables), rhs = evaluate(binary.getRHS(), variables);
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return lhs + rhs;
  case AffineExprKind::Mul:
    return lhs * rhs;
  case AffineExprKind::Mod:
    return llvm::mod(lhs, rhs);
  case AffineExprKind::CeilDiv:
    return llvm::divideCeilSigned(lhs, rhs);
  default:
    return divideFloorSigned(lhs, rhs);
  }
}

bool isIndexMap(AffineMap map) {
  bool valid = map.getNumSymbols() == 0;
  map.walkExprs([&](AffineExpr expr) {
    if (auto constant = dyn_cast<AffineConstantExpr>(expr))
      valid &= constant.getValue() >= -maxSpan && constant.getValue() <= maxSpan;
    auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
    if (!binary || expr.getKind() == AffineExprKind::Add)
      return;
    auto constant = dyn_cast<AffineConstantExpr>(binary.getRHS());
    valid &= constant && (expr.getKind() == AffineExprKind::Mul || constant.getValue() > 0);
  });
  return valid;
}

} // namespace cg
