// The CUDA device, and the kernels and library calls of a plan on it.

#ifndef CG_LIB_RUNTIME_CUDA_CUDADEVICE_H
#define CG_LIB_RUNTIME_CUDA_CUDADEVICE_H

#include "Core/Device.h"
#include "Graph/Command.h"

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
  bool isPinned(const void *memory) override;
  void reportEarlierFault() override;
  std::optional<uint64_t> identify(cg_stream stream) override;
  std::shared_ptr<void> joinCapture(cg_stream stream, const std::shared_ptr<void> &owner,
                                    size_t size) override;

  /// A `CUmemorytype`, or 0 for memory that CUDA does not know.
  unsigned getMemoryType(CUdeviceptr address);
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

  std::unique_ptr<GraphInstance> instantiate(Nodes nodes) override;
  void tune() override;
  size_t getScratchBytes() const override { return getSpillOffset() + spillBytes; }
  void enableAssertions() override;

  /// The call's reservation in the pool, or else the spill area after the pool.
  plan::Buffer getWorkspace(const plan::LibraryT &library) const;
  /// Whether `node` holds a library call that must not run beside another such call.
  bool takesTurns(const plan::NodeT &node) const;
  /// Asserts that no check has failed.
  Command bindAssertion();
  /// For a conditional, this is the kernel that sets `handle`. `staged` holds the source of a
  /// staged copy.
  Command bind(const plan::CommandUnion &command, Bases bases, cg_stream stream,
               const std::byte *staged, CUgraphConditionalHandle handle = 0);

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
