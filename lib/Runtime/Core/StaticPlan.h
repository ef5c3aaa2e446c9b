// A plan at given sizes.

#ifndef CG_LIB_RUNTIME_CORE_STATICPLAN_H
#define CG_LIB_RUNTIME_CORE_STATICPLAN_H

#include "Plan.h"

namespace cg::runtime {

/// The bindings of a plan at given sizes.
class StaticBindings {
public:
  /// Throws unless the plan serves these sizes.
  StaticBindings(const Plan &plan, Sizes sizes);

  std::vector<cg_binding> list;

private:
  /// The shapes and strides that vary. A binding that has none points into the plan.
  std::vector<plan::TensorTypeT> types;
};

/// The bindings, steps and pools of a plan, with a value in place of each expression. Its contents
/// depend only on the plan and the last sizes. They are overwritten in place, so a pointer to a
/// node stays valid, and new sizes allocate next to nothing.
class StaticPlan {
public:
  /// If the plan has symbols, only the structure may be read before `resize` has succeeded.
  explicit StaticPlan(const Plan &plan);
  StaticPlan(const StaticPlan &) = delete;
  StaticPlan &operator=(const StaticPlan &) = delete;

  /// Throws unless the plan serves these sizes, and the result is a valid plan.
  void resize(Sizes sizes);

private:
  /// A place in the table, and what the plan's file has there.
  template <typename Value>
  struct Relocation {
    Value *place;
    Value symbolic;
  };

  /// Whether `number` stands for an expression. Throws if that does not exist.
  bool varies(int64_t number) const;
  void note(std::vector<int64_t> &values);
  void note(plan::TensorTypeT &type);
  void note(plan::Buffer &buffer);
  void note(plan::CommandUnion &command);
  void note(plan::GraphT &graph);

  const Plan &source;
  /// Empty for a plan without symbols, whose own table serves.
  plan::PlanT copy;
  std::vector<Relocation<int64_t>> numbers;
  std::vector<Relocation<plan::Buffer>> buffers;
  std::vector<Relocation<plan::Extent>> grids;
  std::optional<StaticBindings> sizedBindings;

public:
  /// It has no kernels if the plan has symbols: those of the plan serve all sizes.
  const plan::PlanT &table;
  Bindings bindings;
};

} // namespace cg::runtime

#endif
