#include "cg/Support/Chips.h"

#include <array>
#include <cmath>

namespace cg {
namespace {

struct TypicalGpu {
  unsigned architecture;
  int64_t multiprocessors;
};

constexpr TypicalGpu h100{90, 132};
constexpr int64_t portableClusterBlocks = 8;
constexpr double h100L2Bandwidth = 5000;

constexpr std::array typicalGpus{
    TypicalGpu{80, 108},  // A100
    TypicalGpu{86, 84},   // A40
    TypicalGpu{87, 16},   // Jetson AGX Orin
    TypicalGpu{89, 142},  // L40S
    h100,                 // H100 SXM and H200
    TypicalGpu{100, 148}, // B200
    TypicalGpu{120, 170}, // RTX 5090
};

} // namespace

Chip::Chip(int64_t multiprocessors, llvm::StringRef oldest)
    : multiprocessors(multiprocessors > 0 ? multiprocessors : h100.multiprocessors),
      maxClusterBlocks(getArchitecture(oldest) >= h100.architecture ? portableClusterBlocks : 1),
      hasWarpgroupMatmuls(oldest == "sm_90a") {}

int64_t Chip::getWaveBlocks() const {
  return int64_t{1} << std::lround(std::log2(static_cast<double>(multiprocessors)));
}

double Chip::getL2Bandwidth() const {
  return h100L2Bandwidth * static_cast<double>(multiprocessors) / h100.multiprocessors;
}

unsigned getArchitecture(llvm::StringRef chip) {
  unsigned version = 0;
  return chip.consume_front("sm_") && !chip.consumeInteger(10, version) ? version : 0;
}

int64_t getTypicalMultiprocessors(llvm::StringRef chip) {
  for (const TypicalGpu &gpu : typicalGpus)
    if (gpu.architecture == getArchitecture(chip))
      return gpu.multiprocessors;
  return 0;
}

} // namespace cg
