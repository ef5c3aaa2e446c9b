#include "cg/Analysis/CommandGraph.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <set>

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_ORDERCOMMANDS
#include "cg/Passes.h.inc"

namespace {

/// A greedy list scheduler. It keeps the program's order, but for commands that free memory.
class CommandOrder {
public:
  explicit CommandOrder(RegionOpInterface region)
      : block(region.getBlock()), graph(region), temporaries(graph.size()), waits(graph.size()) {
    for (unsigned number : llvm::seq(graph.size())) {
      for (BufferUse use : graph[number].getBufferUses())
        if (Value root = Footprint(use.getBuffer()).root; root.getDefiningOp<AllocOp>()) {
          temporaries[number].insert(root);
          users[root].insert(number);
        }
      waits[number] = graph[number].getAfter().size();
    }
  }

  void run() {
    for (unsigned number : llvm::seq(graph.size()))
      if (waits[number] == 0)
        noteReady(number);
    while (!ready.empty())
      place(*(freeing.empty() ? ready : freeing).begin());
  }

private:
  /// The bytes that the command is the last to use, less those that it is the first to use.
  int64_t getGain(unsigned number) const {
    int64_t gain = 0;
    for (Value temporary : temporaries[number]) {
      int64_t bytes = getSpanBytes(cast<MemRefType>(temporary.getType())).hint();
      gain +=
          (users.at(temporary).size() == 1 ? bytes : 0) - (live.contains(temporary) ? 0 : bytes);
    }
    return gain;
  }

  void noteReady(unsigned number) {
    ready.insert(number);
    if (getGain(number) > 0)
      freeing.insert(number);
  }

  void place(unsigned number) {
    ready.erase(number);
    freeing.erase(number);
    graph[number]->moveBefore(block.getTerminator());
    live.insert_range(temporaries[number]);
    for (Value temporary : temporaries[number])
      users[temporary].erase(number);
    for (Value temporary : temporaries[number])
      if (auto &left = users[temporary]; left.size() == 1 && ready.contains(*left.begin()))
        noteReady(*left.begin());
    for (Operation *user : graph[number].getToken().getUsers())
      if (isa<CommandOpInterface>(user) && --waits[graph.getNumber(user)] == 0)
        noteReady(graph.getNumber(user));
  }

  Block &block;
  CommandGraph graph;
  /// For each command.
  SmallVector<SetVector<Value>> temporaries;
  SmallVector<size_t> waits;
  /// For each temporary, the commands that use it and are not yet placed.
  DenseMap<Value, DenseSet<unsigned>> users;
  DenseSet<Value> live;
  std::set<unsigned> ready, freeing;
};

struct OrderCommands : impl::OrderCommandsBase<OrderCommands> {
  void runOnOperation() override {
    for (CaptureOp capture : getOperation().getOps<CaptureOp>())
      if (llvm::none_of(capture.getOps<CommandOpInterface>(),
                        [](CommandOpInterface command) { return command.getStream(); }))
        CommandOrder(capture).run();
  }
};

} // namespace
} // namespace cg
