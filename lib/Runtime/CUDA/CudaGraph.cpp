// Builds a plan's graph from explicit nodes, and patches those whose addresses change.

#include "CudaDevice.h"
#include "Staging.h"

#include <set>

namespace cg::runtime {
namespace {

/// The parameters of one node for one set of addresses. They serve to create it and to update it.
class NodeParameters {
public:
  /// `staged` holds the source of a staged copy.
  NodeParameters(CudaModule &module, const plan::CommandUnion &command, Bases bases,
                 const std::byte *staged)
      : module(module), bases(bases) {
    parameters.type = CU_GRAPH_NODE_TYPE_EMPTY;
    if (const plan::LaunchT *launch = command.AsLaunch())
      describe(*launch);
    else if (const plan::LibraryT *library = command.AsLibrary())
      describe(*library);
    else if (const plan::CopyT *copy = command.AsCopy(); copy && copy->source->size() > 0)
      describe(*copy, staged);
    else if (const plan::FillT *fill = command.AsFill(); fill && fill->target->size() > 0)
      describe(*fill);
  }

  CUgraphNodeParams parameters{};

private:
  void describe(const plan::LaunchT &launch) {
    for (const auto &argument : launch.arguments)
      addresses.push_back(resolve(bases, *argument->buffer));
    if (!module.table.kernels[launch.kernel]->checks.empty())
      addresses.push_back(module.getStatusWords(launch.kernel));
    for (size_t i = 0; i < addresses.size(); ++i) {
      bool byValue = i < launch.arguments.size() && launch.arguments[i]->by_value;
      arguments.push_back(byValue ? addresses[i] : static_cast<void *>(&addresses[i]));
    }
    parameters.type = CU_GRAPH_NODE_TYPE_KERNEL;
    parameters.kernel = {.func = module.functions[launch.kernel],
                         .gridDimX = launch.grid->x(),
                         .gridDimY = launch.grid->y(),
                         .gridDimZ = launch.grid->z(),
                         .blockDimX = launch.block->x(),
                         .blockDimY = launch.block->y(),
                         .blockDimZ = launch.block->z(),
                         .kernelParams = arguments.data()};
  }

  void describe(const plan::LibraryT &library) {
    for (const auto &operand : library.operands)
      addresses.push_back(resolve(bases, *operand->buffer));
    child = module.device.record(*module.calls.at(&library), addresses,
                                 library.workspace ? resolve(bases, *library.workspace) : nullptr);
    parameters.type = CU_GRAPH_NODE_TYPE_GRAPH;
    parameters.graph.graph = child.get();
  }

  void describe(const plan::CopyT &copy, const std::byte *staged) {
    parameters.type = CU_GRAPH_NODE_TYPE_MEMCPY;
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

  void describe(const plan::FillT &fill) {
    parameters.type = CU_GRAPH_NODE_TYPE_MEMSET;
    parameters.memset = {.dst = toDevicePointer(resolve(bases, *fill.target)),
                         .value = fill.pattern,
                         .elementSize = fill.pattern_size,
                         .width = fill.target->size() / fill.pattern_size,
                         .height = 1,
                         .ctx = module.device.context};
  }

  CudaModule &module;
  Bases bases;
  std::vector<void *> addresses, arguments;
  OwnedGraph child;
};

class CudaGraph : public GraphInstance {
public:
  CudaGraph(CudaModule &module, Nodes description)
      : module(module), description(description),
        users(toIndex(plan::Base::FirstBinding) + module.table.bindings.size()) {
    for (size_t number = 0; number < description.size(); ++number)
      noteUses(number);
    if (stagedBytes > 0)
      staging.emplace(module.device.context, stagedBytes);
  }

  void launch(Bases bases, cg_stream stream) override {
    ContextScope scope(module.device.context);
    // If an update fails halfway, the next call starts afresh.
    bool wasComplete = std::exchange(isComplete, false);
    std::set<size_t> stale = stage(bases, stream);
    bool isCurrent = wasComplete && patch(bases, std::move(stale));
    if (!isCurrent)
      build(bases);
    boundBases.assign(bases.begin(), bases.end());
    for (LiveValue &value : values)
      value.bits = value.read(bases);
    isComplete = true;
    CG_CUDA(cuGraphLaunch, executable.get(), static_cast<CUstream>(stream));
    if (staging)
      staging->markInUse(static_cast<CUstream>(stream));
  }

  void addToCapture(Bases bases, cg_stream stream) override {
    ContextScope scope(module.device.context);
    CUstreamCaptureStatus status{};
    CUgraph target = nullptr;
    const CUgraphNode *last = nullptr;
    const CUgraphEdgeData *kinds = nullptr;
    size_t count = 0;
    CG_CUDA(cuStreamGetCaptureInfo, static_cast<CUstream>(stream), &status, nullptr, &target, &last,
            &kinds, &count);
    std::vector<CUgraphNode> leaves = addNodes(target, std::vector(last, last + count), bases);
    CG_CUDA(cuStreamUpdateCaptureDependencies, static_cast<CUstream>(stream), leaves.data(),
            nullptr, leaves.size(), CU_STREAM_SET_CAPTURE_DEPENDENCIES);
  }

private:
  /// A host value that a node holds a copy of.
  struct LiveValue {
    size_t node;
    const plan::Buffer *buffer;
    uint64_t bits;

