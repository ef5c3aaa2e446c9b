// Launches a graph in pieces, around the foreign calls that are not recorded.

#ifndef CG_LIB_RUNTIME_CORE_PIECEWISEGRAPH_H
#define CG_LIB_RUNTIME_CORE_PIECEWISEGRAPH_H

#include "Device.h"

namespace cg::runtime {

/// Nodes are in an order that their edges allow, so a graph can be cut at any of them. Once all its
/// calls are recorded, it is one piece.
class PiecewiseGraph : public GraphInstance {
public:
  PiecewiseGraph(Module &module, SizedModule &sized, const plan::GraphT &graph);

  void launch(Bases bases, cg_stream stream) override;
  /// The calls are run, and so join the capture by themselves.
  void addToCapture(Bases bases, cg_stream stream) override;

private:
  Module &module;
  SizedModule &sized;
  const plan::GraphT &graph;
  /// The numbers of the nodes that are foreign calls.
  std::vector<size_t> calls;
  /// Those of the last launch, by their first node and their end.
  std::map<std::pair<size_t, size_t>, std::unique_ptr<GraphInstance>> pieces;
};

} // namespace cg::runtime

#endif
