// Has cuBLASLt and cuDNN choose algorithms for the library calls of a plan.

#ifndef CG_LIB_RUNTIME_CUDA_LIBRARYCALLS_H
#define CG_LIB_RUNTIME_CUDA_LIBRARYCALLS_H

#include "Core/Plan.h"
#include "Graph/Gpu.h"

#include <map>

namespace cg::runtime {

/// One for each group of `LibraryCalls`.
using GroupCalls = std::vector<std::shared_ptr<library::Call>>;

/// The nodes of the device's graphs that are library calls, in program order.
std::vector<const plan::NodeT *> getLibraryNodes(const plan::PlanT &table);

class LibraryCalls {
public:
  /// The nodes that make the same call at all sizes, on other addresses.
  struct Group {
    std::string signature;
    /// The first of them, and its place among `getLibraryNodes`.
    const plan::NodeT *node;
    size_t position;
    bool varies;
    /// Null if it varies.
    std::shared_ptr<library::Call> call;
  };

  LibraryCalls(Gpu &gpu, const plan::PlanT &table);

  /// Plans a group whose sizes do not vary. Several threads may load a group each.
  void load(Group &group);
  /// Takes the library nodes of a static plan. Any thread may call this.
  GroupCalls getCalls(std::span<const plan::NodeT *const> nodes);

  std::vector<Group> groups;
  /// For each library node, its group.
  std::vector<size_t> groupNumbers;

private:
  /// A group's number, and the sizes of its operands.
  using Key = std::vector<int64_t>;
  struct Cached {
    std::shared_ptr<library::Call> call;
    uint64_t lastUse;
  };

  /// `sized` is the group's call in a static plan.
  std::shared_ptr<library::Call> create(const Group &group, const plan::LibraryT &sized);
  std::shared_ptr<library::Call> find(const Key &key);
  void remember(Key key, std::shared_ptr<library::Call> call);

  Gpu &gpu;
  std::mutex mutex;
  std::map<Key, Cached> cache;
  uint64_t clock = 0;
};

} // namespace cg::runtime

#endif
