#include "Symbols.h"

#include <algorithm>
#include <bit>

namespace cg::runtime {

static int64_t getReciprocal(int64_t number) {
  auto divisor = static_cast<uint64_t>(std::max<int64_t>(number, 1));
  if (divisor > uint64_t(1) << 31)
    return 0;
  uint64_t shift = 31 + std::bit_width(divisor - 1);
  return static_cast<int64_t>(shift << 32 | ((uint64_t(1) << shift) + divisor - 1) / divisor);
}

/// None if the result overflows.
static std::optional<int64_t> compute(const Expression &expression, Sizes sizes,
                                      std::span<const int64_t> earlier) {
  if (expression.op == Operator::Constant)
    return expression.lhs;
  if (expression.op == Operator::Symbol)
    return sizes[expression.lhs];
  if (expression.op == Operator::Reciprocal)
    return getReciprocal(earlier[expression.lhs]);
  int64_t lhs = earlier[expression.lhs], rhs = earlier[expression.rhs], result = 0;
  switch (expression.op) {
  case Operator::Add:
    return __builtin_add_overflow(lhs, rhs, &result) ? std::nullopt : std::optional(result);
  case Operator::Multiply:
    return __builtin_mul_overflow(lhs, rhs, &result) ? std::nullopt : std::optional(result);
  case Operator::FloorDivide:
    if (lhs == INT64_MIN && rhs == -1)
      return std::nullopt;
    return rhs == 0 ? 0 : lhs / rhs - (lhs % rhs != 0 && (lhs < 0) != (rhs < 0) ? 1 : 0);
  case Operator::Minimum:
    return std::min(lhs, rhs);
  default:
    return std::max(lhs, rhs);
  }
}

/// As in "2 * s0 + 1".
static std::string describeDimension(const cg_symbol &symbol) {
  std::string text = symbol.factor == 1 ? "" : std::to_string(symbol.factor) + " * ";
  text += symbol.name;
  if (symbol.offset > 0)
    return text + " + " + std::to_string(symbol.offset);
  return symbol.offset == 0 ? text : text + " - " + std::to_string(symbol.offset).substr(1);
}

static std::string describeValue(const cg_symbol &symbol, int64_t value) {
  std::ostringstream text;
  text << symbol.name << " is " << value;
  if (symbol.binding < 0)
    return text.str();
  text << " (dimension " << symbol.dimension << " of tensor " << symbol.binding;
  if (symbol.factor != 1 || symbol.offset != 0)
    text << " is " << describeDimension(symbol);
  return text.str() + ")";
}

std::string Symbols::describe(Sizes sizes, std::optional<size_t> expression) const {
  std::vector<bool> isUsed(expressions.size()), isNamed(list.size(), !expression);
  if (expression)
    isUsed[*expression] = true;
  for (size_t number = expressions.size(); number-- > 0;) {
    auto [op, lhs, rhs] = expressions[number];
    if (!isUsed[number] || op == Operator::Constant)
      continue;
    (op == Operator::Symbol ? isNamed : isUsed)[lhs] = true;
    if (op != Operator::Symbol && op != Operator::Reciprocal)
      isUsed[rhs] = true;
  }
  std::string text;
  for (size_t number = 0; number < list.size(); ++number)
    if (isNamed[number])
      text += (text.empty() ? "" : " and ") + describeValue(list[number], sizes[number]);
  return text;
}

Error Symbols::rejectAsTooLarge(Sizes sizes) const {
  return Error(CG_INVALID_ARGUMENT, "the plan's tensors or grids are too large when ",
               describe(sizes));
}

std::vector<int64_t> Symbols::evaluate(Sizes sizes) const {
  if (sizes.size() != list.size())
    throw Error(CG_INVALID_ARGUMENT, "the plan has ", list.size(), " symbol(s), and got ",
                sizes.size(), " size(s)");
  for (size_t number = 0; number < list.size(); ++number)
    if (const cg_symbol &symbol = list[number];
        sizes[number] < symbol.min || sizes[number] > symbol.max)
      throw Error(CG_INVALID_ARGUMENT, describeValue(symbol, sizes[number]),
                  ", and the plan needs ", symbol.min, " <= ", symbol.name, " <= ", symbol.max);
  std::vector<int64_t> values;
  values.reserve(expressions.size());
  for (const Expression &expression : expressions) {
    std::optional<int64_t> value = compute(expression, sizes, values);
    if (!value)
      throw rejectAsTooLarge(sizes);
    values.push_back(*value);
  }
  for (const Guard &guard : guards)
    if (values[guard.expression] < 0)
      throw Error(CG_INVALID_ARGUMENT, describe(sizes, guard.expression), ", and the plan needs ",
                  guard.rule);
  return values;
}

template <typename... Parts>
static Error rejectDimension(size_t tensor, size_t dimension, int64_t size, const Parts &...rule) {
  return Error(CG_INVALID_ARGUMENT, "dimension ", dimension, " of tensor ", tensor, " is ", size,
               ", and the plan needs ", rule...);
}

static int64_t solve(const cg_symbol &symbol, std::span<const std::optional<Shape>> given) {
  std::optional<Shape> shape = symbol.binding < 0 ? std::nullopt : given[symbol.binding];
  if (!shape)
    throw Error(CG_INVALID_ARGUMENT, "no input's shape tells the size ", symbol.name,
                ", so the caller must give the plan's sizes itself");
  int64_t size = (*shape)[symbol.dimension], multiple = 0;
  if (size < 0 || __builtin_sub_overflow(size, symbol.offset, &multiple) ||
      multiple % symbol.factor != 0)
    throw rejectDimension(symbol.binding, symbol.dimension, size, describeDimension(symbol),
                          " for a whole number ", symbol.name);
  return multiple / symbol.factor;
}

std::vector<int64_t> Symbols::infer(std::span<const std::optional<Shape>> given) const {
  for (size_t tensor = 0; tensor < shapes.size(); ++tensor)
    if (std::optional<Shape> shape = given[tensor]; shape && shape->size() != shapes[tensor].size())
      throw Error(CG_INVALID_ARGUMENT, "tensor ", tensor, " has ", shape->size(),
                  " dimension(s), and the plan needs ", shapes[tensor].size());
  std::vector<int64_t> sizes;
  sizes.reserve(list.size());
  for (const cg_symbol &symbol : list)
    sizes.push_back(solve(symbol, given));
  std::vector<int64_t> values = evaluate(sizes);
  for (size_t tensor = 0; tensor < shapes.size(); ++tensor) {
    Shape shape = given[tensor].value_or(Shape());
    for (size_t dimension = 0; dimension < shape.size(); ++dimension) {
      int64_t declared = shapes[tensor][dimension], wanted = substitute(declared, values);
      if (shape[dimension] != wanted)
        throw rejectDimension(tensor, dimension, shape[dimension], wanted,
                              declared < 0 ? ", since " + describe(sizes, declared & INT64_MAX)
                                           : "");
    }
  }
  return sizes;
}

std::optional<size_t> getSpan(Shape shape, Shape strides) {
  if (std::ranges::count(shape, 0) > 0)
    return 0;
  int64_t span = 1;
  for (size_t i = 0; i < shape.size(); ++i) {
    int64_t reach = 0;
    if (__builtin_mul_overflow(shape[i] - 1, strides[i], &reach) || reach > maxSpan - span)
      return std::nullopt;
    span += reach;
  }
  return span;
}

uint32_t toGridSize(int64_t blocks, const Symbols &symbols, Sizes sizes) {
  if (blocks < 0 || blocks > INT32_MAX)
    throw symbols.rejectAsTooLarge(sizes);
  return static_cast<uint32_t>(blocks);
}

size_t roundUpCapacity(size_t bytes) {
  // Small capacities double, and large ones grow by at most a quarter.
  constexpr size_t largestToDouble = 32 << 20;
  size_t floor = std::bit_floor(bytes);
  size_t step = std::max({floor / 4, std::min(floor, largestToDouble), size_t(1)});
  return (bytes + step - 1) / step * step;
}

} // namespace cg::runtime
