// Sums of products of atoms, and the bounds that follow from those of the atoms.

#include "SizeNode.h"
#include "llvm/ADT/DynamicAPInt.h"

using namespace mlir;
using llvm::DynamicAPInt;

namespace cg {
namespace {

using Atoms = SmallVector<Size, 3>;

/// The graded lexicographic order, which a product keeps and long division needs.
bool leads(ArrayRef<Size> a, ArrayRef<Size> b) {
  return a.size() != b.size() ? a.size() > b.size()
                              : std::ranges::lexicographical_compare(a, b, precedesInForm);
}

int64_t saturate(const DynamicAPInt &value) {
  return static_cast<int64_t>(
      std::clamp(value, DynamicAPInt(Size::lowest), DynamicAPInt(INT64_MAX)));
}

/// Writes each atom as its minimum plus an excess, and multiplies out. Products of excesses are not
/// negative, so this finds that `a * b - b` is not either if `a` is at least 1.
std::pair<int64_t, int64_t> findBounds(const Polynomial &polynomial) {
  SmallVector<std::pair<Atoms, DynamicAPInt>> expanded;
  auto expand = [&](auto &self, ArrayRef<Size> rest, Atoms excesses,
                    const DynamicAPInt &factor) -> void {
    if (rest.empty()) {
      auto *found = llvm::find_if(expanded, [&](auto &each) { return each.first == excesses; });
      if (found == expanded.end())
        expanded.emplace_back(excesses, factor);
      else
        found->second += factor;
      return;
    }
    if (rest.front().min() != 0)
      self(self, rest.drop_front(), excesses, factor * rest.front().min());
    excesses.push_back(rest.front());
    self(self, rest.drop_front(), excesses, factor);
  };
  for (const Polynomial::Term &term : polynomial.terms)
    expand(expand, term.atoms, {}, DynamicAPInt(term.coefficient));
  DynamicAPInt min(0), max(0);
  for (auto &[excesses, extreme] : expanded) {
    for (Size atom : excesses)
      extreme *= DynamicAPInt(atom.max()) - atom.min();
    if (excesses.empty() || extreme < 0)
      min += extreme;
    if (excesses.empty() || extreme > 0)
      max += extreme;
  }
  return {saturate(min), saturate(max)};
}

Size intern(const Polynomial &polynomial, Size::Kind kind, ArrayRef<Size> operands) {
  DynamicAPInt hint(0);
  for (const Polynomial::Term &term : polynomial.terms) {
    DynamicAPInt product(term.coefficient);
    for (Size atom : term.atoms)
      product *= atom.hint();
    hint += product;
  }
  auto [min, max] = findBounds(polynomial);
  return SizeNode::intern({polynomial.terms.front().atoms.front().getContext(), kind, operands, min,
                           max, saturate(hint)});
}

Polynomial::Term toTerm(Size size) {
  if (size.isConstant())
    return {size.hint(), {}};
  if (size.getKind() != Size::Kind::Product)
    return {1, {size}};
  return {size.getOperands().front().hint(), Atoms(size.getOperands().drop_front())};
}

} // namespace

Polynomial::Polynomial(Size size) {
  if (size.getKind() == Size::Kind::Sum)
    llvm::append_range(terms, llvm::map_range(size.getOperands(), toTerm));
  else if (size != 0)
    terms.push_back(toTerm(size));
}

void Polynomial::add(const Term &term) {
  Term *place =
      llvm::partition_point(terms, [&](const Term &each) { return leads(each.atoms, term.atoms); });
  if (place == terms.end() || place->atoms != term.atoms)
    place = terms.insert(place, {0, term.atoms});
  place->coefficient = (Size(place->coefficient) + term.coefficient).hint();
  if (place->coefficient == 0)
    terms.erase(place);
}

void Polynomial::addProduct(const Term &factor, const Polynomial &other) {
  for (const Term &term : other.terms) {
    Term product{(Size(factor.coefficient) * term.coefficient).hint(), {}};
    std::ranges::merge(factor.atoms, term.atoms, std::back_inserter(product.atoms), precedesInForm);
    add(product);
  }
}

Size Polynomial::Term::toSize() const {
  if (atoms.empty() || coefficient == 0)
    return coefficient;
  if (atoms.size() == 1 && coefficient == 1)
    return atoms.front();
  Shape operands{coefficient};
  llvm::append_range(operands, atoms);
  Polynomial alone;
  alone.terms.push_back(*this);
  return intern(alone, Size::Kind::Product, operands);
}

Size Polynomial::toSize() const {
  Shape operands = llvm::map_to_vector(terms, [](const Term &term) { return term.toSize(); });
  if (operands.size() <= 1)
    return operands.empty() ? Size(0) : operands.front();
  return intern(*this, Size::Kind::Sum, operands);
}

} // namespace cg
