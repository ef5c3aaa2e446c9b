// Records the work of a library call, and orders its nodes so that another graph can copy them.

#include "Command.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <map>
#include <optional>
#include <ranges>
#include <unordered_map>

namespace cg::runtime {

std::vector<CUgraphNode> getNodes(CUgraph graph) {
  size_t count = 0;
  CG_CUDA(cuGraphGetNodes, graph, nullptr, &count);
  std::vector<CUgraphNode> nodes(count);
  if (count > 0)
    CG_CUDA(cuGraphGetNodes, graph, nodes.data(), &count);
  return nodes;
}

namespace {

struct Edges {
  explicit Edges(CUgraph graph) {
    size_t count = 0;
    CG_CUDA(cuGraphGetEdges, graph, nullptr, nullptr, nullptr, &count);
    sources.resize(count);
    targets.resize(count);
    kinds.resize(count);
    if (count > 0)
      CG_CUDA(cuGraphGetEdges, graph, sources.data(), targets.data(), kinds.data(), &count);
  }

  std::vector<CUgraphNode> sources, targets;
  std::vector<CUgraphEdgeData> kinds;
};

} // namespace

static CUgraphNodeType getType(CUgraphNode node) {
  CUgraphNodeType type{};
  CG_CUDA(cuGraphNodeGetType, node, &type);
  return type;
}

/// What a memset or memcpy node does, unless it involves host memory or three dimensions.
static std::optional<Transfer> readTransfer(const Gpu &gpu, CUgraphNode node) {
  if (getType(node) == CU_GRAPH_NODE_TYPE_MEMSET) {
    CUDA_MEMSET_NODE_PARAMS fill{};
    CG_CUDA(cuGraphMemsetNodeGetParams, node, &fill);
    return Transfer{fill.dst,   /*source=*/0,     fill.width * fill.elementSize,
                    fill.value, fill.elementSize, fill.height,
                    fill.pitch};
  }
  if (getType(node) != CU_GRAPH_NODE_TYPE_MEMCPY)
    return std::nullopt;
  auto isOnDevice = [&](CUmemorytype memory, CUdeviceptr address) {
    return (memory == CU_MEMORYTYPE_UNIFIED ? gpu.getMemoryType(address) : memory) ==
           CU_MEMORYTYPE_DEVICE;
  };
  CUDA_MEMCPY3D copy;
  CG_CUDA(cuGraphMemcpyNodeGetParams, node, &copy);
  if (!isOnDevice(copy.srcMemoryType, copy.srcDevice) ||
      !isOnDevice(copy.dstMemoryType, copy.dstDevice) || copy.Depth > 1 || copy.srcZ > 0 ||
      copy.dstZ > 0)
    return std::nullopt;
  return Transfer{.target = copy.dstDevice + copy.dstY * copy.dstPitch + copy.dstXInBytes,
                  .source = copy.srcDevice + copy.srcY * copy.srcPitch + copy.srcXInBytes,
                  .bytes = copy.WidthInBytes,
                  .rows = copy.Height,
                  .targetPitch = copy.dstPitch,
                  .sourcePitch = copy.srcPitch};
}

/// Puts kernels in place of the memset and memcpy nodes, in the graph and in `ends`.
static void replaceTransfers(Gpu &gpu, CUgraph graph, std::span<CUgraphNode> ends = {}) {
  for (CUgraphNode node : getNodes(graph)) {
    std::optional<Transfer> transfer = readTransfer(gpu, node);
    if (!transfer)
      continue;
    Edges edges(graph);
    Dependencies after;
    for (size_t edge = 0; edge < edges.sources.size(); ++edge)
      if (edges.targets[edge] == node)
        after.add(edges.sources[edge], /*isProgrammatic=*/false);
    CUgraphNode kernel = Command::transfer(gpu, *transfer).addTo(graph, after).front();
    for (size_t edge = 0; edge < edges.sources.size(); ++edge)
      if (edges.sources[edge] == node)
        CG_CUDA(cuGraphAddDependencies, graph, &kernel, &edges.targets[edge], nullptr, 1);
    CG_CUDA(cuGraphDestroyNode, node);
    std::ranges::replace(ends, node, kernel);
  }
}

/// The node that the next one in the capture would follow, or null unless there is exactly one.
static CUgraphNode getLastNode(CUstream stream) {
  CUstreamCaptureStatus status{};
  const CUgraphNode *last = nullptr;
  const CUgraphEdgeData *edges = nullptr;
  size_t count = 0;
  CG_CUDA(cuStreamGetCaptureInfo, stream, &status, nullptr, nullptr, &last, &edges, &count);
  return status == CU_STREAM_CAPTURE_STATUS_ACTIVE && count == 1 ? *last : nullptr;
}

/// Cuts a graph that is one path from `probe` after each of the `ends`. Gives nothing if it is no
/// such path, or a part is empty or cannot be copied.
static std::vector<Recording> splitPath(const std::shared_ptr<CUgraph_st> &graph, CUgraphNode probe,
                                        std::span<const CUgraphNode> ends) {
  Edges edges(graph.get());
  std::unordered_map<CUgraphNode, size_t> edgeFrom;
  for (size_t edge = 0; edge < edges.sources.size(); ++edge)
    edgeFrom.emplace(edges.sources[edge], edge);
  std::vector<Recording> parts;
  size_t taken = 0;
  CUgraphNode node = probe;
  for (CUgraphNode end : ends) {
    Recording &part = parts.emplace_back(Recording{graph});
    do {
      auto next = edgeFrom.find(node);
      if (next == edgeFrom.end() ||
          getType(edges.targets[next->second]) != CU_GRAPH_NODE_TYPE_KERNEL)
        return {};
      node = part.chain.emplace_back(edges.targets[next->second]);
      part.edges.push_back(edges.kinds[next->second]);
      ++taken;
    } while (node != end);
  }
  if (taken != edges.sources.size() || taken + 1 != getNodes(graph.get()).size())
    return {};
  return parts;
}

/// Orders the nodes, or leaves the chain empty if they cannot be copied. `probe` is the root.
static void findChain(Recording &recording, CUgraphNode probe) {
  CUgraph graph = recording.graph.get();
  const auto [sources, targets, kinds] = Edges(graph);
  std::vector<CUgraphNode> pending = getNodes(graph), chain;
  std::vector<CUgraphEdgeData> edges;
  auto isReady = [&](CUgraphNode node) {
    return std::ranges::none_of(std::views::iota(size_t(0), targets.size()), [&](size_t edge) {
      return targets[edge] == node && std::ranges::count(pending, sources[edge]) > 0;
    });
  };
  for (CUgraphNode last = nullptr; !pending.empty();) {
    CUgraphNode node = *std::ranges::find_if(pending, isReady);
    std::erase(pending, node);
    CUgraphNodeType type = getType(node);
    if (type == CU_GRAPH_NODE_TYPE_EMPTY)
      continue;
    if (type != CU_GRAPH_NODE_TYPE_KERNEL)
      return;
    size_t edge = std::ranges::find(targets, node) - targets.begin();
    bool followsLast = std::ranges::count(targets, node) == 1 && sources[edge] == last;
    last = node;
    if (node == probe)
      continue;
    chain.push_back(node);
    edges.push_back(followsLast ? kinds[edge] : CUgraphEdgeData());
  }
  recording.chain = std::move(chain);
  recording.edges = std::move(edges);
}

namespace {

/// Where the library calls of one GPU are recorded. It lasts as long as the process.
///
/// Synchronizing a context is an error while one of its streams is being captured, whichever
/// threads do the two. This stream belongs to a green context, which shares the primary one's
/// memory and code, and whose captures the primary one's synchronization leaves alone.
struct RecordingStream {
  explicit RecordingStream(int ordinal) {
    CUdevice device = 0;
    CG_CUDA(cuDeviceGet, &device, ordinal);
    CUdevResource multiprocessors{};
    CG_CUDA(cuDeviceGetDevResource, device, &multiprocessors, CU_DEV_RESOURCE_TYPE_SM);
    CUdevResourceDesc description = nullptr;
    CG_CUDA(cuDevResourceGenerateDesc, &description, &multiprocessors, 1);
    // Not every way to share a GPU allows green contexts.
    if (getDriver().cuGreenCtxCreate(&green, description, device, CU_GREEN_CTX_DEFAULT_STREAM) !=
        CUDA_SUCCESS) {
      green = nullptr;
      CG_CUDA(cuCtxGetCurrent, &context);
    } else {
      CG_CUDA(cuCtxFromGreenCtx, &context, green);
    }
    stream = createAnother();
  }

