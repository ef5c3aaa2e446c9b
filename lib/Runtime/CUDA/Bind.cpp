// Gives a plan's commands the addresses of one call.

#include "CudaDevice.h"

namespace cg::runtime {

static Extent toExtent(const plan::Extent &extent) { return {extent.x(), extent.y(), extent.z()}; }

Command CudaModule::bind(const plan::CommandUnion &command, Bases bases, cg_stream stream,
                         const std::byte *staged, CUgraphConditionalHandle handle) {
  if (const plan::LaunchT *launch = command.AsLaunch()) {
    std::vector<Argument> arguments;
    arguments.reserve(launch->arguments.size() + 1);
    for (const auto &argument : launch->arguments) {
      const std::byte *address = resolve(bases, *argument->buffer);
      arguments.push_back(argument->by_value ? byValue(address, argument->buffer->size())
                                             : toDevicePointer(address));
    }
    if (!table.kernels[launch->kernel]->checks.empty())
      arguments.push_back(toDevicePointer(getStatusWords(launch->kernel)));
    return Command::launch(device, functions[launch->kernel], toExtent(*launch->grid),
                           toExtent(*launch->block), std::move(arguments));
  }
  if (const plan::LibraryT *library = command.AsLibrary()) {
    std::vector<void *> operands;
    operands.reserve(library->operands.size());
    for (const auto &operand : library->operands)
      operands.push_back(resolve(bases, *operand->buffer));
    plan::Buffer workspace = getWorkspace(*library);
    return Command::call(device, *calls.at(library), operands,
                         workspace.size() > 0 ? resolve(bases, workspace) : nullptr);
  }
  if (const plan::ForeignT *call = command.AsForeign()) {
    std::unique_ptr<cg_recording> recorded = foreign.record(*call, bases, stream);
    return Command::replay(device, std::move(static_cast<ForeignRecording &>(*recorded).recording));
  }
  if (const plan::CopyT *copy = command.AsCopy())
    return Command::copy(device, resolve(bases, *copy->target),
                         staged ? staged : resolve(bases, *copy->source), copy->source->size(),
                         /*isFromHost=*/staged != nullptr);
  if (const plan::FillT *fill = command.AsFill())
    return Command::fill(device, resolve(bases, *fill->target), fill->target->size(), fill->pattern,
                         fill->pattern_size);
  const plan::ConditionalT &conditional = *command.AsConditional();
  return Command::setCondition(device, handle, resolve(bases, *conditional.condition),
                               isLoop(conditional) ? getWatchedWords(conditional)
                                                   : std::span<uint32_t>());
}

} // namespace cg::runtime
