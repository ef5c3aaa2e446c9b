// Rewrites the order of commands.

#ifndef CG_BUILDERS_EDGES_H
#define CG_BUILDERS_EDGES_H

#include "cg/Analysis/CommandGraph.h"

namespace cg {

/// Rewrites all tokens, so that each command waits for `predecessors[number]` with the fewest
/// edges. Predecessors come earlier in program order. `graph` describes the old order afterwards.
void setEdges(const CommandGraph &graph, llvm::ArrayRef<llvm::BitVector> predecessors);

} // namespace cg

#endif