    uint64_t read(Bases bases) const {
      uint64_t current = 0;
      std::memcpy(&current, resolve(bases, *buffer), buffer->size());
      return current;
    }
  };

  void noteUses(size_t number) {
    auto note = [&](const std::unique_ptr<plan::Buffer> &buffer) {
      if (buffer && buffer->size() > 0)
        users[buffer->base()].push_back(number);
    };
    const plan::CommandUnion &command = description[number]->command;
    if (const plan::LaunchT *launch = command.AsLaunch()) {
      for (const auto &argument : launch->arguments) {
        if (argument->by_value)
          values.push_back({number, argument->buffer.get(), 0});
        else
          note(argument->buffer);
      }
    } else if (const plan::LibraryT *library = command.AsLibrary()) {
      for (const auto &operand : library->operands)
        note(operand->buffer);
      note(library->workspace);
    } else if (const plan::CopyT *copy = command.AsCopy()) {
      if (isStaged(module.table, *copy) && copy->source->size() > 0) {
        stagedOffsets[number] = stagedBytes;
        stagedBytes += (copy->source->size() + 15) / 16 * 16;
      } else {
        note(copy->source);
      }
      note(copy->target);
    } else {
      note(command.AsFill()->target);
    }
  }

  /// Saves the sources of staged copies. Returns the nodes that must now read elsewhere.
  std::set<size_t> stage(Bases bases, cg_stream stream) {
    std::set<size_t> moved;
    std::byte *previous = std::exchange(slot, staging ? staging->acquire() : nullptr);
    for (auto [number, offset] : stagedOffsets) {
      const plan::Buffer &source = *description[number]->command.AsCopy()->source;
      // Pinned memory may be the target of a copy that is still queued.
      if (module.device.isPinned(resolve(bases, source)))
        module.device.synchronize(stream);
      std::memcpy(slot + offset, resolve(bases, source), source.size());
      if (slot != previous)
        moved.insert(number);
    }
    return moved;
  }

  NodeParameters describe(size_t number, Bases bases) {
    auto staged = stagedOffsets.find(number);
    return {module, description[number]->command, bases,
            staged == stagedOffsets.end() ? nullptr : slot + staged->second};
  }

  /// Nodes without predecessors come after `roots`. Returns those without successors.
  std::vector<CUgraphNode> addNodes(CUgraph target, std::span<const CUgraphNode> roots,
                                    Bases bases) {
    nodes.clear();
    std::set<CUgraphNode> leaves;
    for (const auto &node : description) {
      std::vector<CUgraphNode> after;
      for (plan::Edge edge : node->after)
        if (description.size() > 1)
          leaves.erase(after.emplace_back(nodes[edge.source()]));
      if (after.empty())
        after.assign(roots.begin(), roots.end());
      NodeParameters described = describe(nodes.size(), bases);
      CG_CUDA(cuGraphAddNode, &nodes.emplace_back(), target, after.data(), nullptr, after.size(),
              &described.parameters);
      leaves.insert(nodes.back());
    }
    return {leaves.begin(), leaves.end()};
  }

  void build(Bases bases) {
    executable.reset();
    graph = module.device.createGraph();
    addNodes(graph.get(), {}, bases);
    CUgraphExec instance = nullptr;
    CG_CUDA(cuGraphInstantiate, &instance, graph.get(), 0);
    executable = {instance, {module.device.context}};
    ++module.counters.instantiations;
  }

  /// Fails if CUDA cannot update a node in place. Launches already queued keep their arguments.
  bool patch(Bases bases, std::set<size_t> stale) {
    for (size_t base = 0; base < bases.size(); ++base)
      if (bases[base] != boundBases[base])
        stale.insert(users[base].begin(), users[base].end());
    for (const LiveValue &value : values)
      if (value.read(bases) != value.bits)
        stale.insert(value.node);
    for (size_t number : stale) {
      NodeParameters described = describe(number, bases);
      if (getDriver().cuGraphExecNodeSetParams(executable.get(), nodes[number],
                                               &described.parameters) != CUDA_SUCCESS)
        return false;
      ++module.counters.patches;
    }
    return true;
  }

  CudaModule &module;
  Nodes description;
  /// For each base, the nodes that hold an address in it.
  std::vector<std::vector<size_t>> users;
  std::vector<LiveValue> values;
  /// For each staged copy, where its source lies in a slot.
  std::map<size_t, size_t> stagedOffsets;
  size_t stagedBytes = 0;
  std::optional<StagingRing> staging;
  std::byte *slot = nullptr;

  OwnedGraph graph;
  std::vector<CUgraphNode> nodes;
  Owned<CUgraphExec, &Driver::cuGraphExecDestroy> executable;
  std::vector<std::byte *> boundBases;
  bool isComplete = false;
};

} // namespace

std::unique_ptr<GraphInstance> CudaModule::instantiate(Nodes nodes) {
  return std::make_unique<CudaGraph>(*this, nodes);
}

} // namespace cg::runtime
