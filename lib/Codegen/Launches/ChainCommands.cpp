#include "cg/Analysis/CommandGraph.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_CHAINCOMMANDS
#include "cg/Passes.h.inc"

namespace {

struct ChainCommands : impl::ChainCommandsBase<ChainCommands> {
  void runOnOperation() override {
    for (CaptureOp capture : getOperation().getOps<CaptureOp>()) {
      if (!getenv("CG_CHAIN"))
        continue;
      Value last;
      for (auto command : capture.getOps<CommandOpInterface>()) {
        if (last)
          command.getAfterMutable().assign(last);
        last = command.getToken();
      }
    }
  }
};

} // namespace
} // namespace cg
