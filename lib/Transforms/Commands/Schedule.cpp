#include "cg/Analysis/CommandGraph.h"
#include "cg/Builders/Edges.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_SCHEDULE
#include "cg/Passes.h.inc"

namespace {

struct Schedule : impl::ScheduleBase<Schedule> {
  void runOnOperation() override {
    for (auto region : getOperation().getOps<RegionOpInterface>()) {
      // Scheduling adds an edge for every conflict, which would hide a race in the input.
      if (failed(checkRaces(region))) {
        signalPassFailure();
        continue;
      }
      CommandGraph graph(region);
      SmallVector<llvm::BitVector> predecessors(graph.size(), llvm::BitVector(graph.size()));
      graph.forEachConflict(
          [&](const Conflict &conflict) { predecessors[conflict.second].set(conflict.first); });
      setEdges(graph, predecessors);
    }
  }
};

} // namespace
} // namespace cg
