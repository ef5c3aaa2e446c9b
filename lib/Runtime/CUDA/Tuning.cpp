// Chooses among a library's algorithms by timing them. No tensor of the caller's is touched.

#include "Core/Cache.h"
#include "CudaDevice.h"
#include "cg/Runtime/Progress.h"

#include <chrono>
#include <numeric>

namespace cg::runtime {
namespace {

/// A small number in every floating-point type. Zeros would draw less power than real data.
constexpr unsigned short scratchPattern = 0x2c55;
/// The library's first choice stays unless another beats it by more than noise.
constexpr float clearWin = 0.97F;
/// Smaller calls take about as long as a launch, whichever algorithm they use.
constexpr double fewestMultiplications = 5e8;
/// No further algorithm of a call is tried after this long.
constexpr std::chrono::seconds timeLimit{1};
/// Nor after one that is both slow and far behind the best. The library ranks its last resorts
/// last, and one run of those may take seconds.
constexpr float hopelessMilliseconds = 50, hopelessFactor = 8;

/// A stream, and memory for the operands of a call.
class TestBench {
public:
  TestBench(CudaDevice &device, const plan::LibraryT &node, size_t workspaceBytes)
      : device(device) {
    CUstream created = nullptr;
    CG_CUDA(cuStreamCreate, &created, CU_STREAM_NON_BLOCKING);
    stream = {created, {device.context}};
    std::vector<size_t> offsets{0};
    auto reserve = [&](size_t size) {
      offsets.push_back(offsets.back() + (size + 255) / 256 * 256);
    };
    for (const auto &operand : node.operands)
      reserve(getSpanBytes(*operand->type).value_or(0));
    reserve(workspaceBytes);
    // The caller's allocator would keep this memory reserved.
    CUresult result = getDriver().cuMemAllocAsync(&memory, offsets.back(), created);
    if (result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_NOT_SUPPORTED)
      return;
    check(result, "cuMemAllocAsync");
    CG_CUDA(cuMemsetD16Async, memory, scratchPattern, offsets.back() / 2, created);
    for (size_t offset : std::span(offsets).first(offsets.size() - 1))
      operands.push_back(std::bit_cast<void *>(memory + offset));
    workspace = operands.back();
    operands.pop_back();
  }

  ~TestBench() {
    if (memory)
      warn(driver, driver.cuMemFreeAsync(memory, stream.get()), "cuMemFreeAsync");
    warn(driver, driver.cuStreamSynchronize(stream.get()), "cuStreamSynchronize");
  }

  bool hasMemory() const { return memory != 0; }

  /// The milliseconds that one run takes. Short runs are repeated, to rise above noise.
  float measure(library::Call &call) {
    constexpr float longRun = 5;
    Recording recording = device.record({call, operands, workspace});
    float once = time(recording, /*repeats=*/1, /*rounds=*/1);
    return once > longRun ? once : time(recording, /*repeats=*/8, /*rounds=*/3);
  }

private:
  /// In a graph, since launching takes longer than many of these kernels.
  float time(const Recording &recording, int repeats, size_t rounds) {
    OwnedGraph graph = device.createGraph();
    CUgraphNode last = nullptr;
    for (int repeat = 0; repeat < repeats; ++repeat) {
      CUgraphNodeParams child{.type = CU_GRAPH_NODE_TYPE_GRAPH};
      child.graph = {recording.graph.get()};
      CUgraphNode before = last;
      CG_CUDA(cuGraphAddNode, &last, graph.get(), &before, nullptr, before ? 1 : 0, &child);
    }
    CUgraphExec instance = nullptr;
    CG_CUDA(cuGraphInstantiate, &instance, graph.get(), 0);
    Owned<CUgraphExec, &Driver::cuGraphExecDestroy> executable(instance, {device.context});
    std::vector<Owned<CUevent, &Driver::cuEventDestroy>> marks(rounds + 1);
    for (auto &mark : marks) {
      CUevent event = nullptr;
      CG_CUDA(cuEventCreate, &event, CU_EVENT_DEFAULT);
      mark = {event, {device.context}};
      CG_CUDA(cuGraphLaunch, instance, stream.get());
      CG_CUDA(cuEventRecord, event, stream.get());
    }
    device.synchronize(stream.get());
    std::vector<float> times(rounds);
    for (size_t round = 0; round < rounds; ++round)
      CG_CUDA(cuEventElapsedTime, &times[round], marks[round].get(), marks[round + 1].get());
    return std::ranges::min(times) / static_cast<float>(repeats);
  }

  const Driver &driver = getDriver();
  CudaDevice &device;
  Owned<CUstream, &Driver::cuStreamDestroy> stream;
  CUdeviceptr memory = 0;
  std::vector<void *> operands;
  void *workspace = nullptr;
};

double countMultiplications(const plan::LibraryT &node) {
  auto getSize = [&](size_t operand, size_t firstDimension) {
    const std::vector<int64_t> &shape = node.operands[operand]->type->shape;
    return std::accumulate(shape.begin() + static_cast<int64_t>(firstDimension), shape.end(), 1.0,
                           std::multiplies());
  };
  if (node.routine.AsMatmul())
    return getSize(0, 0) * getSize(1, 2);
  const plan::ConvolutionT *conv = node.routine.AsConvolution();
  if (!conv)
    return 0;
  return getSize(conv->gradient == plan::Gradient::None ? node.operands.size() - 1 : 0, 0) *
         getSize(conv->gradient == plan::Gradient::Filter ? 2 : 1, 1);
}

size_t findFastest(TestBench &bench, library::Call &call, size_t workspaceBytes) {
  size_t best = 0;
  float shortest = bench.measure(call) * clearWin;
  auto deadline = std::chrono::steady_clock::now() + timeLimit;
  for (size_t rank = 1; rank < library::maxAlgorithms &&
                        std::chrono::steady_clock::now() < deadline && call.select(rank);
       ++rank) {
    if (call.getWorkspaceBytes() > workspaceBytes)
      continue;
    float time = bench.measure(call);
    if (time > std::max(hopelessMilliseconds, hopelessFactor * shortest))
      break;
    if (time < shortest) {
      shortest = time;
      best = rank;
    }
  }
  return best;
}

} // namespace

void CudaModule::tune() {
  ContextScope scope(device.context);
  std::array<char, 256> model{};
  CG_CUDA(cuDeviceGetName, model.data(), model.size(), device.ordinal);
  Progress progress;
  for (const LibraryCalls::Group &group : libraryCalls.groups) {
    progress.count("tuning library call", libraryCalls.groups.size());
    const plan::LibraryT &node = *group.node->command.AsLibrary();
    if (group.varies || countMultiplications(node) < fewestMultiplications)
      continue;
    library::Call &call = *group.call;
    std::string key = std::string("rank of the fastest algorithm ") + model.data() + " " +
                      checkLibrary(node.routine.AsMatmul() ? CG_CUBLAS : CG_CUDNN) + "\n" +
                      group.signature;
    if (std::optional<std::string> rank = cache::load(key); rank && call.select(std::stoul(*rank)))
      continue;
    // Tuning adds no memory to what the library's first choice needs.
    size_t workspaceBytes = std::max(call.reservedBytes, call.getWorkspaceBytes());
    if (TestBench bench(device, node, workspaceBytes); bench.hasMemory()) {
      size_t best = findFastest(bench, call, workspaceBytes);
      call.select(best);
      cache::store(key, std::to_string(best));
    }
  }
}

} // namespace cg::runtime
