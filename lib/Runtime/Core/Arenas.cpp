#include "Arenas.h"

namespace cg::runtime {

/// CUDA does not tell when a stream is destroyed, so the arenas of old streams age out.
static constexpr size_t maxIdleArenas = 16;

Arenas::Lease::Lease(Arenas &arenas, uint64_t streamId, bool standsApart)
    : lane(streamId, standsApart ? 1 : 0), arenas(arenas) {
  {
    std::scoped_lock lock(arenas.mutex);
    while (standsApart && arenas.arenas[lane].leases > 0)
      ++lane.second;
    arena = &arenas.arenas[lane];
    arena->lastUse = ++arenas.clock;
    ++arena->leases;
  }
  if (!standsApart)
    arena->turn.lock();
}

Arenas::Lease::~Lease() {
  if (lane.second == 0)
    arena->turn.unlock();
  std::vector<Allocation> excess;
  {
    std::scoped_lock lock(arenas.mutex);
    --arena->leases;
    excess = arenas.takeIdleBeyond(maxIdleArenas, arenas.idleLimit);
  }
  if (!excess.empty() && !arenas.isStreamOrdered())
    runOrWarn([&] { arenas.device.synchronizeAll(); });
}

std::byte *Arenas::Lease::reserve(size_t size, cg_stream stream) {
  if (arena->size < size) {
    if (arena->memory && !arenas.isStreamOrdered())
      arenas.device.synchronize(stream);
    arena->size = 0;
    arena->memory.reset();
    arena->memory = allocate(arenas.device, size, stream);
    arena->size = size;
  }
  return arena->memory.get();
}

std::vector<Allocation> Arenas::takeIdleBeyond(size_t maxCount, size_t maxBytes) {
  std::vector<Allocation> taken;
  while (true) {
    size_t count = 0, bytes = 0;
    auto victim = arenas.end();
    // An arena that exceeds the limit by itself is released first, and then the least recently
    // used.
    auto getRank = [&](const Arena &each) { return each.size > maxBytes ? 0 : each.lastUse; };
    for (auto each = arenas.begin(); each != arenas.end(); ++each) {
      if (each->second.leases > 0)
        continue;
      ++count;
      bytes += each->second.size;
      if (victim == arenas.end() || getRank(each->second) < getRank(victim->second))
        victim = each;
    }
    if (count <= maxCount && bytes <= maxBytes)
      return taken;
    if (victim->second.memory)
      taken.push_back(std::move(victim->second.memory));
    arenas.erase(victim);
  }
}

void Arenas::releaseIdle() {
  std::vector<Allocation> idle;
  {
    std::scoped_lock lock(mutex);
    idle = takeIdleBeyond(0, 0);
  }
  device.synchronizeAll();
}

} // namespace cg::runtime
