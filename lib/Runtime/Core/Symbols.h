// The symbols of a plan, and the arithmetic on them. Emitted projects get a copy of this file, so
// it knows nothing of FlatBuffers. Plan.fbs gives the meaning of each part.

#ifndef CG_LIB_RUNTIME_CORE_SYMBOLS_H
#define CG_LIB_RUNTIME_CORE_SYMBOLS_H

#include "Error.h"

#include <optional>
#include <span>
#include <vector>

namespace cg::runtime {

/// A value for each symbol.
using Sizes = std::span<const int64_t>;
using Shape = std::span<const int64_t>;

enum class Operator : uint8_t {
  Constant,
  Symbol,
  Add,
  Multiply,
  FloorDivide,
  Minimum,
  Maximum,
  Reciprocal
};

struct Expression {
  Operator op;
  int64_t lhs, rhs;
};

struct Guard {
  size_t expression;
  std::string rule;
};

/// The negative number that stands for an expression's value.
constexpr int64_t varying(int64_t expression) { return expression | INT64_MIN; }

/// `number` itself, or the one of `values` that it stands for.
inline int64_t substitute(int64_t number, std::span<const int64_t> values) {
  return number < 0 ? values[number & INT64_MAX] : number;
}

struct Symbols {
  /// The value of each expression. Throws unless the sizes keep to the ranges and the guards.
  std::vector<int64_t> evaluate(Sizes sizes) const;
  /// Takes the shape of each binding where it is known, and throws unless the plan serves them.
  std::vector<int64_t> infer(std::span<const std::optional<Shape>> given) const;
  /// The error for sizes at which some number outgrows its type.
  Error rejectAsTooLarge(Sizes sizes) const;
  /// As in "s0 is 5 (dimension 1 of tensor 0)", for all symbols or those that `expression` uses.
  std::string describe(Sizes sizes, std::optional<size_t> expression = std::nullopt) const;

  std::vector<cg_symbol> list;
  std::vector<Expression> expressions;
  std::vector<Guard> guards;
  /// Of each binding, with `varying` numbers.
  std::vector<std::vector<int64_t>> shapes;
};

/// No tensor spans more elements, and no pool has more bytes.
inline constexpr int64_t maxSpan = int64_t(1) << 50;

/// The elements from a tensor's first to its last, or none if that is over `maxSpan`. No size or
/// stride may be negative.
std::optional<size_t> getSpan(Shape shape, Shape strides);

/// `sizes` are the symbols' values, for an error.
uint32_t toGridSize(int64_t blocks, const Symbols &symbols, Sizes sizes);

/// Memory for a size that varies grows in steps, so that it is seldom allocated again.
size_t roundUpCapacity(size_t bytes);

} // namespace cg::runtime

#endif
