// The CUDA device, and the kernels and library calls of a plan on it.

#ifndef CG_LIB_RUNTIME_CUDA_CUDADEVICE_H
#define CG_LIB_RUNTIME_CUDA_CUDADEVICE_H

#include "Core/Device.h"
#include "Driver.h"
#include "Library/Call.h"

#include <optional>

namespace cg::runtime {

using OwnedModule = Owned<CUmodule, &Driver::cuModuleUnload>;

/// The work of a library call.
struct Recording {
  OwnedGraph graph;
  /// Its nodes in order, if they are all kernels and fills, which another graph can copy.
  std::vector<CUgraphNode> chain;
  /// For each of those, the edge from the one before. That of the first is programmatic if its
  /// kernel waits for its predecessors itself.
  std::vector<CUgraphEdgeData> edges;
};

class CudaDevice : public Device {
public:
  CudaDevice(int ordinal, const cg_allocator *allocator);

  std::unique_ptr<Module> load(const plan::PlanT &table, plan::Space space) override;
  void *allocate(size_t size, cg_stream stream) override;
  void release(void *memory) override;
  void upload(void *target, const void *source, size_t size, cg_stream stream) override;
  void readBack(void *target, const void *source, size_t size, cg_stream stream) override;
  void synchronize(cg_stream stream) override;
  void synchronizeAll() override;
  bool isPinned(const void *memory) override;
  void reportEarlierFault() override;
  std::optional<uint64_t> identify(cg_stream stream) override;
  std::shared_ptr<void> joinCapture(cg_stream stream, const std::shared_ptr<void> &owner,
                                    size_t size) override;

  OwnedGraph createGraph();
  /// Assembles PTX, or finds its machine code in the disk cache. Several threads may do so at once.
  std::string assemble(const std::string &ptx, const std::string &name) const;
  /// `code` is a cubin, or PTX.
  CUfunction loadKernel(const std::string &code, const std::string &name, OwnedModule &image) const;
  /// Takes an address, four bytes to repeat and a size, with a thread for each byte in blocks of
  /// 256.
  CUfunction getFillKernel();
  /// See ConditionKernel.h.
  CUfunction getConditionKernel();
  /// Takes some status words, their number, and for each the address of its message. It asserts
  /// that none is set, with one warp.
  CUfunction getAssertionKernel();
  /// The work of a library call on these addresses, as a graph. Nothing runs.
  Recording record(library::Call &call, const std::vector<void *> &operands, void *workspace);

  int ordinal;
  /// 90 for sm_90.
  int architecture = 0;
  CUcontext context = nullptr;

private:
  std::optional<cg_allocator> allocator;
  std::once_flag fillLoaded, conditionLoaded, assertionLoaded;
  OwnedModule fillImage, conditionImage, assertionImage;
  CUfunction fill = nullptr, condition = nullptr, assertion = nullptr;
};

class CudaModule : public Module {
public:
  CudaModule(CudaDevice &device, const plan::PlanT &table);

  std::unique_ptr<GraphInstance> instantiate(Nodes nodes) override;
  void tune() override;
  size_t getScratchBytes() const override { return getSpillOffset() + spillBytes; }
  void enableAssertions() override;

  /// The call's reservation in the pool, or else the spill area after the pool.
  plan::Buffer getWorkspace(const plan::LibraryT &library) const;
  /// Whether `node` holds a library call that must not run beside another such call.
  bool takesTurns(const plan::NodeT &node) const;
  /// Adds a node that asserts that no check has failed.
  CUgraphNode addAssertion(CUgraph graph, std::span<const CUgraphNode> after);

  CudaDevice &device;
  /// By kernel number; null for those that only the host runs.
  std::vector<CUfunction> functions;
  std::map<const plan::LibraryT *, std::shared_ptr<library::Call>> calls;

private:
  size_t getSpillOffset() const { return (table.device_pool_size + 255) / 256 * 256; }
  /// Asks the libraries what their selected algorithms need.
  void noteNeeds();
  void checkChip() const;
  /// `nodes` make the same call, on other addresses.
  void addCall(const std::vector<const plan::NodeT *> &nodes);
  void addKernel(uint32_t number);

  /// By a signature that leaves out only their addresses.
  std::map<std::string, std::vector<const plan::NodeT *>> equalCalls;
  std::vector<OwnedModule> images;
  Owned<void *, &Driver::cuMemFreeHost> statusMemory, messageMemory;
  size_t spillBytes = 0;
  bool runsCallsAlone = false;
};

} // namespace cg::runtime

#endif
