// Edits to the list of ops in a block.

#ifndef CG_BUILDERS_BLOCKS_H
#define CG_BUILDERS_BLOCKS_H

#include "mlir/IR/Block.h"

namespace cg {

/// Erases pure ops without users, which leaves the rest of the IR as it is.
void eraseDeadOps(mlir::Block &block);
/// For each op, others that must come before it although it does not use their results.
using ExtraEdges = llvm::DenseMap<mlir::Operation *, llvm::SmallVector<mlir::Operation *>>;
/// Moves ops up, just as far as their users and `edges` need.
void sortByDependencies(mlir::Block &block, const ExtraEdges &edges = ExtraEdges());

} // namespace cg

#endif
