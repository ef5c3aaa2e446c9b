#include "Command.h"

#include <algorithm>
#include <array>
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

static CUtensorMap encode(const TensorMap &map, const std::vector<Argument> &arguments) {
  constexpr cuuint32_t rank = 3, tileColumns = 64;
  const Argument *sizes = &arguments[map.firstSize];
  std::array<cuuint32_t, rank> tile{tileColumns, map.tileRows, 1}, steps{1, 1, 1};
  CUtensorMap encoded;
  CG_CUDA(cuTensorMapEncodeTiled, &encoded, CU_TENSOR_MAP_DATA_TYPE_UINT16, rank,
          std::bit_cast<void *>(arguments[map.argument] + sizes[0]), sizes + 1, sizes + 1 + rank,
          tile.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
          CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return encoded;
}

Command Command::launch(Gpu &gpu, CUfunction function, Extent grid, Extent block,
                        std::vector<Argument> arguments, uint32_t sharedBytes,
                        std::span<const TensorMap> maps) {
  Command command(gpu);
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) {
    command.addLink(CU_GRAPH_NODE_TYPE_EMPTY);
    return command;
  }
  command.arguments = std::move(arguments);
  command.argumentAddresses.reserve(command.arguments.size());
  for (Argument &value : command.arguments)
    command.argumentAddresses.push_back(&value);
  for (const TensorMap &map : maps)
    command.tensorMaps.push_back(encode(map, command.arguments));
  for (CUtensorMap &map : command.tensorMaps)
    command.argumentAddresses.push_back(&map);
  CUDA_KERNEL_NODE_PARAMS_v3 &kernel = command.addLink(CU_GRAPH_NODE_TYPE_KERNEL).kernel;
  kernel.func = function;
  kernel.sharedMemBytes = sharedBytes;
  if (sharedBytes > 0)
    CG_CUDA(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            static_cast<int>(sharedBytes));
  std::tie(kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ) = std::tie(grid.x, grid.y, grid.z);
  std::tie(kernel.blockDimX, kernel.blockDimY, kernel.blockDimZ) =
      std::tie(block.x, block.y, block.z);
  kernel.kernelParams = command.argumentAddresses.data();
  return command;
}

Command Command::copy(Gpu &gpu, void *target, const void *source, size_t size) {
  return transfer(gpu, {toDevicePointer(target), toDevicePointer(source), size});
}

Command Command::fill(Gpu &gpu, void *target, size_t size, unsigned pattern, unsigned patternSize) {
  return transfer(gpu, {toDevicePointer(target), /*source=*/0, size, pattern, patternSize});
}

Command Command::transfer(Gpu &gpu, const Transfer &transfer) {
  constexpr size_t threads = 256, maxGridRows = 65535;
  auto [target, source, bytes, pattern, patternSize, rows, targetPitch, sourcePitch] = transfer;
  for (uint32_t bits = 8 * patternSize; bits < 32; bits *= 2)
    pattern = (pattern & ((1U << bits) - 1)) | pattern << bits;
  // Each thread takes the widest word that all rows are aligned to.
  size_t starts = target | source | (rows > 1 ? targetPitch | sourcePitch : 0);
  size_t word = starts % 16 == 0 ? 16 : starts % 4 == 0 ? 4 : 2;
  Extent grid{static_cast<unsigned>((bytes + word * threads - 1) / (word * threads)),
              static_cast<unsigned>(std::min(rows, maxGridRows))};
  return launch(gpu, gpu.getTransferKernel(), grid, {threads},
                {target, source, pattern, bytes, word, rows, targetPitch, sourcePitch});
}

Command Command::call(Gpu &gpu, const BoundCall &call) { return replay(gpu, gpu.record(call)); }

Command Command::replay(Gpu &gpu, Recording recording) {
  Command command(gpu);
  command.recording = std::move(recording);
  // The nodes are copied where possible, since programmatic edges cannot reach into a child graph.
  for (CUgraphNode node : command.recording.chain) {
    CUDA_KERNEL_NODE_PARAMS kernel{};
    CG_CUDA(cuGraphKernelNodeGetParams, node, &kernel);
    command.addLink(CU_GRAPH_NODE_TYPE_KERNEL).kernel =
        std::bit_cast<CUDA_KERNEL_NODE_PARAMS_v3>(kernel);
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
