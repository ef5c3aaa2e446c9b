// The plan's generated tables, and what both sides derive from them.

#ifndef CG_RUNTIME_PLANTABLE_H
#define CG_RUNTIME_PLANTABLE_H

#include "cg/Runtime/Plan_generated.h"

namespace cg::plan {

constexpr uint32_t toIndex(Base base) { return static_cast<uint32_t>(base); }

inline Space getSpace(const PlanT &table, const Buffer &buffer) {
  if (buffer.base() >= toIndex(Base::FirstBinding))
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

/// The kernel or routine that a command runs, or its kind.
inline std::string getTitle(const PlanT &table, const CommandUnion &command) {
  if (const LaunchT *launch = command.AsLaunch())
    return table.kernels[launch->kernel]->name;
  if (const LibraryT *library = command.AsLibrary())
    return EnumNameRoutine(library->routine.type);
  return EnumNameCommand(command.type);
}

} // namespace cg::plan

#endif
