// Undoes a call in which a check has failed, as far as it wrote host memory.

#ifndef CG_LIB_RUNTIME_CORE_SNAPSHOT_H
#define CG_LIB_RUNTIME_CORE_SNAPSHOT_H

#include "Plan.h"

#include <algorithm>

namespace cg::runtime {

/// A copy of the host memory that a call may update in place. Fusion puts a check and a write that
/// depends on it in one kernel, so stopping at the failure would be too late.
class Snapshot {
public:
  Snapshot() = default;

  /// With `isAllOnHost`, the device's memory is host memory too.
  Snapshot(const Plan &plan, Bindings bindings, Bases bases, bool isAllOnHost) {
    for (size_t number = 0; number < bindings.size(); ++number)
      if (const cg_binding &binding = bindings[number];
          binding.role == CG_MUTATED && (isAllOnHost || binding.on_host))
        save(bases[toIndex(plan::Base::FirstBinding) + number], binding.size);
    if (isAllOnHost && plan.table.has_state)
      save(bases[toIndex(plan::Base::DeviceConstants)], plan.table.device_constants_size);
    if (isAllOnHost)
      save(bases[getStateBase(plan.table)], plan.table.state_size);
  }

  void restore() const {
    for (const auto &[start, bytes] : saved)
      std::ranges::copy(bytes, start);
  }

private:
  void save(std::byte *start, size_t size) {
    saved.emplace_back(start, std::vector(start, start + size));
  }

  std::vector<std::pair<std::byte *, std::vector<std::byte>>> saved;
};

} // namespace cg::runtime

#endif
