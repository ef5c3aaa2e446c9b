// A CUDA graph that is described once for each call. The first description builds it. Later ones
// patch the nodes whose arguments differ.

#ifndef CG_EMITTED_GRAPH_H
#define CG_EMITTED_GRAPH_H

#include "CUDA/Graph/GraphBuilder.h"
#include "Resources.h"

namespace cg::emitted {

/// A command, as others depend on it.
using Node = runtime::Predecessor;
using Nodes = std::vector<Node>;

/// For a kernel that may start once this one has, and that waits for it itself.
inline Node started(Node kernel) { return {kernel.command, /*mayOverlap=*/true}; }

/// The bits of a kernel argument: an address, or a host value of up to eight bytes.
using Argument = void *;
Argument byValue(const char *value, size_t size);
Argument byValue(int64_t size);

class Graph {
public:
  explicit Graph(runtime::Gpu &gpu) : gpu(gpu) {}

  /// Calls `describe`, which calls the methods below, and then launches the graph.
  void run(cudaStream_t stream, const std::function<void()> &describe);

  Node launch(const Nodes &after, const Kernel &kernel, runtime::Extent grid, runtime::Extent block,
              std::vector<Argument> arguments, uint32_t sharedBytes = 0,
              const std::vector<runtime::TensorMap> &maps = {});
  Node copy(const Nodes &after, char *target, char *source, size_t size);
  /// A copy of host memory, which is read before this returns.
  Node stage(const Nodes &after, char *target, const char *source, size_t size);
  Node fill(const Nodes &after, char *target, size_t size, unsigned pattern, unsigned patternSize);
  Node call(const Nodes &after, const LibraryCall &library, const std::vector<void *> &operands,
            void *workspace);

  /// Describes the nodes of a body.
  using Body = std::function<void()>;
  Node branch(const Nodes &after, char *condition, const Body &ifTrue, const Body &ifFalse);
  /// The loop also ends once a check has set one of the `watched` status words.
  Node loop(const Nodes &after, char *condition, std::span<uint32_t> watched, const Body &body);

private:
  void build(const std::function<void()> &describe);
  /// Adds the next command, or patches it if its `arguments`, which are all that can vary, have
  /// changed.
  Node addOrPatch(const Nodes &after, const std::vector<Argument> &arguments,
                  const std::function<runtime::Command()> &bind, bool takesTurns = false);
  Node addConditional(const Nodes &after, char *condition, std::span<uint32_t> watched,
                      const std::vector<Body> &bodies);

  runtime::Gpu &gpu;
  runtime::OwnedGraph graph;
  /// Present while the first description runs.
  std::optional<runtime::GraphBuilder> builder;
  runtime::Owned<CUgraphExec, &runtime::Driver::cuGraphExecDestroy> executable;
  std::vector<runtime::PlacedCommand> placed;
  std::vector<std::vector<void *>> boundArguments;
  size_t next = 0;
  bool needsBuilding = true;
  /// Pinned memory for each staged node with its size, and the end of the last launch that reads
  /// it.
  std::map<size_t, std::pair<Owned<void *, &cudaFreeHost>, size_t>> staging;
  Owned<cudaEvent_t, &cudaEventDestroy> stagingRead;
};

} // namespace cg::emitted

#endif
