// The figures of a GPU that kernels are sized by. They affect speed only: a plan that was sized for
// one GPU is right on any other that its `chip` allows.

#ifndef CG_SUPPORT_CHIPS_H
#define CG_SUPPORT_CHIPS_H

#include "llvm/ADT/StringRef.h"

namespace cg {

struct Chip {
  /// `multiprocessors` is positive, or 0 for those of an H100, on which the heuristics were tuned.
  /// Kernels may use the features of the chip that is named `oldest`.
  explicit Chip(int64_t multiprocessors, llvm::StringRef oldest = "sm_80");

  /// About one block for each multiprocessor. It is a power of two, so that GPUs of nearly the same
  /// size get the same kernels.
  int64_t getWaveBlocks() const;
  /// Roughly the threads in flight that it takes to saturate the memory system.
  int64_t getSaturatingThreads() const { return 1024 * getWaveBlocks(); }
  /// The longest row that a reduction kernel can keep in registers from one pass to the next.
  int64_t getLongestHeldRow() const {
    return maxHeldElements * maxHoldingThreads * maxClusterBlocks;
  }
  /// The bytes that all multiprocessors together can load from the L2 cache in a nanosecond.
  double getL2Bandwidth() const;

  /// The elements of such a row in each thread, and the threads in each block.
  static constexpr int64_t maxHeldElements = 64, maxHoldingThreads = 512;
  /// These were measured on an H100, and stand in for those of every chip.
  static constexpr double l2BandwidthPerMultiprocessor = 80, l2LatencyNanoseconds = 450;

  int64_t multiprocessors;
  /// The most blocks that can work on each other's shared memory, as a cluster.
  int64_t maxClusterBlocks;
  /// Whether kernels may use `wgmma`, which only `sm_90a` has.
  bool hasWarpgroupMatmuls;
};

/// 90 for "sm_90" and "sm_90a", and 0 for what is not the name of a chip.
unsigned getArchitecture(llvm::StringRef chip);
/// The multiprocessors of a typical large GPU that is `chip`, or 0 if the table has none.
int64_t getTypicalMultiprocessors(llvm::StringRef chip);

} // namespace cg

#endif
