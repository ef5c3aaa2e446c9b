// Tells which nodes of a graph differ between two sets of sizes.

#ifndef CG_LIB_RUNTIME_CUDA_NODESIZES_H
#define CG_LIB_RUNTIME_CUDA_NODESIZES_H

#include "SizedCudaModule.h"

namespace cg::runtime {

/// For each node, everything in its command that may depend on the symbols.
class NodeSizes {
public:
  /// `stagedOffsets` has the place in a staging slot of each staged copy's source.
  NodeSizes(const SizedCudaModule &module, std::span<const plan::NodeT *const> nodes,
            const std::map<size_t, size_t> &stagedOffsets);

  bool differsAt(size_t node, const NodeSizes &other) const {
    return !std::ranges::equal(get(node), other.get(node));
  }

  const std::vector<int64_t> sizes;

private:
  std::span<const uint64_t> get(size_t node) const {
    return std::span(numbers).subspan(starts[node], starts[node + 1] - starts[node]);
  }
  void add(const SizedCudaModule &module, const plan::NodeT &node);

  std::vector<uint64_t> numbers;
  std::vector<size_t> starts{0};
  /// Calls are compared by address, and may own the kernels that their nodes run.
  GroupCalls calls;
};

} // namespace cg::runtime

#endif
