#include "cg/Dialect/CG/CGOps.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Iterators.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_STREAMSTODEPENDENCIES
#include "cg/Passes.h.inc"

namespace {

void addTokens(CaptureOp capture) {
  // For a stream, what its next command waits for. For an event, what it marks.
  DenseMap<Value, SetVector<Value>> frontiers;
  auto merge = [&](Value source, Value target) {
    SetVector<Value> tokens = frontiers.lookup(source);
    frontiers[target].insert_range(tokens);
  };
  for (Operation &op : *capture.getBody())
    TypeSwitch<Operation *>(&op)
        .Case([&](ForkOp fork) { merge(fork.getParent(), fork); })
        .Case([&](JoinOp join) { merge(join.getSource(), join.getTarget()); })
        .Case([&](RecordOp record) { merge(record.getStream(), record); })
        .Case([&](WaitOp wait) { merge(wait.getEvent(), wait.getStream()); })
        .Case([&](CommandOpInterface command) {
          if (!command.getStream())
            return;
          SetVector<Value> &frontier = frontiers[command.getStream()];
          frontier.insert_range(command.getAfter());
          command.getAfterMutable().assign(frontier.takeVector());
          frontier.insert(command.getToken());
        });
}

struct StreamsToDependencies : impl::StreamsToDependenciesBase<StreamsToDependencies> {
  void runOnOperation() override {
    for (CaptureOp capture : getOperation().getOps<CaptureOp>())
      addTokens(capture);
    // Outside regions there is only the caller's stream, on which events order nothing new.
    getOperation().walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
      if (auto command = dyn_cast<CommandOpInterface>(op))
        command.getStreamMutable().clear();
      else if (auto capture = dyn_cast<CaptureOp>(op))
        capture.getBody()->eraseArguments([](BlockArgument) { return true; });
      else if (isa<CurrentStreamOp, ForkOp, JoinOp, RecordOp, WaitOp>(op) && op->use_empty())
        op->erase();
    });
  }
};

} // namespace
} // namespace cg
