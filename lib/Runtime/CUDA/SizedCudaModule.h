// The library calls of a plan at one set of sizes, and the commands that its nodes become.

#ifndef CG_LIB_RUNTIME_CUDA_SIZEDCUDAMODULE_H
#define CG_LIB_RUNTIME_CUDA_SIZEDCUDAMODULE_H

#include "CudaDevice.h"

#include <unordered_map>

namespace cg::runtime {

class SizedCudaModule : public SizedModule {
public:
  SizedCudaModule(CudaModule &module, const plan::PlanT &table);

  std::unique_ptr<GraphInstance> instantiate(Nodes nodes) override;
  void resize(Sizes newSizes) override;
  size_t getScratchBytes() const override { return getSpillOffset() + spillBytes; }

  library::Call &getCall(const plan::LibraryT &library) const {
    return *calls[groupNumbers.at(&library)];
  }
  /// The call's reservation in the pool, or else the spill area after the pool.
  plan::Buffer getWorkspace(const plan::LibraryT &library) const;
  /// Whether `node` holds a library call that must not run beside another such call.
  bool takesTurns(const plan::NodeT &node) const;
  /// What `bind` gives for each, in less time.
  std::vector<Command> bindAll(std::span<const plan::LibraryT *const> libraries, Bases bases) const;
  /// For a conditional, this is the kernel that sets `handle`. `staged` holds the source of a
  /// staged copy.
  Command bind(const plan::CommandUnion &command, Bases bases, cg_stream stream,
               const std::byte *staged, CUgraphConditionalHandle handle = 0);

  CudaModule &module;
  std::vector<int64_t> sizes;
  GroupCalls calls;
  /// Counts the calls of `resize`.
  uint64_t generation = 0;

private:
  BoundCall locate(const plan::LibraryT &library, Bases bases) const;
  size_t getSpillOffset() const { return (table.device_pool_size + 255) / 256 * 256; }

  const plan::PlanT &table;
  std::vector<const plan::NodeT *> libraryNodes;
  std::unordered_map<const plan::LibraryT *, size_t> groupNumbers;
  size_t spillBytes = 0;
  bool runsCallsAlone = false;
};

} // namespace cg::runtime

#endif
