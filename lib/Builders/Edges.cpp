#include "cg/Builders/Edges.h"

using namespace mlir;

namespace cg {

void setEdges(const CommandGraph &graph, ArrayRef<llvm::BitVector> predecessors) {
  SmallVector<llvm::BitVector> ancestors;
  for (auto [number, wanted] : llvm::enumerate(predecessors)) {
    llvm::BitVector before(number);
    SmallVector<Value> tokens;
    for (int other = wanted.find_last(); other >= 0; other = wanted.find_prev(other)) {
      if (before[other])
        continue;
      before |= ancestors[other];
      before.set(other);
      tokens.insert(tokens.begin(), graph[other].getToken());
    }
    graph[number].getAfterMutable().assign(tokens);
    ancestors.push_back(std::move(before));
  }
}

} // namespace cg
