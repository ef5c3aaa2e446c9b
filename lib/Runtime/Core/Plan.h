// A plan file, mapped and checked.

#ifndef CG_LIB_RUNTIME_CORE_PLAN_H
#define CG_LIB_RUNTIME_CORE_PLAN_H

#include "Error.h"
#include "cg/Runtime/PlanTable.h"

#include <span>

namespace cg::runtime {

/// The address of each of a plan's bases, during one call.
using Bases = std::span<std::byte *const>;

inline std::byte *resolve(Bases bases, const plan::Buffer &buffer) {
  return bases[buffer.base()] + buffer.offset();
}

inline size_t getElementSize(plan::ElementType element) {
  constexpr std::array<size_t, 12> sizes{1, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16, 1};
  return sizes.at(static_cast<size_t>(element));
}

/// The bytes from the first element to the end of the last. Throws if `type` is malformed.
size_t getSpanBytes(const plan::TensorTypeT &type);

/// Throws unless every index, buffer and edge in `table` is in range.
void validate(const plan::PlanT &table);

class Plan {
public:
  explicit Plan(const std::string &path);
  Plan(const Plan &) = delete;
  Plan &operator=(const Plan &) = delete;

  plan::PlanT table;
  std::span<std::byte> deviceConstants, hostConstants;
  cg_plan_info info{};

private:
  void parse(std::span<std::byte> file);
  void describe();

  std::shared_ptr<void> mapping;
  std::vector<cg_binding> bindings;
};

} // namespace cg::runtime

#endif
