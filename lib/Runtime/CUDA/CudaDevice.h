// The CUDA device, and the kernels and library calls of a plan on it.

#ifndef CG_LIB_RUNTIME_CUDA_CUDADEVICE_H
#define CG_LIB_RUNTIME_CUDA_CUDADEVICE_H

#include "Core/Device.h"
#include "Graph/Command.h"
#include "LibraryCalls.h"

#include <optional>

namespace cg::runtime {

/// What a foreign handler has recorded.
struct ForeignRecording : cg_recording {
  ForeignRecording(Gpu &gpu, Recording recording) : gpu(gpu), recording(std::move(recording)) {}
  void replay(cg_stream stream) override;

  Gpu &gpu;
  Recording recording;
};

class CudaDevice : public Device, public Gpu {
public:
  CudaDevice(int ordinal, const cg_allocator *allocator);

  std::unique_ptr<Module> load(const plan::PlanT &table, plan::Space space) override;
  void *allocate(size_t size, cg_stream stream) override;
  void release(void *memory) override;
  void upload(void *target, const void *source, size_t size, cg_stream stream) override;
  void readBack(void *target, const void *source, size_t size, cg_stream stream) override;
  void synchronize(cg_stream stream) override;
  void synchronizeAll() override;
  void uploadAndWait(void *target, plan::Bytes source) override;
  bool isPinned(const void *memory) override;
  void reportEarlierFault() override;
  std::optional<uint64_t> identify(cg_stream stream) override;
  std::shared_ptr<void> joinCapture(cg_stream stream, const std::shared_ptr<void> &owner,
                                    size_t size) override;

  cg_stream createRecordingStream() override;
  std::unique_ptr<cg_recording> recordForeign(cg_stream stream,
                                              const std::function<void()> &enqueue) override;

  /// Assembles PTX, or finds its machine code in the disk cache. Several threads may do so at once.
  std::string assemble(const std::string &ptx, const std::string &name) const override;

private:
  std::optional<cg_allocator> allocator;
};

class CudaModule : public Module {
public:
  CudaModule(CudaDevice &device, const plan::PlanT &table);

  std::unique_ptr<SizedModule> follow(const plan::PlanT &sized) override;
  void tune() override;
  void enableAssertions() override;

  /// Asserts that no check has failed.
  Command bindAssertion();

  CudaDevice &device;
  /// By kernel number; null for those that only the host runs.
  std::vector<CUfunction> functions;
  LibraryCalls libraryCalls;

private:
  void checkChip() const;
  void addKernel(uint32_t number);

  std::vector<OwnedModule> images;
  Owned<void *, &Driver::cuMemFreeHost> statusMemory, messageMemory;
};

} // namespace cg::runtime

#endif
