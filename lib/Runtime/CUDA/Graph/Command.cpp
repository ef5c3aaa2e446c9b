#include "Command.h"

#include <algorithm>
#include <bit>
#include <tuple>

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

Command Command::launch(Gpu &gpu, CUfunction function, Extent grid, Extent block,
                        std::vector<Argument> arguments) {
  Command command(gpu);
  if (grid.x == 0 || grid.y == 0 || grid.z == 0)
    command.addLink(CU_GRAPH_NODE_TYPE_EMPTY);
  else
    command.addKernel(function, grid, block, std::move(arguments));
  return command;
}

Command Command::copy(Gpu &gpu, void *target, const void *source, size_t size, bool isFromHost) {
  Command command(gpu);
  CUgraphNodeParams &parameters =
      command.addLink(size > 0 ? CU_GRAPH_NODE_TYPE_MEMCPY : CU_GRAPH_NODE_TYPE_EMPTY);
  if (size == 0)
    return command;
  parameters.memcpy.copyCtx = gpu.context;
  CUDA_MEMCPY3D &copy = parameters.memcpy.copyParams;
  copy.srcMemoryType = isFromHost ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  copy.srcHost = source;
  copy.srcDevice = toDevicePointer(source);
  copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
  copy.dstDevice = toDevicePointer(target);
  copy.WidthInBytes = size;
  copy.Height = copy.Depth = 1;
  return command;
}

Command Command::fill(Gpu &gpu, void *target, size_t size, unsigned pattern, unsigned patternSize) {
  Command command(gpu);
  if (size == 0)
    command.addLink(CU_GRAPH_NODE_TYPE_EMPTY);
  else
    command.addLink(CU_GRAPH_NODE_TYPE_MEMSET).memset = {
        toDevicePointer(target), /*pitch=*/0,  pattern,    patternSize,
        size / patternSize,      /*height=*/1, gpu.context};
  return command;
}

Command Command::call(Gpu &gpu, const BoundCall &call) { return replay(gpu, gpu.record(call)); }

Command Command::replay(Gpu &gpu, Recording recording) {
  Command command(gpu);
  command.recording = std::move(recording);
  // The nodes are copied where possible, since programmatic edges cannot reach into a child graph.
  for (CUgraphNode node : command.recording.chain) {
    command.addCopyOf(node);
    command.noteAttributes(node);
  }
  for (CUgraphEdgeData edge : command.recording.edges)
    command.form.insert(command.form.end(), {edge.type, edge.from_port});
  if (command.recording.chain.empty()) {
    command.addLink(CU_GRAPH_NODE_TYPE_GRAPH).graph.graph = command.recording.graph.get();
    for (CUgraphNode node : getNodes(command.recording.graph.get()))
      command.noteAttributes(node);
  }
  return command;
}

Command Command::nest(Gpu &gpu, CUgraph graph) {
  Command command(gpu);
  command.addLink(CU_GRAPH_NODE_TYPE_GRAPH).graph.graph = graph;
  return command;
}

Command Command::setCondition(Gpu &gpu, CUgraphConditionalHandle handle, const void *condition,
                              std::span<uint32_t> watched) {
  return launch(gpu, gpu.getConditionKernel(), {}, {32},
                {handle, toDevicePointer(condition), toDevicePointer(watched.data()),
                 toDevicePointer(watched.data() + watched.size())});
}

bool Command::canStartEarly() const {
  return links.front().type == CU_GRAPH_NODE_TYPE_KERNEL &&
         (recording.chain.empty() ||
          recording.edges.front().type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC);
}

std::vector<CUgraphNode> Command::addTo(CUgraph graph, const Dependencies &after) {
  std::vector<CUgraphNode> nodes(links.size());
  CG_CUDA(cuGraphAddNode, nodes.data(), graph, after.nodes.data(), after.edges.data(),
          after.nodes.size(), links.data());
  for (size_t i = 1; i < links.size(); ++i)
    CG_CUDA(cuGraphAddNode, &nodes[i], graph, &nodes[i - 1], &recording.edges[i], 1, &links[i]);
  // A kernel's attributes, such as the size of its clusters, are not among its parameters.
  for (size_t i = 0; i < recording.chain.size(); ++i)
    if (links[i].type == CU_GRAPH_NODE_TYPE_KERNEL && links[i].kernel.func != gpu->getFillKernel())
      CG_CUDA(cuGraphKernelNodeCopyAttributes, nodes[i], recording.chain[i]);
  return nodes;
}

bool Command::update(CUgraphExec executable, std::span<const CUgraphNode> nodes) {
  return std::ranges::equal(nodes, links, [&](CUgraphNode node, CUgraphNodeParams &parameters) {
    return parameters.type == CU_GRAPH_NODE_TYPE_EMPTY ||
           getDriver().cuGraphExecNodeSetParams(executable, node, &parameters) == CUDA_SUCCESS;
  });
}

CUgraphNodeParams &Command::addLink(CUgraphNodeType type) {
  CUgraphNodeParams &parameters = links.emplace_back();
  std::memset(&parameters, 0, sizeof(parameters));
  parameters.type = type;
  form.push_back(type);
  return parameters;
}

void Command::addKernel(CUfunction function, Extent grid, Extent block,
                        std::vector<Argument> values) {
  KernelArguments &owned = arguments.emplace_back();
  owned.values = std::move(values);
  owned.addresses.reserve(owned.values.size());
  for (Argument &value : owned.values)
    owned.addresses.push_back(&value);
  CUDA_KERNEL_NODE_PARAMS_v3 &kernel = addLink(CU_GRAPH_NODE_TYPE_KERNEL).kernel;
  kernel.func = function;
  std::tie(kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ) = std::tie(grid.x, grid.y, grid.z);
  std::tie(kernel.blockDimX, kernel.blockDimY, kernel.blockDimZ) =
      std::tie(block.x, block.y, block.z);
  kernel.kernelParams = owned.addresses.data();
}

void Command::addCopyOf(CUgraphNode node) {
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
    addKernel(gpu->getFillKernel(), {static_cast<unsigned>((bytes + 255) / 256)}, {256},
              {fill.dst, pattern, bytes});
    return;
  }
  addLink(type).memset = {fill.dst,   fill.pitch,  fill.value,  fill.elementSize,
                          fill.width, fill.height, gpu->context};
}

void Command::noteAttributes(CUgraphNode node) {
  CUgraphNodeType type{};
  CG_CUDA(cuGraphNodeGetType, node, &type);
  form.push_back(type);
  if (type != CU_GRAPH_NODE_TYPE_KERNEL)
    return;
  auto get = [&](CUlaunchAttributeID attribute) {
    CUlaunchAttributeValue value{};
    CG_CUDA(cuGraphKernelNodeGetAttribute, node, attribute, &value);
    return value;
  };
  form.push_back(get(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative);
  if (gpu->architecture < 90)
    return;
  auto cluster = get(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim;
  form.insert(form.end(), {cluster.x, cluster.y, cluster.z});
  if (gpu->architecture >= 100) {
    auto preferred = get(CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION).preferredClusterDim;
    form.insert(form.end(), {preferred.x, preferred.y, preferred.z});
  }
  // A kernel may also be compiled for one size of cluster.
  CUDA_KERNEL_NODE_PARAMS kernel{};
  CG_CUDA(cuGraphKernelNodeGetParams, node, &kernel);
  for (CUfunction_attribute side :
       {CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
        CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH}) {
    int blocks = 0;
    if (kernel.func)
      CG_CUDA(cuFuncGetAttribute, &blocks, side, kernel.func);
    form.push_back(blocks);
  }
}

} // namespace cg::runtime
