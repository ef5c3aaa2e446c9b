// Keeps alive what a caller's graph uses.

#include "CudaDevice.h"

namespace cg::runtime {

/// The memory is released first, since the owner keeps its device.
struct Kept {
  std::shared_ptr<void> owner, memory;
};

/// CUDA destroys a graph's objects on a thread that may not call it, so they wait here.
struct Retired {
  std::mutex mutex;
  std::vector<std::unique_ptr<Kept>> objects;
};

static Retired &getRetired() {
  // That thread may outlast static objects.
  static auto *retired = new Retired;
  return *retired;
}

static void retire(void *kept) {
  std::scoped_lock lock(getRetired().mutex);
  getRetired().objects.emplace_back(static_cast<Kept *>(kept));
}

void releaseRetired() {
  std::vector<std::unique_ptr<Kept>> objects;
  std::scoped_lock lock(getRetired().mutex);
  objects.swap(getRetired().objects);
}

std::shared_ptr<void> CudaDevice::joinCapture(cg_stream stream, const std::shared_ptr<void> &owner,
                                              size_t size) {
  ContextScope scope(context);
  std::shared_ptr<void> memory(size == 0 ? nullptr : allocate(size, stream), [this](void *address) {
    if (address)
      Release{this}(static_cast<std::byte *>(address));
  });
  auto kept = std::make_unique<Kept>(owner, allocator ? nullptr : memory);
  CUstreamCaptureStatus status{};
  CUgraph graph = nullptr;
  CG_CUDA(cuStreamGetCaptureInfo, static_cast<CUstream>(stream), &status, nullptr, &graph, nullptr,
          nullptr, nullptr);
  CUuserObject object = nullptr;
  CG_CUDA(cuUserObjectCreate, &object, kept.release(), retire, 1,
          CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  CG_CUDA(cuGraphRetainUserObject, graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
  return memory;
}

} // namespace cg::runtime
