#include "cg/Builders/Blocks.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

using namespace mlir;

namespace cg {

void eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isOpTriviallyDead(&op))
      op.erase();
}

void sortByDependencies(Block &block, const ExtraEdges &edges) {
  DenseSet<Operation *> opened, placed;
  SmallVector<Operation *> pending(llvm::make_pointer_range(llvm::reverse(block)));
  while (!pending.empty()) {
    Operation *op = pending.back();
    if (!opened.insert(op).second) {
      if (placed.insert(pending.pop_back_val()).second)
        op->moveBefore(&block, block.end());
      continue;
    }
    SmallVector<Operation *> earlier;
    for (Value operand : op->getOperands())
      if (Operation *producer = operand.getDefiningOp(); producer && producer->getBlock() == &block)
        earlier.push_back(producer);
    earlier.append(edges.lookup(op));
    llvm::append_range(pending, llvm::reverse(earlier));
  }
}

} // namespace cg
