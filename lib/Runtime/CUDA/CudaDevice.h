// The CUDA device, and the kernels and library calls of a plan on it.

#ifndef CG_LIB_RUNTIME_CUDA_CUDADEVICE_H
#define CG_LIB_RUNTIME_CUDA_CUDADEVICE_H

#include "../Device.h"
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
  void reportEarlierFault() override;
  std::optional<uint64_t> identify(cg_stream stream) override;
  std::shared_ptr<void> joinCapture(cg_stream stream, const std::shared_ptr<void> &owner,
                                    size_t size) override;

  /// Whether the GPU may read and write this host memory while the host runs on.
  bool isPinned(const void *memory);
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
  /// The work of a library call on these addresses, as a graph. Nothing runs.
  Recording record(library::Call &call, const std::vector<void *> &operands, void *workspace);

  int ordinal;
  /// 90 for sm_90.
  int architecture = 0;
  CUcontext context = nullptr;

private:
  std::optional<cg_allocator> allocator;
  std::mutex recordingMutex;
  Owned<CUstream, &Driver::cuStreamDestroy> recordingStream;
  std::once_flag fillLoaded, conditionLoaded;
  OwnedModule fillImage, conditionImage;
  CUfunction fill = nullptr, condition = nullptr;
};

class CudaModule : public Module {
public:
  CudaModule(CudaDevice &device, const plan::PlanT &table);

  std::unique_ptr<GraphInstance> instantiate(Nodes nodes) override;
  void tune() override;

  CudaDevice &device;
  /// By kernel number; null for those that only the host runs.
  std::vector<CUfunction> functions;
  std::map<const plan::LibraryT *, std::shared_ptr<library::Call>> calls;

private:
  void checkChip() const;
  /// `nodes` make the same call, on other addresses.
  void addCall(const std::vector<const plan::NodeT *> &nodes);
  void addKernel(uint32_t number);

  /// By a signature that leaves out only their addresses.
  std::map<std::string, std::vector<const plan::NodeT *>> equalCalls;
  std::vector<OwnedModule> images;
  Owned<void *, &Driver::cuMemFreeHost> statusMemory;
};

} // namespace cg::runtime

#endif
