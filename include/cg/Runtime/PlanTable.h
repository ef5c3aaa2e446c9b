// The plan's generated tables, and what both sides derive from them.

#ifndef CG_RUNTIME_PLANTABLE_H
#define CG_RUNTIME_PLANTABLE_H

#include "cg/Runtime/Plan_generated.h"

#include <algorithm>

namespace cg::plan {

constexpr uint32_t toIndex(Base base) { return static_cast<uint32_t>(base); }

inline size_t getWeightsBase(const PlanT &table) {
  return toIndex(Base::FirstBinding) + table.bindings.size();
}
inline size_t getStateBase(const PlanT &table) { return getWeightsBase(table) + 1; }

inline Space getSpace(const PlanT &table, const Buffer &buffer) {
  if (buffer.base() >= toIndex(Base::FirstBinding) && buffer.base() < getWeightsBase(table))
    return table.bindings[buffer.base() - toIndex(Base::FirstBinding)]->space;
  bool onHost =
      buffer.base() == toIndex(Base::HostPool) || buffer.base() == toIndex(Base::HostConstants);
  return onHost ? Space::Host : Space::Device;
}

/// Whether a copy takes host memory to the device.
inline bool isStaged(const PlanT &table, const CopyT &copy) {
  return getSpace(table, *copy.source) == Space::Host &&
         getSpace(table, *copy.target) == Space::Device;
}

/// Whether a number of 64 bits stands for an expression.
constexpr bool isExpression(uint64_t number) { return number >> 63 != 0; }
/// The bit that marks the size of a grid as an expression.
inline constexpr uint32_t gridExpressionBit = uint32_t(1) << 31;

/// Bit `i` is set if the size of dimension `i` is an expression.
inline uint32_t getVaryingDimensions(const TensorTypeT &type) {
  uint32_t bits = 0;
  for (size_t i = 0; i < std::min<size_t>(type.shape.size(), 32); ++i)
    bits |= isExpression(type.shape[i]) ? uint32_t(1) << i : 0;
  return bits;
}

/// Whether the library must plan the call anew for other sizes. Its addresses do not count.
inline bool dependsOnSymbols(const LibraryT &library) {
  return (library.workspace && isExpression(library.workspace->size())) ||
         std::ranges::any_of(library.operands, [](const auto &operand) {
           return std::ranges::any_of(operand->type->shape, isExpression) ||
                  std::ranges::any_of(operand->type->strides, isExpression);
         });
}

inline bool isLoop(const ConditionalT &conditional) { return conditional.bodies.size() == 1; }

/// Visits a node, and then those in its bodies.
template <typename Visit>
void walk(const NodeT &node, const Visit &visit) {
  visit(node);
  if (const ConditionalT *conditional = node.command.AsConditional())
    for (const auto &body : conditional->bodies)
      for (const auto &nested : body->nodes)
        walk(*nested, visit);
}

/// Visits every node that runs in `space`.
template <typename Visit>
void walk(const PlanT &table, Space space, const Visit &visit) {
  for (const auto &step : table.steps)
    if (const GraphT *graph = step->action.AsGraph(); graph && graph->space == space)
      for (const auto &node : graph->nodes)
        walk(*node, visit);
}

/// Those between graphs too, in program order.
inline std::vector<const ForeignT *> getForeignCalls(const PlanT &table) {
  std::vector<const ForeignT *> calls;
  for (const auto &step : table.steps) {
    if (const ForeignT *call = step->action.AsForeign())
      calls.push_back(call);
    if (const GraphT *graph = step->action.AsGraph())
      for (const auto &node : graph->nodes)
        if (const ForeignT *call = node->command.AsForeign())
          calls.push_back(call);
  }
  return calls;
}

/// The status words of all kernels follow each other. For each kernel, where its own start; and
/// last, how many there are.
inline std::vector<size_t> getFirstWords(const PlanT &table) {
  std::vector<size_t> firstWords{0};
  for (const auto &kernel : table.kernels)
    firstWords.push_back(firstWords.back() + kernel->checks.size());
  return firstWords;
}

/// A range of status words that covers the checks in the body of a loop. The loop ends if one of
/// them is set, since a failed check may keep the condition from ever changing.
inline std::pair<size_t, size_t> getWatchedWords(const std::vector<size_t> &firstWords,
                                                 const ConditionalT &loop) {
  size_t begin = firstWords.back(), end = 0;
  for (const auto &node : loop.bodies.front()->nodes)
    walk(*node, [&](const NodeT &nested) {
      const LaunchT *launch = nested.command.AsLaunch();
      if (launch && firstWords[launch->kernel] < firstWords[launch->kernel + 1]) {
        begin = std::min(begin, firstWords[launch->kernel]);
        end = std::max(end, firstWords[launch->kernel + 1]);
      }
    });
  return {std::min(begin, end), end};
}

/// The kernel or the call that a command runs, or its kind.
inline std::string getTitle(const PlanT &table, const CommandUnion &command) {
  if (const LaunchT *launch = command.AsLaunch())
    return table.kernels[launch->kernel]->name;
  if (const LibraryT *library = command.AsLibrary())
    return EnumNameRoutine(library->routine.type);
  if (const ForeignT *call = command.AsForeign())
    return call->callee;
  if (const ConditionalT *conditional = command.AsConditional())
    return isLoop(*conditional) ? "While" : "If";
  return EnumNameCommand(command.type);
}

} // namespace cg::plan

#endif
