#include "Command.h"
#include "ConditionKernel.h"

namespace cg::runtime {

void Dependencies::add(CUgraphNode node, bool isProgrammatic) {
  size_t number = std::ranges::find(nodes, node) - nodes.begin();
  if (number == nodes.size()) {
    nodes.push_back(node);
    edges.emplace_back();
  }
  CUgraphEdgeData &edge = edges[number] = {};
  if (isProgrammatic) {
    edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
    edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  }
}

BoundCommand::BoundCommand(CudaModule &module, const plan::CommandUnion &command, Bases bases,
                           const std::byte *staged)
    : module(module), bases(bases) {
  if (const plan::LaunchT *launch = command.AsLaunch())
    describe(*launch);
  else if (const plan::LibraryT *library = command.AsLibrary())
    describe(*library);
  else if (const plan::CopyT *copy = command.AsCopy(); copy && copy->source->size() > 0)
    describe(*copy, staged);
  else if (const plan::FillT *fill = command.AsFill(); fill && fill->target->size() > 0)
    describe(*fill);
  else
    addLink(CU_GRAPH_NODE_TYPE_EMPTY);
}

BoundCommand::BoundCommand(CudaModule &module, const plan::ConditionalT &conditional, Bases bases,
                           CUgraphConditionalHandle handle)
    : module(module), bases(bases), handle(handle) {
  std::span<uint32_t> watched =
      isLoop(conditional) ? module.getWatchedWords(conditional) : std::span<uint32_t>();
  addresses = {resolve(bases, *conditional.condition), watched.data(),
               watched.data() + watched.size()};
  arguments = {&this->handle};
  for (void *&address : addresses)
    arguments.push_back(static_cast<void *>(&address));
  addLink(CU_GRAPH_NODE_TYPE_KERNEL).kernel = {module.device.getConditionKernel(),
                                               1,
                                               1,
                                               1,
                                               conditionKernelThreads,
                                               1,
                                               1,
                                               0,
                                               arguments.data()};
}

bool BoundCommand::canStartEarly() const {
  return links.front().type == CU_GRAPH_NODE_TYPE_KERNEL &&
         (recording.chain.empty() ||
          recording.edges.front().type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC);
}

std::vector<CUgraphNode> BoundCommand::addTo(CUgraph graph, const Dependencies &after) {
  std::vector<CUgraphNode> nodes(links.size());
  CG_CUDA(cuGraphAddNode, nodes.data(), graph, after.nodes.data(), after.edges.data(),
          after.nodes.size(), links.data());
  for (size_t i = 1; i < links.size(); ++i)
    CG_CUDA(cuGraphAddNode, &nodes[i], graph, &nodes[i - 1], &recording.edges[i], 1, &links[i]);
  // The size of a cluster is one of these.
  for (size_t i = 0; i < recording.chain.size(); ++i)
    if (links[i].type == CU_GRAPH_NODE_TYPE_KERNEL &&
        links[i].kernel.func != module.device.getFillKernel())
      CG_CUDA(cuGraphKernelNodeCopyAttributes, nodes[i], recording.chain[i]);
  return nodes;
}

bool BoundCommand::update(CUgraphExec executable, std::span<const CUgraphNode> nodes) {
  return std::ranges::equal(nodes, links, [&](CUgraphNode node, CUgraphNodeParams &parameters) {
    return getDriver().cuGraphExecNodeSetParams(executable, node, &parameters) == CUDA_SUCCESS;
  });
}

CUgraphNodeParams &BoundCommand::addLink(CUgraphNodeType type) {
  CUgraphNodeParams &parameters = links.emplace_back();
  std::memset(&parameters, 0, sizeof(parameters));
  parameters.type = type;
  return parameters;
}

void BoundCommand::describe(const plan::LaunchT &launch) {
  for (const auto &argument : launch.arguments)
    addresses.push_back(resolve(bases, *argument->buffer));
  if (!module.table.kernels[launch.kernel]->checks.empty())
    addresses.push_back(module.getStatusWords(launch.kernel));
  for (size_t i = 0; i < addresses.size(); ++i) {
    bool byValue = i < launch.arguments.size() && launch.arguments[i]->by_value;
    arguments.push_back(byValue ? addresses[i] : static_cast<void *>(&addresses[i]));
  }
  CUgraphNodeParams &parameters = addLink(CU_GRAPH_NODE_TYPE_KERNEL);
  parameters.kernel = {.func = module.functions[launch.kernel],
                       .gridDimX = launch.grid->x(),
                       .gridDimY = launch.grid->y(),
                       .gridDimZ = launch.grid->z(),
                       .blockDimX = launch.block->x(),
                       .blockDimY = launch.block->y(),
                       .blockDimZ = launch.block->z(),
                       .kernelParams = arguments.data()};
}

void BoundCommand::describe(const plan::LibraryT &library) {
  for (const auto &operand : library.operands)
    addresses.push_back(resolve(bases, *operand->buffer));
  plan::Buffer workspace = module.getWorkspace(library);
  recording = module.device.record(*module.calls.at(&library), addresses,
                                   workspace.size() > 0 ? resolve(bases, workspace) : nullptr);
  // Programmatic edges cannot reach into a child graph.
  for (CUgraphNode node : recording.chain)
    describeLike(node);
  if (recording.chain.empty())
    addLink(CU_GRAPH_NODE_TYPE_GRAPH).graph.graph = recording.graph.get();
}

void BoundCommand::describe(const plan::CopyT &copy, const std::byte *staged) {
  CUgraphNodeParams &parameters = addLink(CU_GRAPH_NODE_TYPE_MEMCPY);
  parameters.memcpy.copyCtx = module.device.context;
  parameters.memcpy.copyParams = {.srcMemoryType =
                                      staged ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
                                  .srcHost = staged,
                                  .srcDevice = toDevicePointer(resolve(bases, *copy.source)),
                                  .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                  .dstDevice = toDevicePointer(resolve(bases, *copy.target)),
                                  .WidthInBytes = copy.source->size(),
                                  .Height = 1,
                                  .Depth = 1};
}

void BoundCommand::describe(const plan::FillT &fill) {
  CUgraphNodeParams &parameters = addLink(CU_GRAPH_NODE_TYPE_MEMSET);
  parameters.memset = {.dst = toDevicePointer(resolve(bases, *fill.target)),
                       .value = fill.pattern,
                       .elementSize = fill.pattern_size,
                       .width = fill.target->size() / fill.pattern_size,
                       .height = 1,
                       .ctx = module.device.context};
}

void BoundCommand::describeLike(CUgraphNode node) {
  CUgraphNodeType type{};
  CG_CUDA(cuGraphNodeGetType, node, &type);
  if (type == CU_GRAPH_NODE_TYPE_KERNEL) {
    CUDA_KERNEL_NODE_PARAMS kernel{};
    CG_CUDA(cuGraphKernelNodeGetParams, node, &kernel);
    addLink(type).kernel = std::bit_cast<CUDA_KERNEL_NODE_PARAMS_v3>(kernel);
    return;
  }
  CUDA_MEMSET_NODE_PARAMS fill{};
  CG_CUDA(cuGraphMemsetNodeGetParams, node, &fill);
  // Libraries clear a few counters. A kernel does that without the gaps around a memset node.
  constexpr size_t maxBytes = 1 << 16;
  if (size_t bytes = fill.width * fill.elementSize; fill.height == 1 && bytes - 1 < maxBytes) {
    uint32_t pattern = fill.elementSize == 1   ? (fill.value & 0xff) * 0x01010101
                       : fill.elementSize == 2 ? (fill.value & 0xffff) * 0x10001
                                               : fill.value;
    FillArguments &values = fills.emplace_back(fill.dst, pattern, bytes);
    values.slots = {&values.target, &values.pattern, &values.size};
    addLink(CU_GRAPH_NODE_TYPE_KERNEL).kernel = {module.device.getFillKernel(),
                                                 (values.size + 255) / 256,
                                                 1,
                                                 1,
                                                 256,
                                                 1,
                                                 1,
                                                 0,
                                                 values.slots.data()};
    return;
  }
  addLink(type).memset = {fill.dst,   fill.pitch,  fill.value,           fill.elementSize,
                          fill.width, fill.height, module.device.context};
}

} // namespace cg::runtime
