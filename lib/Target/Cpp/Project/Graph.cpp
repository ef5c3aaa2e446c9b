#include "Graph.h"

#include <bit>

namespace cg::emitted {

using runtime::Command;

Argument byValue(const char *value, size_t size) {
  return std::bit_cast<Argument>(runtime::byValue(value, size));
}

void Graph::run(cudaStream_t stream, const std::function<void()> &describe) {
  runtime::ContextScope scope(gpu.context);
  next = 0;
  if (!needsBuilding)
    describe();
  // CUDA may also have refused one of the patches.
  if (needsBuilding)
    build(describe);
  check(cudaGraphLaunch(executable.get(), stream));
  if (stagingRead)
    check(cudaEventRecord(stagingRead.get(), stream));
}

void Graph::build(const std::function<void()> &describe) {
  graph = gpu.createGraph();
  builder.emplace(gpu, graph.get());
  boundArguments.clear();
  next = 0;
  describe();
  placed = std::move(builder->placed);
  builder.reset();
  cudaGraphExec_t instance = nullptr;
  check(cudaGraphInstantiate(&instance, graph.get(), 0));
  executable = {instance, {gpu.context}};
  needsBuilding = false;
}

Node Graph::addOrPatch(const Nodes &after, const std::vector<void *> &arguments,
                       const std::function<Command()> &bind, bool takesTurns) {
  if (builder) {
    builder->add(bind(), after, takesTurns);
    boundArguments.push_back(arguments);
  } else if (boundArguments[next] != arguments) {
    needsBuilding |= !placed[next].update(executable.get(), bind());
    boundArguments[next] = arguments;
  }
  return {next++};
}

Node Graph::launch(const Nodes &after, const Kernel &kernel, runtime::Extent grid,
                   runtime::Extent block, std::vector<Argument> arguments) {
  if (kernel.status)
    arguments.push_back(kernel.status);
  return addOrPatch(after, arguments, [&] {
    std::vector<runtime::Argument> bits;
    bits.reserve(arguments.size());
    for (Argument argument : arguments)
      bits.push_back(runtime::toDevicePointer(argument));
    return Command::launch(gpu, kernel.function, grid, block, std::move(bits));
  });
}

Node Graph::copy(const Nodes &after, char *target, char *source, size_t size) {
  return addOrPatch(after, {target, source},
                    [&] { return Command::copy(gpu, target, source, size, /*isFromHost=*/false); });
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
  return addOrPatch(after, {target}, [&] {
    return Command::copy(gpu, target, pinned.get(), size, /*isFromHost=*/true);
  });
}

Node Graph::fill(const Nodes &after, char *target, size_t size, unsigned pattern,
                 unsigned patternSize) {
  return addOrPatch(after, {target},
                    [&] { return Command::fill(gpu, target, size, pattern, patternSize); });
}

Node Graph::call(const Nodes &after, const LibraryCall &library,
                 const std::vector<void *> &operands, void *workspace) {
  auto bind = [&] {
    return Command::call(gpu, library.call, operands,
                         library.spillArea ? library.spillArea : workspace);
  };
  return addOrPatch(after, operands, bind, library.takesTurns);
}

Node Graph::addConditional(const Nodes &after, char *condition, std::span<uint32_t> watched,
                           const std::vector<Body> &bodies) {
  auto bindSetter = [&](CUgraphConditionalHandle handle) {
    return Command::setCondition(gpu, handle, condition, watched);
  };
  if (builder) {
    Node node{next++};
    boundArguments.push_back({condition});
    builder->addConditional(bindSetter, after, /*mayTakeTurns=*/true, bodies.size(),
                            [&](size_t body) { bodies[body](); });
    return node;
  }
  Node node = addOrPatch(after, {condition}, [&] { return bindSetter(*placed[next].handle); });
  for (const Body &body : bodies)
    body();
  return node;
}

Node Graph::branch(const Nodes &after, char *condition, const Body &ifTrue, const Body &ifFalse) {
  return addConditional(after, condition, {}, {ifTrue, ifFalse});
}

Node Graph::loop(const Nodes &after, char *condition, std::span<uint32_t> watched,
                 const Body &body) {
  return addConditional(after, condition, watched, {body});
}

} // namespace cg::emitted
