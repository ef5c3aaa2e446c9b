// The interface between a kernel's host image and the host device. Saved plans depend on it.

#ifndef CG_RUNTIME_HOSTKERNEL_H
#define CG_RUNTIME_HOSTKERNEL_H

#include <array>
#include <cstdint>

namespace cg::host {

/// What a block has, unless its image asks for more, as one for sm_90a may.
inline constexpr uint32_t sharedMemoryBytes = 48 << 10, maxSharedMemoryBytes = 227 << 10;
inline constexpr uint32_t frameAlignment = 64;
inline constexpr uint32_t maxClusterBlocks = 8;

/// Values of `Thread::faultArgument` other than the number of an argument.
inline constexpr uint32_t noFault = UINT32_MAX;
inline constexpr uint32_t sharedMemoryArgument = UINT32_MAX - 1;

// NOLINTBEGIN(performance-enum-size): images store these as words.
enum class ThreadState : uint32_t {
  Ready,
  AtShuffle,
  AtBarrier,
  Done,
  AtMultiply,
  AtLoadMatrices,
  Polling
};
enum class ShuffleMode : uint32_t { Xor, Up, Down, Index, Ballot };
// NOLINTEND(performance-enum-size)

/// The operands and results of PTX's `shfl.sync` and `vote.sync.ballot`.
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

/// A thread's part in PTX's `ldmatrix.x4`: the row that it points to, and the words that it gets.
struct LoadMatrices {
  uint32_t isTransposed;
  std::array<uint16_t, 8> row;
  std::array<uint32_t, 4> words;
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
  LoadMatrices loadMatrices;
  /// The bytes of each block's shared memory, and this block's place in its cluster.
  uint32_t sharedBytes, clusterRank;
  /// Set by each `Instruction` that completes, which tells a slow pipeline from a deadlock.
  uint32_t hasProgressed;
};

/// Simulates one of Hopper's asynchronous instructions. Each operand has a slot, the slot before
/// them has their number, and the results replace the first. Addresses in shared memory are
/// offsets. If it returns false, the thread is `Polling`, and tries again later.
using Instruction = bool (*)(Thread *thread, uint64_t *slots);

/// What a kernel gets in place of a CUDA tensor map. Strides count bytes.
struct TensorMap {
  const char *base;
  std::array<int64_t, 3> sizes;
  std::array<int64_t, 2> strides;
  uint32_t tileRows;
};

/// Runs a thread until its state changes, and returns a handle with which to resume it.
using StartFunction = void *(*)(void *const *arguments, Thread *thread);
using ResumeFunction = void (*)(void *handle);
inline constexpr const char *startSymbol = "cg_start";
inline constexpr const char *resumeSymbol = "cg_resume";
/// If the kernel has clusters, a word with the number of blocks in each. Their shared memories lie
/// end to end, and every barrier holds the whole cluster.
inline constexpr const char *clusterSymbol = "cg_cluster";
/// If the kernel takes over `sharedMemoryBytes`, a word with the number of bytes.
inline constexpr const char *sharedBytesSymbol = "cg_shared_bytes";

} // namespace cg::host

#endif
