// The CUDA nodes that run one command.

#ifndef CG_LIB_RUNTIME_CUDA_GRAPH_COMMAND_H
#define CG_LIB_RUNTIME_CUDA_GRAPH_COMMAND_H

#include "Gpu.h"

#include <cstring>
#include <span>

namespace cg::runtime {

/// What a node comes after.
struct Dependencies {
  /// A second edge from the same node replaces the first.
  void add(CUgraphNode node, bool isProgrammatic);

  std::vector<CUgraphNode> nodes;
  std::vector<CUgraphEdgeData> edges;
};

struct Extent {
  unsigned x = 1, y = 1, z = 1;
};

/// The bits of a kernel's argument: an address, or a value of up to eight bytes.
using Argument = uint64_t;

inline Argument byValue(const void *value, size_t size) {
  Argument bits = 0;
  std::memcpy(&bits, value, size);
  return bits;
}

/// As a plan's `TensorMap`.
struct TensorMap {
  size_t argument, firstSize;
  uint32_t tileRows;
};

/// Rows of bytes to copy, or without a source to fill.
///
/// A kernel does both. CUDA's memcpy and memset nodes refer to the allocation that held an address
/// when they were made. If that is freed and another gets the address, a launch crashes.
struct Transfer {
  CUdeviceptr target, source;
  size_t bytes;
  /// A fill repeats the low `patternSize` bytes, which are 1, 2 or 4.
  uint32_t pattern = 0, patternSize = 4;
  size_t rows = 1, targetPitch = 0, sourcePitch = 0;
};

/// What CUDA cannot update in a command's nodes: their types, their edges, and such attributes as
/// the size of a kernel's clusters. An update ignores those attributes without an error.
using Form = std::vector<uint32_t>;

/// A command for one set of addresses, as a chain of nodes. It serves to create them and to update
/// them. Only a recorded call has more than one.
class Command {
public:
  /// With an empty grid, or no bytes below, the command is an empty node.
  static Command launch(Gpu &gpu, CUfunction function, Extent grid, Extent block,
                        std::vector<Argument> arguments, uint32_t sharedBytes = 0,
                        std::span<const TensorMap> maps = {});
  /// A source on the host must be pinned, and is read when the node runs.
  static Command copy(Gpu &gpu, void *target, const void *source, size_t size);
  static Command fill(Gpu &gpu, void *target, size_t size, unsigned pattern, unsigned patternSize);
  static Command transfer(Gpu &gpu, const Transfer &transfer);
  static Command call(Gpu &gpu, const BoundCall &call);
  static Command replay(Gpu &gpu, Recording recording);
  /// A copy of `graph`, as one node.
  static Command nest(Gpu &gpu, CUgraph graph);
  /// Gives `handle` the value of the byte at `condition`, or false once a `watched` word is set.
  static Command setCondition(Gpu &gpu, CUgraphConditionalHandle handle, const void *condition,
                              std::span<uint32_t> watched);

  /// Whether the first node can take a programmatic edge.
  bool canStartEarly() const;
  /// Whether the last node can give one.
  bool endsInKernel() const { return links.back().type == CU_GRAPH_NODE_TYPE_KERNEL; }

  const Form &getForm() const { return form; }

  std::vector<CUgraphNode> addTo(CUgraph graph, const Dependencies &after);
  /// The nodes must have the same form. Fails if CUDA cannot update them in place. Launches already
  /// queued keep their arguments.
  bool update(CUgraphExec executable, std::span<const CUgraphNode> nodes);

private:
  explicit Command(Gpu &gpu) : gpu(&gpu) {}

  CUgraphNodeParams &addLink(CUgraphNodeType type);
  /// Adds to the form what `node` fixes besides its type.
  void noteAttributes(CUgraphNode node);

  Gpu *gpu;
  Form form;
  std::vector<CUgraphNodeParams> links;
  /// These own what a launch's link points to, which stays where it is when the command is moved.
  std::vector<Argument> arguments;
  std::vector<CUtensorMap> tensorMaps;
  std::vector<void *> argumentAddresses;
  Recording recording;
};

} // namespace cg::runtime

#endif
