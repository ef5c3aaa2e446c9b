// Records the work of a library call, and orders its nodes so that another graph can copy them.

#include "Gpu.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <map>
#include <ranges>

namespace cg::runtime {

std::vector<CUgraphNode> getNodes(CUgraph graph) {
  size_t count = 0;
  CG_CUDA(cuGraphGetNodes, graph, nullptr, &count);
  std::vector<CUgraphNode> nodes(count);
  if (count > 0)
    CG_CUDA(cuGraphGetNodes, graph, nodes.data(), &count);
  return nodes;
}

/// Orders the nodes, or leaves the chain empty if they cannot be copied. `probe` is the root.
static void findChain(Recording &recording, CUgraphNode probe) {
  CUgraph graph = recording.graph.get();
  size_t edgeCount = 0;
  CG_CUDA(cuGraphGetEdges, graph, nullptr, nullptr, nullptr, &edgeCount);
  std::vector<CUgraphNode> pending = getNodes(graph), sources(edgeCount), targets(edgeCount), chain;
  std::vector<CUgraphEdgeData> kinds(edgeCount), edges;
  if (edgeCount > 0)
    CG_CUDA(cuGraphGetEdges, graph, sources.data(), targets.data(), kinds.data(), &edgeCount);
  auto isReady = [&](CUgraphNode node) {
    return std::ranges::none_of(std::views::iota(size_t(0), edgeCount), [&](size_t edge) {
      return targets[edge] == node && std::ranges::count(pending, sources[edge]) > 0;
    });
  };
  for (CUgraphNode last = nullptr; !pending.empty();) {
    CUgraphNode node = *std::ranges::find_if(pending, isReady);
    std::erase(pending, node);
    CUgraphNodeType type{};
    CG_CUDA(cuGraphNodeGetType, node, &type);
    if (type == CU_GRAPH_NODE_TYPE_EMPTY)
      continue;
    if (type != CU_GRAPH_NODE_TYPE_KERNEL && type != CU_GRAPH_NODE_TYPE_MEMSET)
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
    CUgraphNodeType type{};
    CG_CUDA(cuGraphNodeGetType, node, &type);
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

Recording Gpu::record(library::Call &call, const std::vector<void *> &operands, void *workspace) {
  RecordingStream &shared = RecordingStream::get(ordinal);
  std::scoped_lock lock(shared.mutex);
  return record(shared.stream, [&] {
    // Some of cuDNN's engines fail unless the stream's context is the current one.
    ContextScope scope(shared.context);
    call.enqueue(shared.stream, operands, workspace);
  });
}

CUstream Gpu::createCaptureStream() { return RecordingStream::get(ordinal).createAnother(); }

Recording Gpu::record(CUstream stream, const std::function<void()> &enqueue) {
  // After a kernel of ours, the recording shows whether the library's first one may start early.
  CUfunction probe = getFillKernel();
  uint64_t zero = 0;
  std::array<void *, 3> arguments{&zero, &zero, &zero};
  CG_CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  std::exception_ptr failure;
  CUgraphNode probeNode = nullptr;
  try {
    CG_CUDA(cuLaunchKernel, probe, 1, 1, 1, 1, 1, 1, 0, stream, arguments.data(), nullptr);
    CUstreamCaptureStatus status{};
    const CUgraphNode *last = nullptr;
    size_t count = 0;
    CG_CUDA(cuStreamGetCaptureInfo, stream, &status, nullptr, nullptr, &last, nullptr, &count);
    probeNode = status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? *last : nullptr;
    enqueue();
  } catch (const std::exception &) {
    failure = std::current_exception();
  }
  CUgraph recorded = nullptr;
  CUresult result = getDriver().cuStreamEndCapture(stream, &recorded);
  Recording recording{{recorded, {context}}};
  if (failure)
    std::rethrow_exception(failure);
  check(result, "recording a call");
  findChain(recording, probeNode);
  CG_CUDA(cuGraphDestroyNode, probeNode);
  moveKernels(recorded, context);
  return recording;
}

} // namespace cg::runtime
