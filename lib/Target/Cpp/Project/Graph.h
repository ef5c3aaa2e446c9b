// A CUDA graph that is described once for each call. The first description builds it. Later ones
// patch the nodes whose arguments differ.

#ifndef CG_EMITTED_GRAPH_H
#define CG_EMITTED_GRAPH_H

#include "ConditionKernel.h"
#include "Resources.h"

#include <functional>
#include <span>

namespace cg::emitted {

/// A node, as others depend on it.
struct Node {
  cudaGraphNode_t handle = nullptr;
  cudaGraphEdgeData edge{};
};
using Nodes = std::vector<Node>;

/// For a kernel that may start once this one has, and that waits for it itself.
Node started(Node kernel);

/// The bits of a kernel argument: an address, or a host value of up to eight bytes.
using Argument = void *;
Argument byValue(const char *value, size_t size);

class Graph {
public:
  Node launch(const Nodes &after, const Kernel &kernel, uint3 grid, uint3 block,
              std::vector<Argument> arguments);
  Node copy(const Nodes &after, char *target, char *source, size_t size);
  /// A copy of host memory, which is read before this returns.
  Node stage(const Nodes &after, char *target, const char *source, size_t size);
  Node fill(const Nodes &after, char *target, size_t size, unsigned pattern, unsigned patternSize);
  Node call(Nodes after, const LibraryCall &library, const std::vector<void *> &operands,
            void *workspace);

  /// Describes the nodes of a body, and gives those that nothing comes after.
  using Body = std::function<Nodes()>;
  Node branch(const Nodes &after, const Kernel &setter, char *condition, const Body &ifTrue,
              const Body &ifFalse);
  /// The loop also ends once a check has set one of the `watched` status words.
  Node loop(const Nodes &after, const Kernel &setter, char *condition, std::span<uint32_t> watched,
            const Body &body);

  /// Ends a description, and launches the graph.
  void run(cudaStream_t stream);

private:
  /// Whether the next node exists with these arguments. If it does, it is skipped.
  bool isCurrent(const std::vector<void *> &arguments);
  Node addOrPatch(const Nodes &after, cudaGraphNodeParams &parameters,
                  std::vector<void *> arguments);

  /// Adds the edge from `lastTurn`.
  void awaitTurn(Nodes &after) const;
  /// The graph that nodes are added to: the whole, or a body.
  cudaGraph_t getTarget();
  Node addConditional(Nodes after, const Kernel &setter, char *condition,
                      std::span<uint32_t> watched, const std::vector<Body> &bodies);

  Owned<cudaGraph_t, &cudaGraphDestroy> graph;
  std::vector<cudaGraph_t> openBodies;
  /// In the graph or body at hand: the last node that holds a library call that takes turns.
  Node lastTurn;
  /// By the number of a conditional's first node.
  std::map<size_t, cudaGraphConditionalHandle> handles;
  Owned<cudaGraphExec_t, &cudaGraphExecDestroy> executable;
  Nodes nodes;
  std::vector<std::vector<void *>> boundArguments;
  size_t next = 0;
  /// Pinned memory for each staged node, and the end of the last launch that reads it.
  std::map<size_t, Owned<void *, &cudaFreeHost>> staging;
  Owned<cudaEvent_t, &cudaEventDestroy> stagingRead;
};

} // namespace cg::emitted

#endif
