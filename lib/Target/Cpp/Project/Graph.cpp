#include "Graph.h"

#include <cstring>

namespace cg::emitted {

Argument byValue(const char *value, size_t size) {
  Argument bits = nullptr;
  std::memcpy(static_cast<void *>(&bits), value, size);
  return bits;
}

Node started(Node kernel) {
  kernel.edge.from_port = cudaGraphKernelNodePortProgrammatic;
  kernel.edge.type = cudaGraphDependencyTypeProgrammatic;
  return kernel;
}

bool Graph::isCurrent(const std::vector<void *> &arguments) {
  if (!executable || boundArguments[next] != arguments)
    return false;
  ++next;
  return true;
}

cudaGraph_t Graph::getTarget() {
  if (!graph) {
    cudaGraph_t created = nullptr;
    check(cudaGraphCreate(&created, 0));
    graph.reset(created);
  }
  return openBodies.empty() ? graph.get() : openBodies.back();
}

Node Graph::addOrPatch(const Nodes &after, cudaGraphNodeParams &parameters,
                       std::vector<void *> arguments) {
  if (!executable) {
    std::vector<cudaGraphNode_t> sources;
    std::vector<cudaGraphEdgeData> edges;
    for (const Node &node : after) {
      sources.push_back(node.handle);
      edges.push_back(node.edge);
    }
    check(cudaGraphAddNode(&nodes.emplace_back().handle, getTarget(), sources.data(), edges.data(),
                           after.size(), &parameters));
    boundArguments.emplace_back();
  } else if (parameters.type != cudaGraphNodeTypeEmpty) {
    check(cudaGraphExecNodeSetParams(executable.get(), nodes[next].handle, &parameters));
  }
  boundArguments[next] = std::move(arguments);
  return nodes[next++];
}

Node Graph::launch(const Nodes &after, const Kernel &kernel, uint3 grid, uint3 block,
                   std::vector<Argument> arguments) {
  if (kernel.status)
    arguments.push_back(kernel.status);
  if (isCurrent(arguments))
    return nodes[next - 1];
  std::vector<void *> slots;
  slots.reserve(arguments.size());
  for (Argument &argument : arguments)
    slots.push_back(static_cast<void *>(&argument));
  cudaGraphNodeParams parameters{.type = cudaGraphNodeTypeKernel};
  parameters.kernel.func = kernel.function;
  parameters.kernel.gridDim = grid;
  parameters.kernel.blockDim = block;
  parameters.kernel.kernelParams = slots.data();
  return addOrPatch(after, parameters, arguments);
}

Node Graph::copy(const Nodes &after, char *target, char *source, size_t size) {
  if (isCurrent({target, source}))
    return nodes[next - 1];
  cudaGraphNodeParams parameters{.type = cudaGraphNodeTypeEmpty};
  if (size > 0) {
    parameters.type = cudaGraphNodeTypeMemcpy;
    parameters.memcpy.copyParams = {.srcPtr = {source, size, size, 1},
                                    .dstPtr = {target, size, size, 1},
                                    .extent = {size, 1, 1},
                                    .kind = cudaMemcpyDefault};
  }
  return addOrPatch(after, parameters, {target, source});
}

Node Graph::stage(const Nodes &after, char *target, const char *source, size_t size) {
  if (!stagingRead) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    stagingRead.reset(event);
  }
  auto &pinned = staging[next];
  if (!pinned) {
    void *memory = nullptr;
    check(cudaMallocHost(&memory, size));
    pinned.reset(memory);
  }
  check(cudaEventSynchronize(stagingRead.get()));
  std::memcpy(pinned.get(), source, size);
  return copy(after, target, static_cast<char *>(pinned.get()), size);
}

