// Each instruction completes at once, so only the barriers keep a kernel's warps in step.

#include "Hopper.h"
#include "llvm/ADT/StringSwitch.h"

#include <bit>
#include <cstring>
#include <numeric>

namespace cg::runtime {
namespace {

constexpr int64_t rowBytes = 128, rowElements = 64, elementBytes = 2;

template <typename Element>
Element &inShared(const host::Thread &thread, uint64_t offset, uint64_t rank) {
  int64_t blocks = static_cast<int64_t>(rank) - thread.clusterRank;
  return *reinterpret_cast<Element *>(static_cast<char *>(thread.shared) +
                                      blocks * thread.sharedBytes + offset);
}

/// Within each eight rows, the 16-byte pieces of a row are permuted by its number.
uint64_t swizzle(uint64_t offset) { return offset ^ (offset / rowBytes % 8 * 16); }

struct Barrier {
  int32_t missingBytes;
  uint8_t arrivals, missingArrivals, parity;

  void advance(int32_t bytes, uint8_t arriving) {
    missingBytes += bytes;
    missingArrivals -= arriving;
    if (missingBytes == 0 && missingArrivals == 0)
      *this = {0, arrivals, arrivals, static_cast<uint8_t>(parity ^ 1)};
  }
};

void initialize(const host::Thread &thread, const uint64_t *slots) {
  auto arrivals = static_cast<uint8_t>(slots[1]);
  inShared<Barrier>(thread, slots[0], thread.clusterRank) = {0, arrivals, arrivals, 0};
}

void arrive(const host::Thread &thread, const uint64_t *slots) {
  if (slots[1] != 0)
    inShared<Barrier>(thread, slots[0], thread.clusterRank).advance(0, 1);
}

void arriveInCluster(const host::Thread &thread, const uint64_t *slots) {
  if (slots[1] != 0)
    inShared<Barrier>(thread, slots[0], slots[2]).advance(0, 1);
}

void expectBytes(const host::Thread &thread, const uint64_t *slots) {
  inShared<Barrier>(thread, slots[0], thread.clusterRank)
      .advance(static_cast<int32_t>(slots[1]), 1);
}

bool wait(host::Thread *thread, uint64_t *slots) {
  bool isOver = inShared<Barrier>(*thread, slots[0], thread->clusterRank).parity != slots[1];
  thread->hasProgressed |= isOver;
  return isOver;
}

void loadTile(const host::Thread &thread, const uint64_t *slots) {
  const auto &map = *std::bit_cast<const host::TensorMap *>(slots[1]);
  auto first = static_cast<int64_t>(slots[2]), top = static_cast<int64_t>(slots[3]),
       batch = static_cast<int64_t>(slots[4]);
  for (uint64_t ranks = slots[6] == 0 ? 1U << thread.clusterRank : slots[6]; ranks != 0;
       ranks &= ranks - 1) {
    uint64_t rank = std::countr_zero(ranks);
    for (int64_t row = 0; row < map.tileRows; ++row)
      for (int64_t column = 0; column < rowElements; ++column) {
        uint16_t bits = 0;
        if (first + column < map.sizes[0] && top + row < map.sizes[1] && batch < map.sizes[2])
          std::memcpy(&bits,
                      map.base + batch * map.strides[1] + (top + row) * map.strides[0] +
                          (first + column) * elementBytes,
                      elementBytes);
        inShared<uint16_t>(thread, swizzle(slots[0] + row * rowBytes + column * elementBytes),
                           rank) = bits;
      }
    inShared<Barrier>(thread, slots[5], rank)
        .advance(static_cast<int32_t>(-rowBytes * map.tileRows), 0);
  }
}

/// The 16 values along K of one row or column of a `wgmma`'s operand.
std::array<float, 16> readLine(const host::Thread &thread, uint64_t descriptor, bool isTransposed,
                               bool isBfloat, uint64_t line) {
  auto getField = [&](int first) { return (descriptor >> first & 0x3FFF) << 4; };
  uint64_t start = getField(0), leading = getField(16), stride = getField(32);
  std::array<float, 16> values{};
  for (uint64_t depth = 0; depth < values.size(); ++depth) {
    auto [row, column] = isTransposed ? std::pair(depth, line) : std::pair(line, depth);
    uint64_t offset = start + row / 8 * stride + row % 8 * rowBytes +
                      column / rowElements * leading + column % rowElements * elementBytes;
    auto bits = inShared<uint16_t>(thread, swizzle(offset), thread.clusterRank);
    values[depth] = isBfloat ? std::bit_cast<float>(uint32_t(bits) << 16)
                             : static_cast<float>(std::bit_cast<_Float16>(bits));
  }
  return values;
}

/// Both operands are in shared memory, so each thread finds its own accumulators.
template <bool isBfloat>
void multiplyTiles(const host::Thread &thread, uint64_t *slots, uint64_t count) {
  const uint64_t *settings = slots + count;
  uint64_t upper = thread.threadIndex[0] / 32 % 4 * 16 + thread.lane / 4;
  std::array rows{readLine(thread, settings[0], settings[2], isBfloat, upper),
                  readLine(thread, settings[0], settings[2], isBfloat, upper + 8)};
  for (uint64_t number = 0; number < count; ++number) {
    const auto &row = rows[number / 2 % 2];
    std::array column = readLine(thread, settings[1], settings[3], isBfloat,
                                 number / 4 * 8 + uint64_t(thread.lane) % 4 * 2 + number % 2);
    float sum = std::bit_cast<float>(static_cast<uint32_t>(slots[number]));
    slots[number] =
        std::bit_cast<uint32_t>(std::inner_product(row.begin(), row.end(), column.begin(), sum));
  }
}

template <void (*simulate)(const host::Thread &, const uint64_t *)>
bool complete(host::Thread *thread, uint64_t *slots) {
  simulate(*thread, slots);
  thread->hasProgressed = 1;
  return true;
}

/// All operands but the last four are accumulators.
template <bool isBfloat>
bool multiply(host::Thread *thread, uint64_t *slots) {
  multiplyTiles<isBfloat>(*thread, slots, slots[-1] - 4);
  return true;
}

} // namespace

host::Instruction findHopperInstruction(std::string_view name) {
  return llvm::StringSwitch<host::Instruction>(name)
      .Case("cg_barrier_init", complete<initialize>)
      .Case("cg_barrier_arrive", complete<arrive>)
      .Case("cg_barrier_arrive_in_cluster", complete<arriveInCluster>)
      .Case("cg_barrier_expect", complete<expectBytes>)
      .Case("cg_barrier_wait", wait)
      .Case("cg_load_tile", complete<loadTile>)
      .Case("cg_multiply_f16", multiply<false>)
      .Case("cg_multiply_bf16", multiply<true>)
      .Case("cg_no_effect", [](host::Thread *, uint64_t *) { return true; })
      .Default(nullptr);
}

} // namespace cg::runtime
