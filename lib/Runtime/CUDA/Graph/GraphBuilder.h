// Adds commands to a CUDA graph, with the edges between them.

#ifndef CG_LIB_RUNTIME_CUDA_GRAPH_GRAPHBUILDER_H
#define CG_LIB_RUNTIME_CUDA_GRAPH_GRAPHBUILDER_H

#include "Command.h"

#include <functional>
#include <optional>

namespace cg::runtime {

/// An edge from an earlier command of the same graph or body. Commands are numbered in the order in
/// which they are added, a conditional before its bodies.
struct Predecessor {
  size_t command;
  /// The edge becomes a programmatic one if the nodes at both its ends allow that.
  bool mayOverlap = false;
};

/// The nodes that a command became, for patching them.
struct PlacedCommand {
  /// Whether `command` would have become the same nodes and edges.
  bool canBecome(const Command &command, bool commandTakesTurns) const {
    return handle || (command.getForm() == form && commandTakesTurns == takesTurns);
  }
  /// Takes a command that this can become, and fails if CUDA refuses even so. For a conditional,
  /// `command` sets its `handle`.
  bool update(CUgraphExec executable, Command &command) const;

  /// For a conditional, the kernels that set its handle.
  std::vector<CUgraphNode> nodes;
  std::optional<CUgraphConditionalHandle> handle;
  Form form;
  bool takesTurns = false;
};

class GraphBuilder {
public:
  /// Commands without predecessors come after the `roots`, which are already in `graph`.
  GraphBuilder(Gpu &gpu, CUgraph graph, std::span<const CUgraphNode> roots = {})
      : gpu(gpu), scope{graph, roots, {}, {}} {}

  /// Commands that take turns run one at a time, as library calls that share a workspace must.
  void add(Command command, std::span<const Predecessor> after, bool takesTurns = false);
  /// Adds a loop if there is one body, and otherwise a branch. `addBody` adds a body's commands.
  void addConditional(const std::function<Command(CUgraphConditionalHandle)> &bindSetter,
                      std::span<const Predecessor> after, bool mayTakeTurns, size_t bodies,
                      const std::function<void(size_t body)> &addBody);

  /// The nodes that nothing comes after, in the graph or body at hand.
  std::vector<CUgraphNode> getLeaves() const;

  std::vector<PlacedCommand> placed;

private:
  /// The whole graph, or a body.
  struct Scope {
    CUgraph graph;
    std::span<const CUgraphNode> roots;
    std::vector<size_t> commands;
    std::optional<size_t> lastTurn;
  };
  struct End {
    CUgraphNode node;
    bool isKernel, isLeaf;
  };

  Dependencies connect(std::span<const Predecessor> after, bool canStartEarly, bool awaitsTurn);

  Gpu &gpu;
  Scope scope;
  /// The last node of each command.
  std::vector<End> ends;
};

} // namespace cg::runtime

#endif
