// Pinned memory from which a graph copies live host values.

#ifndef CG_LIB_RUNTIME_CUDA_STAGING_H
#define CG_LIB_RUNTIME_CUDA_STAGING_H

#include "Graph/Driver.h"

#include <deque>

namespace cg::runtime {

/// Each queued launch has a slot of its own, so it sees the values of its own call.
class StagingRing {
public:
  explicit StagingRing(CUcontext context) : context(context) {}

  /// A slot that no queued launch reads. Waits for one if the ring is as large as it may get.
  std::byte *acquire(size_t bytes);
  /// The last slot acquired is in use until the work now on `stream` is done.
  void markInUse(CUstream stream);

private:
  struct Slot {
    Owned<void *, &Driver::cuMemFreeHost> memory;
    Owned<CUevent, &Driver::cuEventDestroy> released;
  };

  static bool isFree(const Slot &slot);

  CUcontext context;
  size_t slotBytes = 0;
  /// From the least to the most recently used.
  std::deque<Slot> slots;
};

} // namespace cg::runtime

#endif
