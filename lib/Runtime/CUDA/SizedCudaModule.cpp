#include "SizedCudaModule.h"

namespace cg::runtime {

SizedCudaModule::SizedCudaModule(CudaModule &module, const plan::PlanT &table)
    : module(module), table(table), libraryNodes(getLibraryNodes(table)) {
  for (size_t number = 0; number < libraryNodes.size(); ++number)
    groupNumbers[libraryNodes[number]->command.AsLibrary()] =
        module.libraryCalls.groupNumbers[number];
}

void SizedCudaModule::resize(Sizes newSizes) {
  ++generation;
  sizes.assign(newSizes.begin(), newSizes.end());
  calls = module.libraryCalls.getCalls(libraryNodes);
  spillBytes = 0;
  for (const auto &call : calls) {
    spillBytes = std::max(spillBytes, call->spills() ? call->getWorkspaceBytes() : 0);
    runsCallsAlone |= call->mustRunAlone();
  }
}

plan::Buffer SizedCudaModule::getWorkspace(const plan::LibraryT &library) const {
  if (spillBytes > 0 && getCall(library).spills())
    return {toIndex(plan::Base::DevicePool), getSpillOffset(), spillBytes};
  return library.workspace ? *library.workspace : plan::Buffer();
}

bool SizedCudaModule::takesTurns(const plan::NodeT &node) const {
  bool found = false;
  walk(node, [&](const plan::NodeT &each) {
    if (const plan::LibraryT *library = each.command.AsLibrary())
      found |= runsCallsAlone || (spillBytes > 0 && getCall(*library).spills());
  });
  return found;
}

BoundCall SizedCudaModule::locate(const plan::LibraryT &library, Bases bases) const {
  std::vector<void *> operands;
  operands.reserve(library.operands.size());
  for (const auto &operand : library.operands)
    operands.push_back(resolve(bases, *operand->buffer));
  plan::Buffer workspace = getWorkspace(library);
  return {getCall(library), std::move(operands),
          workspace.size() > 0 ? resolve(bases, workspace) : nullptr};
}

std::vector<Command> SizedCudaModule::bindAll(std::span<const plan::LibraryT *const> libraries,
                                              Bases bases) const {
  std::vector<BoundCall> located;
  located.reserve(libraries.size());
  for (const plan::LibraryT *library : libraries)
    located.push_back(locate(*library, bases));
  std::vector<Command> commands;
  commands.reserve(libraries.size());
  for (Recording &recording : module.device.record(located))
    commands.push_back(Command::replay(module.device, std::move(recording)));
  return commands;
}

static Extent toExtent(const plan::Extent &extent) { return {extent.x(), extent.y(), extent.z()}; }

Command SizedCudaModule::bind(const plan::CommandUnion &command, Bases bases, cg_stream stream,
                              const std::byte *staged, CUgraphConditionalHandle handle) {
  Gpu &device = module.device;
  if (const plan::LaunchT *launch = command.AsLaunch()) {
    std::vector<Argument> arguments;
    arguments.reserve(launch->arguments.size() + launch->sizes.size() + 1);
    for (const auto &argument : launch->arguments) {
      const std::byte *address = resolve(bases, *argument->buffer);
      arguments.push_back(argument->by_value ? byValue(address, argument->buffer->size())
                                             : toDevicePointer(address));
    }
    arguments.insert(arguments.end(), launch->sizes.begin(), launch->sizes.end());
    const plan::KernelT &kernel = *module.table.kernels[launch->kernel];
    if (!kernel.checks.empty())
      arguments.push_back(toDevicePointer(module.getStatusWords(launch->kernel)));
    std::vector<TensorMap> maps;
    maps.reserve(kernel.tensor_maps.size());
    for (const plan::TensorMap &map : kernel.tensor_maps)
      maps.push_back({map.argument(), map.first_size(), map.tile_rows()});
    return Command::launch(device, module.functions[launch->kernel], toExtent(*launch->grid),
                           toExtent(*launch->block), std::move(arguments), kernel.shared_bytes,
                           maps);
  }
  if (const plan::LibraryT *library = command.AsLibrary())
    return Command::call(device, locate(*library, bases));
  if (const plan::ForeignT *call = command.AsForeign()) {
    std::unique_ptr<cg_recording> recorded = module.foreign.record(*call, bases, stream);
    return Command::replay(device, std::move(static_cast<ForeignRecording &>(*recorded).recording));
  }
  if (const plan::CopyT *copy = command.AsCopy())
    return Command::copy(device, resolve(bases, *copy->target),
                         staged ? staged : resolve(bases, *copy->source), copy->source->size());
  if (const plan::FillT *fill = command.AsFill())
    return Command::fill(device, resolve(bases, *fill->target), fill->target->size(), fill->pattern,
                         fill->pattern_size);
  const plan::ConditionalT &conditional = *command.AsConditional();
  return Command::setCondition(device, handle, resolve(bases, *conditional.condition),
                               isLoop(conditional) ? module.getWatchedWords(conditional)
                                                   : std::span<uint32_t>());
}

} // namespace cg::runtime
