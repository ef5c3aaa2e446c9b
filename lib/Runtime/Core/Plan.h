// One entry of a plan file, unpacked and checked.

#ifndef CG_LIB_RUNTIME_CORE_PLAN_H
#define CG_LIB_RUNTIME_CORE_PLAN_H

#include "Symbols.h"
#include "cg/Runtime/PlanFile.h"
#include "cg/Runtime/PlanTable.h"

#include <span>

namespace cg::runtime {

/// The address of each of a plan's bases, during one call.
using Bases = std::span<std::byte *const>;

/// For a part of the file's mapping, which no command writes.
inline std::byte *asReadOnlyBase(plan::Bytes bytes) {
  return const_cast<std::byte *>(bytes.data());
}

inline std::byte *resolve(Bases bases, const plan::Buffer &buffer) {
  return bases[buffer.base()] + buffer.offset();
}

inline size_t getElementSize(plan::ElementType element) {
  constexpr std::array<size_t, 12> sizes{1, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16, 1};
  return sizes.at(static_cast<size_t>(element));
}

using Bindings = std::span<const cg_binding>;

/// What `cg_plan_info` has for a number of bytes that depends on a symbol.
inline constexpr size_t varyingBytes = SIZE_MAX;

/// The bytes from the first element to the end of the last, or none if it spans over `maxSpan`
/// elements. Throws if `type` is malformed.
std::optional<size_t> getSpanBytes(const plan::TensorTypeT &type);

/// Throws that the plan is corrupt in its `subject`, unless `condition` holds.
void requireValid(bool condition, const char *subject);
/// Throws unless every index, buffer and edge is in range. `table` must have no expressions left.
void validate(const plan::PlanT &table, size_t kernelCount);
/// Throws unless each symbol, expression and guard refers to things that exist.
void validateSymbols(const plan::PlanT &table);

class Plan {
public:
  explicit Plan(const plan::FileContents::Entry &entry);
  Plan(const Plan &) = delete;
  Plan &operator=(const Plan &) = delete;

  bool isSymbolic() const { return !table.symbols.empty() || !table.expressions.empty(); }
  /// The value of each symbol, from a type for each binding, or for each that is not an output.
  std::vector<int64_t> inferSizes(std::span<const cg_tensor_type> types, bool hasOutputs) const;

  plan::PlanT table;
  /// The same, as the file has it.
  const plan::Plan *packed = nullptr;
  Symbols symbols;
  plan::Bytes deviceConstants, hostConstants;
  cg_plan_info info{};

private:
  void describeSymbols();
  void describeBindings();
  void validateAtHints() const;
  void describeSteps();

  std::vector<const char *> kernelNames;
  std::vector<cg_binding> bindings;
  /// The types of the bindings, with -1 for each expression.
  std::vector<plan::TensorTypeT> declaredTypes;
};

} // namespace cg::runtime

#endif
