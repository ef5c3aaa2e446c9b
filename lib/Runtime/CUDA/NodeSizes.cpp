#include "NodeSizes.h"

namespace cg::runtime {

NodeSizes::NodeSizes(const SizedCudaModule &module, std::span<const plan::NodeT *const> nodes,
                     const std::map<size_t, size_t> &stagedOffsets)
    : sizes(module.sizes), calls(module.calls) {
  for (size_t number = 0; number < nodes.size(); ++number) {
    add(module, *nodes[number]);
    if (auto staged = stagedOffsets.find(number); staged != stagedOffsets.end())
      numbers.push_back(staged->second);
    starts.push_back(numbers.size());
  }
}

void NodeSizes::add(const SizedCudaModule &module, const plan::NodeT &node) {
  auto append = [&](std::initializer_list<uint64_t> values) {
    numbers.insert(numbers.end(), values);
  };
  const plan::CommandUnion &command = node.command;
  if (const plan::LaunchT *launch = command.AsLaunch()) {
    append({launch->grid->x()});
    for (const auto &argument : launch->arguments)
      append({argument->buffer->offset()});
    numbers.insert(numbers.end(), launch->sizes.begin(), launch->sizes.end());
  } else if (const plan::LibraryT *library = command.AsLibrary()) {
    append({reinterpret_cast<uintptr_t>(&module.getCall(*library)),
            module.getWorkspace(*library).offset(), module.takesTurns(node) ? 1U : 0U});
    for (const auto &operand : library->operands)
      append({operand->buffer->offset()});
  } else if (const plan::CopyT *copy = command.AsCopy()) {
    append({copy->source->offset(), copy->target->offset(), copy->target->size()});
  } else if (const plan::FillT *fill = command.AsFill()) {
    append({fill->target->offset(), fill->target->size()});
  } else if (const plan::ConditionalT *conditional = command.AsConditional()) {
    append({conditional->condition->offset()});
  } else {
    // A foreign call may have arguments that depend on any symbol, and that only its handler knows.
    numbers.insert(numbers.end(), sizes.begin(), sizes.end());
  }
}

} // namespace cg::runtime
