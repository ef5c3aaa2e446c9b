// The scratch memory of each stream.

#ifndef CG_LIB_RUNTIME_CORE_ARENAS_H
#define CG_LIB_RUNTIME_CORE_ARENAS_H

#include "Device.h"

namespace cg::runtime {

/// A stream's id, and which of its arenas: 0 for the one that calls take turns on.
using Lane = std::pair<uint64_t, size_t>;

/// Calls on a stream run in order, so the pools of all plans share one arena for each stream.
///
/// An allocator may call into Python, so none is ever called under `mutex`.
class Arenas {
  struct Arena {
    /// Held while a call is queued, so that the steps of two calls do not interleave.
    std::mutex turn;
    Allocation memory;
    size_t size = 0, leases = 0;
    uint64_t lastUse = 0;
  };

public:
  /// A stream's arena, for as long as one call is being queued.
  class Lease {
  public:
    /// A call that runs its caller's code while it is queued must not make others wait, since that
    /// code may launch programs too. It `standsApart`, in an arena that no other call is using.
    Lease(Arenas &arenas, uint64_t streamId, bool standsApart);
    ~Lease();
    Lease(const Lease &) = delete;
    Lease &operator=(const Lease &) = delete;

    std::byte *reserve(size_t size, cg_stream stream);

    Lane lane;

  private:
    Arenas &arenas;
    Arena *arena;
  };

  explicit Arenas(Device &device) : device(device) {}

  /// See `cg_device_limit_idle_memory`.
  void limitIdleMemory(size_t bytes) { idleLimit = bytes; }
  /// Waits for the device, and releases every arena that no call is being queued on.
  void releaseIdle();

private:
  static constexpr size_t unlimited = SIZE_MAX;

  /// Whether memory may be released while queued work still uses it.
  bool isStreamOrdered() const { return idleLimit != unlimited; }
  /// Removes idle arenas until they keep within both limits. Needs `mutex`.
  std::vector<Allocation> takeIdleBeyond(size_t maxCount, size_t maxBytes);

  Device &device;
  std::atomic<size_t> idleLimit = unlimited;
  std::mutex mutex;
  std::map<Lane, Arena> arenas;
  uint64_t clock = 0;
};

} // namespace cg::runtime

#endif
