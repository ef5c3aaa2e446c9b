#include "GraphBuilder.h"

#include <algorithm>
#include <utility>

namespace cg::runtime {

bool PlacedCommand::update(CUgraphExec executable, Command &command) const {
  if (!handle)
    return command.update(executable, nodes);
  return std::ranges::all_of(
      nodes, [&](CUgraphNode setter) { return command.update(executable, {&setter, 1}); });
}

Dependencies GraphBuilder::connect(std::span<const Predecessor> after, bool canStartEarly,
                                   bool awaitsTurn) {
  Dependencies dependencies;
  auto addEdge = [&](End &end, bool isProgrammatic) {
    dependencies.add(end.node, isProgrammatic && end.isKernel);
    end.isLeaf = false;
  };
  for (Predecessor predecessor : after)
    addEdge(ends[predecessor.command], predecessor.mayOverlap && canStartEarly);
  if (awaitsTurn && scope.lastTurn)
    addEdge(ends[*scope.lastTurn], /*isProgrammatic=*/false);
  if (dependencies.nodes.empty())
    for (CUgraphNode root : scope.roots)
      dependencies.add(root, /*isProgrammatic=*/false);
  return dependencies;
}

void GraphBuilder::add(Command command, std::span<const Predecessor> after, bool takesTurns) {
  std::vector<CUgraphNode> nodes =
      command.addTo(scope.graph, connect(after, command.canStartEarly(), takesTurns));
  if (takesTurns)
    scope.lastTurn = placed.size();
  scope.commands.push_back(placed.size());
  ends.push_back({nodes.back(), command.endsInKernel(), /*isLeaf=*/true});
  placed.push_back({std::move(nodes), std::nullopt, command.getForm(), takesTurns});
}

/// A kernel sets the condition before the node, and in a loop again after each trip.
void GraphBuilder::addConditional(
    const std::function<Command(CUgraphConditionalHandle)> &bindSetter,
    std::span<const Predecessor> after, bool mayTakeTurns, size_t bodies,
    const std::function<void(size_t body)> &addBody) {
  bool isLoop = bodies == 1;
  size_t number = placed.size();
  CUgraphConditionalHandle handle = 0;
  CG_CUDA(cuGraphConditionalHandleCreate, &handle, scope.graph, gpu.context, 0, 0);
  Command setter = bindSetter(handle);
  placed.push_back(
      {setter.addTo(scope.graph, connect(after, /*canStartEarly=*/false, mayTakeTurns)), handle});

  CUgraphNodeParams parameters;
  std::memset(&parameters, 0, sizeof(parameters));
  parameters.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
  parameters.conditional = {handle, isLoop ? CU_GRAPH_COND_TYPE_WHILE : CU_GRAPH_COND_TYPE_IF,
                            static_cast<unsigned>(bodies), nullptr, gpu.context};
  CUgraphNode node = nullptr;
  CG_CUDA(cuGraphAddNode, &node, scope.graph, placed[number].nodes.data(), nullptr, 1, &parameters);
  scope.commands.push_back(number);
  ends.push_back({node, /*isKernel=*/false, /*isLeaf=*/true});

  for (size_t body = 0; body < bodies; ++body) {
    Scope outer = std::exchange(scope, {parameters.conditional.phGraph_out[body], {}, {}, {}});
    addBody(body);
    if (isLoop) {
      Dependencies last;
      for (CUgraphNode leaf : getLeaves())
        last.add(leaf, /*isProgrammatic=*/false);
      placed[number].nodes.push_back(setter.addTo(scope.graph, last).front());
    }
    if (scope.lastTurn)
      outer.lastTurn = number;
    scope = std::move(outer);
  }
}

std::vector<CUgraphNode> GraphBuilder::getLeaves() const {
  std::vector<CUgraphNode> leaves;
  for (size_t command : scope.commands)
    if (ends[command].isLeaf)
      leaves.push_back(ends[command].node);
  return leaves;
}

} // namespace cg::runtime
