// The interface between a kernel's host image and the host device. Saved plans depend on it.

#ifndef CG_RUNTIME_HOSTKERNEL_H
#define CG_RUNTIME_HOSTKERNEL_H

#include <array>
#include <cstdint>

namespace cg::host {

inline constexpr uint64_t sharedMemoryBytes = 48 << 10;
inline constexpr uint32_t frameAlignment = 64;

/// Values of `Thread::faultArgument` other than the number of an argument.
inline constexpr uint32_t noFault = UINT32_MAX;
inline constexpr uint32_t sharedMemoryArgument = UINT32_MAX - 1;

// NOLINTBEGIN(performance-enum-size): images store these as words.
enum class ThreadState : uint32_t { Ready, AtShuffle, AtBarrier, Done, AtMultiply };
enum class ShuffleMode : uint32_t { Xor, Up, Down, Index };
// NOLINTEND(performance-enum-size)

/// The operands and results of PTX's `shfl.sync`.
struct Shuffle {
  ShuffleMode mode;
  uint32_t value, operand, clamp;
  uint32_t result, isInRange;
};

/// A thread's registers in PTX's `mma.sync.m16n8k16`. The result replaces `sums`.
struct Multiply {
  uint32_t isBfloat;
  std::array<uint32_t, 4> rows;
  std::array<uint32_t, 2> columns;
  std::array<float, 4> sums;
};

/// One simulated GPU thread.
struct Thread {
  std::array<uint32_t, 3> threadIndex, blockIndex, blockSize, gridSize;
  uint32_t lane;
  ThreadState state;
  /// Where the thread tried an access that was out of bounds or misaligned.
  uint32_t faultArgument;
  Shuffle shuffle;
  void *shared;
  /// Gives memory, aligned to `frameAlignment`, that lasts until the thread is done.
  void *(*allocateFrame)(Thread *, uint64_t bytes);
  Multiply multiply;
};

/// Runs a thread until its state changes, and returns a handle with which to resume it.
using StartFunction = void *(*)(void *const *arguments, Thread *thread);
using ResumeFunction = void (*)(void *handle);
inline constexpr const char *startSymbol = "cg_start";
inline constexpr const char *resumeSymbol = "cg_resume";

} // namespace cg::host

#endif
