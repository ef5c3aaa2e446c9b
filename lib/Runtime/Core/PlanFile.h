// A plan file, mapped and checked.

#ifndef CG_LIB_RUNTIME_CORE_PLANFILE_H
#define CG_LIB_RUNTIME_CORE_PLANFILE_H

#include "Plan.h"

#include <deque>
#include <map>

namespace cg::runtime {

class PlanFile {
public:
  explicit PlanFile(const std::string &path);
  PlanFile(const PlanFile &) = delete;
  PlanFile &operator=(const PlanFile &) = delete;

  /// These throw if there is none of that name.
  const Plan &getEntry(std::string_view name) const;
  const cg_held_tensor &getHeld(std::string_view name) const;

  std::deque<Plan> entries;
  /// If the entry has state among its constants, `state` is all of those.
  plan::Bytes weights, state;

private:
  void describeHeld();

  std::shared_ptr<void> mapping;
  std::vector<const char *> entryNames;
  std::vector<cg_held_tensor> held;
  std::map<std::string_view, size_t> heldNumbers;
};

} // namespace cg::runtime

#endif
