#include "PiecewiseGraph.h"

namespace cg::runtime {

PiecewiseGraph::PiecewiseGraph(Module &module, SizedModule &sized, const plan::GraphT &graph)
    : module(module), sized(sized), graph(graph) {
  for (size_t number = 0; number < graph.nodes.size(); ++number)
    if (graph.nodes[number]->command.AsForeign())
      calls.push_back(number);
}

void PiecewiseGraph::launch(Bases bases, cg_stream stream) {
  auto earlier = std::exchange(pieces, {});
  for (size_t first = 0; first < graph.nodes.size();) {
    auto cut =
        std::find_if(std::ranges::lower_bound(calls, first), calls.end(), [&](size_t number) {
          return !module.foreign.mayRecord(*graph.nodes[number]->command.AsForeign());
        });
    size_t end = cut == calls.end() ? graph.nodes.size() : *cut;
    if (first < end) {
      std::unique_ptr<GraphInstance> piece = std::move(earlier[{first, end}]);
      if (!piece)
        piece = sized.instantiate({graph, first, end});
      try {
        piece->launch(bases, stream);
      } catch (const RecordingDeclined &) {
        continue;
      }
      pieces[{first, end}] = std::move(piece);
      // The program counts one launch for the whole graph.
      module.counters.launches += pieces.size() > 1 ? 1 : 0;
    }
    if (cut != calls.end())
      module.foreign.run(*graph.nodes[end]->command.AsForeign(), bases, stream);
    first = end + 1;
  }
}

void PiecewiseGraph::addToCapture(Bases bases, cg_stream stream) {
  size_t first = 0;
  auto addUpTo = [&](size_t end) {
    if (first < end)
      sized.instantiate({graph, first, end})->addToCapture(bases, stream);
    first = end + 1;
  };
  for (size_t number : calls) {
    addUpTo(number);
    module.foreign.run(*graph.nodes[number]->command.AsForeign(), bases, stream);
  }
  addUpTo(graph.nodes.size());
}

} // namespace cg::runtime
