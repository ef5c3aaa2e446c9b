// The figures of a GPU that kernels are sized by. They affect speed only: a plan that was sized for
// one GPU is right on any other.

#ifndef CG_SUPPORT_CHIPS_H
#define CG_SUPPORT_CHIPS_H

#include "llvm/ADT/StringRef.h"

namespace cg {

struct Chip {
  /// `multiprocessors` is positive, or 0 for those of an H100, on which the heuristics were tuned.
  explicit Chip(int64_t multiprocessors);

  /// About one block for each multiprocessor. It is a power of two, so that GPUs of nearly the same
  /// size get the same kernels.
  int64_t getWaveBlocks() const;
  /// Roughly the threads in flight that it takes to saturate the memory system.
  int64_t getSaturatingThreads() const { return 1024 * getWaveBlocks(); }
  /// The bytes that all multiprocessors together can load from the L2 cache in a nanosecond.
  double getL2Bandwidth() const;

  /// These were measured on an H100, and stand in for those of every chip.
  static constexpr double l2BandwidthPerMultiprocessor = 80, l2LatencyNanoseconds = 450;

  int64_t multiprocessors;
};

/// 90 for "sm_90" and "sm_90a", and 0 for what is not the name of a chip.
unsigned getArchitecture(llvm::StringRef chip);
/// The multiprocessors of a typical large GPU that is `chip`, or 0 if the table has none.
int64_t getTypicalMultiprocessors(llvm::StringRef chip);

} // namespace cg

#endif
