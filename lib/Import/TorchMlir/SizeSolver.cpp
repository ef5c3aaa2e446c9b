#include "SizeSolver.h"
#include "Symbols.h"

#include <numeric>

using namespace mlir;

namespace cg {

static Size substitute(Size size, Size symbol, Size value) {
  return size.replaceSymbols([&](Size each) { return each == symbol ? value : each; });
}

static Size restrictTo(Size symbol, int64_t min, int64_t max) {
  return min == max ? Size(min) : Size::getSymbol(symbol.getContext(), symbol.getName(), min, max);
}

Size SizeSolver::resolve(Size size) const {
  return size.replaceSymbols([&](Size symbol) {
    auto found = replacements.find(symbol);
    return found == replacements.end() ? symbol : resolve(found->second);
  });
}

Shape SizeSolver::resolve(ArrayRef<Size> sizes) const {
  return llvm::map_to_vector(sizes, [&](Size size) { return resolve(size); });
}

/// A new symbol in `value` takes the place of the old one in the list.
void SizeSolver::replace(Size symbol, Size value) {
  if (value == symbol)
    return;
  replacements[symbol] = value;
  Size *place = symbols.erase(llvm::find(symbols, symbol));
  for (Size each : findSymbols(value))
    if (!llvm::is_contained(symbols, each))
      place = symbols.insert(place, each);
}

/// Cuts from each end of the symbol's range the values for which `holds` is known to be negative.
LogicalResult SizeSolver::narrow(Size symbol, Size holds) {
  auto fails = [&](int64_t a, int64_t b) {
    Size part = restrictTo(symbol, std::min(a, b), std::max(a, b));
    return isKnownLess(substitute(holds, symbol, part), 0);
  };
  if (fails(symbol.min(), symbol.max()))
    return failure();
  auto cut = [&](int64_t end, int64_t kept) {
    if (!fails(end, end))
      return end;
    for (int64_t lost = end; std::abs(kept - lost) > 1;) {
      int64_t middle = std::midpoint(lost, kept);
      (fails(end, middle) ? lost : kept) = middle;
    }
    return kept;
  };
  int64_t min = cut(symbol.min(), symbol.max()), max = cut(symbol.max(), symbol.min());
  if (min > max)
    return failure();
  if (min != symbol.min() || max != symbol.max())
    replace(symbol, restrictTo(symbol, min, max));
  return success();
}

LogicalResult SizeSolver::require(Size holds, const std::string &rule) {
  holds = resolve(holds);
  if (!isSettled && !isKnownNonNegative(holds))
    for (Size symbol : findSymbols(holds))
      if (failed(narrow(symbol, resolve(holds))))
        return failure();
  holds = resolve(holds);
  if (isKnownLess(holds, 0))
    return failure();
  if (!isKnownNonNegative(holds))
    guards.try_emplace(holds, rule);
  return success();
}

LogicalResult SizeSolver::requireAtMost(Size a, Size b, const Twine &rule) {
  if (isKnownAtMost(a, b))
    return success();
  return require(b - a, (rule + " (" + a.str() + " <= " + b.str() + ")").str());
}

/// The value of `symbol` that makes `difference` zero, if it has a factor of 1 or -1 there.
static std::optional<Size> solveFor(Size symbol, Size difference) {
  auto [factor, rest] = divideForms(difference, symbol);
  if ((factor != 1 && factor != -1) || llvm::is_contained(findSymbols(rest), symbol))
    return std::nullopt;
  return -rest * factor;
}

/// A later symbol goes first, and before all one whose value needs no guard. Gives 0 for none.
Size SizeSolver::findEliminable(Size difference) const {
  Size found = 0;
  for (Size symbol : llvm::reverse(symbols)) {
    std::optional<Size> value = solveFor(symbol, difference);
    if (value && isKnownNonNegative(*value))
      return symbol;
    found = value && found == 0 ? symbol : found;
  }
  return found;
}

static int64_t findLargestDivisor(Size size) {
  int64_t largest = 1;
  if (size.getKind() == Size::Kind::Quotient)
    largest = size.getOperands()[1].getConstant().value_or(1);
  for (Size operand : size.getOperands())
    largest = std::max(largest, findLargestDivisor(operand));
  return largest;
}

/// If `difference` is zero for just one remainder of its one symbol, as where a reshape must
/// divide, makes that symbol `divisor * quotient + remainder`.
bool SizeSolver::tryFactoring(Size difference) {
  constexpr int64_t largestDivisor = 4096;
  Shape used = findSymbols(difference);
  int64_t divisor = findLargestDivisor(difference);
  if (used.size() != 1 || divisor == 1 || divisor > largestDivisor)
    return false;
  Size symbol = used[0];
  std::string name = (symbol.getName() + "/" + Twine(divisor)).str();
  SmallVector<Size, 1> solutions;
  for (int64_t remainder : llvm::seq(divisor)) {
    int64_t min = ceilDiv(symbol.min() - remainder, divisor),
            max = llvm::divideFloorSigned(symbol.max() - remainder, divisor);
    if (min > max)
      continue;
    Size quotient = min == max ? min : Size::getSymbol(symbol.getContext(), name, min, max);
    Size value = quotient * divisor + remainder, left = substitute(difference, symbol, value);
    if (!left.isConstant())
      return false;
    if (left == 0)
      solutions.push_back(value);
  }
  if (solutions.size() == 1)
    replace(symbol, solutions[0]);
  return solutions.size() == 1;
}

LogicalResult SizeSolver::requireEqual(Size a, Size b, const Twine &rule) {
  Size difference = resolve(a - b);
  if (difference.isConstant())
    return success(difference == 0);
  std::string text = (rule + " (" + a.str() + " == " + b.str() + ")").str();
  if (Size symbol = isSettled ? 0 : findEliminable(difference); symbol != 0) {
    Size value = *solveFor(symbol, difference);
    replace(symbol, value);
    return success(
        succeeded(require(value - symbol.min(), text)) &&
        (symbol.max() == largestDimension || succeeded(require(symbol.max() - value, text))));
  }
  return success((!isSettled && tryFactoring(difference)) ||
                 (succeeded(require(difference, text)) && succeeded(require(-difference, text))));
}

SmallVector<Guard> SizeSolver::getGuards() const {
  return llvm::map_to_vector(guards,
                             [](const auto &each) { return Guard{each.first, each.second}; });
}

/// The values that a search tries for a hint: those around it, and then ever more distant ones.
static SmallVector<int64_t> listCandidates(Size symbol, int64_t hint) {
  constexpr int64_t nearby = 64;
  SmallVector<int64_t> candidates;
  for (int64_t step = 1; step <= symbol.max(); step += step < nearby ? 1 : step)
    for (int64_t value : {hint + step, hint - step})
      // A hint is at least 2, where the range allows.
      if (value >= std::max<int64_t>(symbol.min(), 2) && value <= symbol.max())
        candidates.push_back(value);
  return candidates;
}

LogicalResult SizeSolver::settle(int64_t preferred) {
  DenseMap<Size, int64_t> hints;
  auto withHint = [](Size symbol, int64_t hint) {
    return Size::getSymbol(symbol.getContext(), symbol.getName(), symbol.min(), symbol.max(), hint);
  };
  for (Size symbol : symbols)
    hints[symbol] = withHint(symbol, preferred).hint();
  Shape rules = resolve(llvm::to_vector(llvm::make_first_range(guards)));
  auto getShortfall = [&] {
    Size total = 0;
    for (Size holds : rules)
      total += maximum(-holds.replaceSymbols([&](Size symbol) { return hints.at(symbol); }), 0);
    return total.hint();
  };
  // Each step changes the one hint that brings the guards nearest to holding.
  constexpr int maxSteps = 256;
  int64_t shortfall = getShortfall();
  for (int step = 0; shortfall > 0; ++step) {
    std::optional<std::pair<Size, int64_t>> best;
    for (Size symbol : symbols) {
      int64_t current = hints[symbol];
      for (int64_t candidate : listCandidates(symbol, current)) {
        hints[symbol] = candidate;
        if (int64_t left = getShortfall(); left < shortfall)
          std::tie(shortfall, best) = std::pair(left, std::pair(symbol, candidate));
      }
      hints[symbol] = current;
    }
    if (!best || step == maxSteps)
      return failure();
    hints[best->first] = best->second;
  }
  for (Size symbol : Shape(symbols))
    replace(symbol, withHint(symbol, hints[symbol]));
  guards.clear();
  isSettled = true;
  return success();
}

} // namespace cg
