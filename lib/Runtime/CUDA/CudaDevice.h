// The CUDA device, and the kernels and library calls of a plan on it.

#ifndef CG_LIB_RUNTIME_CUDA_CUDADEVICE_H
#define CG_LIB_RUNTIME_CUDA_CUDADEVICE_H

#include "../Device.h"
#include "Driver.h"
#include "Library/Call.h"

#include <optional>

namespace cg::runtime {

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
  /// The work of a library call on these addresses, as a graph. Nothing runs.
  OwnedGraph record(library::Call &call, const std::vector<void *> &operands, void *workspace);

  int ordinal;
  /// 90 for sm_90.
  int architecture = 0;
  CUcontext context = nullptr;

private:
  std::optional<cg_allocator> allocator;
  std::mutex recordingMutex;
  Owned<CUstream, &Driver::cuStreamDestroy> recordingStream;
};

class CudaModule : public Module {
public:
  CudaModule(CudaDevice &device, const plan::PlanT &table);

  std::unique_ptr<GraphInstance> instantiate(Nodes nodes) override;

  CudaDevice &device;
  /// By kernel number; null for those that only the host runs.
  std::vector<CUfunction> functions;
  std::map<const plan::LibraryT *, std::shared_ptr<library::Call>> calls;

private:
  void loadKernel(uint32_t number);

  std::vector<Owned<CUmodule, &Driver::cuModuleUnload>> images;
  Owned<void *, &Driver::cuMemFreeHost> statusMemory;
};

} // namespace cg::runtime

#endif