Node Graph::fill(const Nodes &after, char *target, size_t size, unsigned pattern,
                 unsigned patternSize) {
  if (isCurrent({target}))
    return nodes[next - 1];
  cudaGraphNodeParams parameters{.type = cudaGraphNodeTypeEmpty};
  if (size > 0) {
    parameters.type = cudaGraphNodeTypeMemset;
    parameters.memset = {.dst = target,
                         .value = pattern,
                         .elementSize = patternSize,
                         .width = size / patternSize,
                         .height = 1};
  }
  return addOrPatch(after, parameters, {target});
}

void Graph::awaitTurn(Nodes &after) const {
  if (!lastTurn.handle)
    return;
  std::erase_if(after, [&](const Node &node) { return node.handle == lastTurn.handle; });
  after.push_back(lastTurn);
}

Node Graph::call(Nodes after, const LibraryCall &library, const std::vector<void *> &operands,
                 void *workspace) {
  if (isCurrent(operands))
    return nodes[next - 1];
  // The library's work is recorded on a stream of its own, and nothing runs.
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  Owned<cudaStream_t, &cudaStreamDestroy> ownedStream(stream);
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  library.call.enqueue(stream, operands, library.spillArea ? library.spillArea : workspace);
  cudaGraphNodeParams parameters{.type = cudaGraphNodeTypeGraph};
  check(cudaStreamEndCapture(stream, &parameters.graph.graph));
  Owned<cudaGraph_t, &cudaGraphDestroy> recorded(parameters.graph.graph);
  if (!library.takesTurns)
    return addOrPatch(after, parameters, operands);
  awaitTurn(after);
  return lastTurn = addOrPatch(after, parameters, operands);
}

/// A kernel sets the condition before the node, and in a loop again after each trip.
Node Graph::addConditional(Nodes after, const Kernel &setter, char *condition,
                           std::span<uint32_t> watched, const std::vector<Body> &bodies) {
  bool isLoop = bodies.size() == 1;
  cudaGraphConditionalHandle &handle = handles[next];
  if (!executable)
    check(cudaGraphConditionalHandleCreate(&handle, getTarget()));
  auto set = [&](const Nodes &last) {
    return launch(last, setter, {1, 1, 1}, {conditionKernelThreads, 1, 1},
                  {byValue(reinterpret_cast<const char *>(&handle), sizeof(handle)), condition,
                   watched.data(), watched.data() + watched.size()});
  };
  // A body may hold a call that takes turns.
  awaitTurn(after);
  Node first = set(after), outerTurn = lastTurn;
  cudaGraphNodeParams parameters{.type = cudaGraphNodeTypeConditional};
  parameters.conditional = {handle, isLoop ? cudaGraphCondTypeWhile : cudaGraphCondTypeIf,
                            static_cast<unsigned>(bodies.size())};
  Node node = isCurrent({}) ? nodes[next - 1] : addOrPatch({first}, parameters, {});
  for (size_t i = 0; i < bodies.size(); ++i) {
    openBodies.push_back(executable ? nullptr : parameters.conditional.phGraph_out[i]);
    lastTurn = {};
    Nodes last = bodies[i]();
    outerTurn = lastTurn.handle ? node : outerTurn;
    if (isLoop)
      set(last);
    openBodies.pop_back();
  }
  lastTurn = outerTurn;
  return node;
}

Node Graph::branch(const Nodes &after, const Kernel &setter, char *condition, const Body &ifTrue,
                   const Body &ifFalse) {
  return addConditional(after, setter, condition, {}, {ifTrue, ifFalse});
}

Node Graph::loop(const Nodes &after, const Kernel &setter, char *condition,
                 std::span<uint32_t> watched, const Body &body) {
  return addConditional(after, setter, condition, watched, {body});
}

void Graph::run(cudaStream_t stream) {
  next = 0;
  if (!executable) {
    cudaGraphExec_t instance = nullptr;
    check(cudaGraphInstantiate(&instance, graph.get(), 0));
    executable.reset(instance);
  }
  check(cudaGraphLaunch(executable.get(), stream));
  if (stagingRead)
    check(cudaEventRecord(stagingRead.get(), stream));
}

} // namespace cg::emitted
