#include "Graph.h"
#include "Core/Symbols.h"

#include <algorithm>
#include <bit>

namespace cg::emitted {

using runtime::Command;

Argument byValue(const char *value, size_t size) {
  return std::bit_cast<Argument>(runtime::byValue(value, size));
}

Argument byValue(int64_t size) { return std::bit_cast<Argument>(size); }

static Argument toArgument(size_t number) { return std::bit_cast<Argument>(number); }

void Graph::run(cudaStream_t stream, const std::function<void()> &describe) {
  runtime::ContextScope scope(gpu.context);
  next = 0;
  if (!needsBuilding)
    describe();
  // A patch may also have changed the form of a node, or CUDA may have refused it.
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

Node Graph::addOrPatch(const Nodes &after, const std::vector<Argument> &arguments,
                       const std::function<Command()> &bind, bool takesTurns) {
  if (builder) {
    builder->add(bind(), after, takesTurns);
    boundArguments.push_back(arguments);
  } else if (!needsBuilding && boundArguments[next] != arguments) {
    Command command = bind();
    needsBuilding = !placed[next].canBecome(command, takesTurns) ||
                    !placed[next].update(executable.get(), command);
    boundArguments[next] = arguments;
  }
  return {next++};
}

Node Graph::launch(const Nodes &after, const Kernel &kernel, runtime::Extent grid,
                   runtime::Extent block, std::vector<Argument> arguments, uint32_t sharedBytes,
                   const std::vector<runtime::TensorMap> &maps) {
  if (kernel.status)
    arguments.push_back(kernel.status);
  std::vector<Argument> varying = arguments;
  varying.push_back(toArgument(grid.x));
  return addOrPatch(after, varying, [&] {
    std::vector<runtime::Argument> bits;
    bits.reserve(arguments.size());
    for (Argument argument : arguments)
      bits.push_back(runtime::toDevicePointer(argument));
    return Command::launch(gpu, kernel.function, grid, block, std::move(bits), sharedBytes, maps);
  });
}

Node Graph::copy(const Nodes &after, char *target, char *source, size_t size) {
  return addOrPatch(after, {target, source, toArgument(size)},
                    [&] { return Command::copy(gpu, target, source, size); });
}

Node Graph::stage(const Nodes &after, char *target, const char *source, size_t size) {
  if (!stagingRead) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    stagingRead.reset(event);
  }
  check(cudaEventSynchronize(stagingRead.get()));
  auto &[pinned, capacity] = staging[next];
  if (size > capacity) {
    void *memory = nullptr;
    check(cudaMallocHost(&memory, runtime::roundUpCapacity(size)));
    pinned.reset(memory);
    capacity = runtime::roundUpCapacity(size);
  }
  std::copy_n(source, size, static_cast<char *>(pinned.get()));
  return addOrPatch(after, {target, pinned.get(), toArgument(size)},
                    [&] { return Command::copy(gpu, target, pinned.get(), size); });
}

Node Graph::fill(const Nodes &after, char *target, size_t size, unsigned pattern,
                 unsigned patternSize) {
  return addOrPatch(after, {target, toArgument(size)},
                    [&] { return Command::fill(gpu, target, size, pattern, patternSize); });
}

Node Graph::call(const Nodes &after, const LibraryCall &library,
                 const std::vector<void *> &operands, void *workspace) {
  workspace = library.spillArea ? library.spillArea : workspace;
  std::vector<Argument> varying = operands;
  varying.insert(varying.end(),
                 {workspace, toArgument(library.version), toArgument(library.takesTurns ? 1 : 0)});
  return addOrPatch(
      after, varying, [&] { return Command::call(gpu, {library.call, operands, workspace}); },
      library.takesTurns);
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
