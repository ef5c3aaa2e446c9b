// The CUDA nodes that run one command of a plan.

#ifndef CG_LIB_RUNTIME_CUDA_COMMAND_H
#define CG_LIB_RUNTIME_CUDA_COMMAND_H

#include "CudaDevice.h"

#include <list>

namespace cg::runtime {

/// What a node comes after.
struct Dependencies {
  /// A second edge from the same node replaces the first.
  void add(CUgraphNode node, bool isProgrammatic);

  std::vector<CUgraphNode> nodes;
  std::vector<CUgraphEdgeData> edges;
};

/// A command for one set of addresses, as a chain of nodes. It serves to create them and to update
/// them. Only a library call has more than one.
class BoundCommand {
public:
  /// `staged` holds the source of a staged copy.
  BoundCommand(CudaModule &module, const plan::CommandUnion &command, Bases bases,
               const std::byte *staged);
  /// The kernel that gives `handle` the value of a conditional's condition.
  BoundCommand(CudaModule &module, const plan::ConditionalT &conditional, Bases bases,
               CUgraphConditionalHandle handle);

  /// Whether the first node can take a programmatic edge, and the last can give one.
  bool canStartEarly() const;
  bool endsInKernel() const { return links.back().type == CU_GRAPH_NODE_TYPE_KERNEL; }

  std::vector<CUgraphNode> addTo(CUgraph graph, const Dependencies &after);
  /// Fails if CUDA cannot update the nodes in place. Launches already queued keep their arguments.
  bool update(CUgraphExec executable, std::span<const CUgraphNode> nodes);

private:
  struct FillArguments {
    CUdeviceptr target;
    uint32_t pattern, size;
    std::array<void *, 3> slots;
  };

  CUgraphNodeParams &addLink(CUgraphNodeType type);
  void describe(const plan::LaunchT &launch);
  void describe(const plan::LibraryT &library);
  void describe(const plan::CopyT &copy, const std::byte *staged);
  void describe(const plan::FillT &fill);
  void describeLike(CUgraphNode node);

  CudaModule &module;
  Bases bases;
  std::vector<CUgraphNodeParams> links;
  /// These own what the links point to.
  std::vector<void *> addresses, arguments;
  std::list<FillArguments> fills;
  Recording recording;
  CUgraphConditionalHandle handle = 0;
};

} // namespace cg::runtime

#endif