  CUstream createAnother() const {
    CUstream created = nullptr;
    if (green)
      CG_CUDA(cuGreenCtxStreamCreate, &created, green, CU_STREAM_NON_BLOCKING, 0);
    else
      CG_CUDA(cuStreamCreate, &created, CU_STREAM_NON_BLOCKING);
    return created;
  }

  /// Gives the last node of each call. Needs `mutex`.
  std::vector<CUgraphNode> enqueue(std::span<const BoundCall> calls) const {
    // Some of cuDNN's engines fail unless the stream's context is the current one.
    ContextScope scope(context);
    std::vector<CUgraphNode> ends;
    for (const BoundCall &each : calls) {
      each.call.enqueue(stream, each.operands, each.workspace);
      ends.push_back(getLastNode(stream));
    }
    return ends;
  }

  static RecordingStream &get(int ordinal) {
    static std::mutex mutex;
    static auto &streams = *new std::map<int, RecordingStream>;
    std::scoped_lock lock(mutex);
    return streams.try_emplace(ordinal, ordinal).first->second;
  }

  std::mutex mutex;
  CUstream stream = nullptr;
  CUcontext context = nullptr;
  CUgreenCtx green = nullptr;
};

/// Nodes would run in the context that they were recorded in.
void moveKernels(CUgraph graph, CUcontext context) {
  for (CUgraphNode node : getNodes(graph)) {
    CUgraphNodeType type = getType(node);
    if (type != CU_GRAPH_NODE_TYPE_KERNEL)
      continue;
    CUDA_KERNEL_NODE_PARAMS kernel{};
    CG_CUDA(cuGraphKernelNodeGetParams, node, &kernel);
    kernel.ctx = context;
    CUgraphNodeParams parameters;
    std::memset(&parameters, 0, sizeof(parameters));
    parameters.type = type;
    parameters.kernel = std::bit_cast<CUDA_KERNEL_NODE_PARAMS_v3>(kernel);
    CG_CUDA(cuGraphNodeSetParams, node, &parameters);
  }
}

} // namespace

Recording Gpu::record(const BoundCall &call) {
  RecordingStream &shared = RecordingStream::get(ordinal);
  std::scoped_lock lock(shared.mutex);
  return record(shared.stream, [&] { shared.enqueue({&call, 1}); });
}

std::vector<Recording> Gpu::record(std::span<const BoundCall> calls) {
  std::vector<Recording> recordings;
  if (calls.size() > 1) {
    RecordingStream &shared = RecordingStream::get(ordinal);
    std::scoped_lock lock(shared.mutex);
    std::vector<CUgraphNode> ends;
    auto [captured, probe] = capture(shared.stream, [&] { ends = shared.enqueue(calls); });
    std::shared_ptr<CUgraph_st> graph = std::move(captured);
    replaceTransfers(*this, graph.get(), ends);
    recordings = splitPath(graph, probe, ends);
    CG_CUDA(cuGraphDestroyNode, probe);
    moveKernels(graph.get(), context);
  }
  for (const BoundCall &call : calls.subspan(recordings.size()))
    recordings.push_back(record(call));
  return recordings;
}

CUstream Gpu::createCaptureStream() { return RecordingStream::get(ordinal).createAnother(); }

Recording Gpu::record(CUstream stream, const std::function<void()> &enqueue) {
  auto [graph, probe] = capture(stream, enqueue);
  Recording recording{std::move(graph)};
  replaceTransfers(*this, recording.graph.get());
  findChain(recording, probe);
  CG_CUDA(cuGraphDestroyNode, probe);
  moveKernels(recording.graph.get(), context);
  return recording;
}

std::pair<OwnedGraph, CUgraphNode> Gpu::capture(CUstream stream,
                                                const std::function<void()> &enqueue) {
  CUfunction probe = getTransferKernel();
  uint64_t zero = 0;
  std::array<void *, 8> arguments{};
  arguments.fill(&zero);
  CG_CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  std::exception_ptr failure;
  CUgraphNode probeNode = nullptr;
  try {
    CG_CUDA(cuLaunchKernel, probe, 1, 1, 1, 1, 1, 1, 0, stream, arguments.data(), nullptr);
    probeNode = getLastNode(stream);
    enqueue();
  } catch (const std::exception &) {
    failure = std::current_exception();
  }
  CUgraph recorded = nullptr;
  CUresult result = getDriver().cuStreamEndCapture(stream, &recorded);
  OwnedGraph graph(recorded, {context});
  if (failure)
    std::rethrow_exception(failure);
  check(result, "recording a call");
  return {std::move(graph), probeNode};
}

} // namespace cg::runtime
