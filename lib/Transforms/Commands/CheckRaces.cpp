#include "cg/Analysis/CommandGraph.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace cg {
#define GEN_PASS_DEF_CHECKRACES
#include "cg/Passes.h.inc"

namespace {

struct CheckRaces : impl::CheckRacesBase<CheckRaces> {
  void runOnOperation() override {
    for (auto region : getOperation().getOps<RegionOpInterface>())
      if (mlir::failed(checkRaces(region)))
        signalPassFailure();
    markAllAnalysesPreserved();
  }
};

} // namespace
} // namespace cg
