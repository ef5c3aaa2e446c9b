#include "Staging.h"
#include "Core/Symbols.h"

#include <algorithm>

namespace cg::runtime {

static constexpr size_t maxRingBytes = 64 << 20, minSlots = 2, maxSlots = 64;

bool StagingRing::isFree(const Slot &slot) {
  CUresult result = getDriver().cuEventQuery(slot.released.get());
  check(result == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : result, "cuEventQuery");
  return result == CUDA_SUCCESS;
}

std::byte *StagingRing::acquire(size_t bytes) {
  if (bytes > slotBytes) {
    for (const Slot &slot : slots)
      CG_CUDA(cuEventSynchronize, slot.released.get());
    slots.clear();
    // Only a plan with symbols asks for more than it did at first.
    slotBytes = slotBytes == 0 ? bytes : roundUpCapacity(bytes);
  }
  // Keeping the last slot spares patching the graph.
  if (slots.empty() || !isFree(slots.back())) {
    bool mayGrow = slots.size() < std::clamp(maxRingBytes / slotBytes, minSlots, maxSlots);
    Slot slot;
    if (slots.empty() || (mayGrow && !isFree(slots.front()))) {
      void *memory = nullptr;
      CG_CUDA(cuMemHostAlloc, &memory, slotBytes, 0);
      slot.memory = {memory, {context}};
      CUevent event = nullptr;
      CG_CUDA(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
      slot.released = {event, {context}};
    } else {
      CG_CUDA(cuEventSynchronize, slots.front().released.get());
      slot = std::move(slots.front());
      slots.pop_front();
    }
    slots.push_back(std::move(slot));
  }
  return static_cast<std::byte *>(slots.back().memory.get());
}

void StagingRing::markInUse(CUstream stream) {
  CG_CUDA(cuEventRecord, slots.back().released.get(), stream);
}

} // namespace cg::runtime
