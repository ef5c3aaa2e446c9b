// Simulates the threads of a grid. A warp runs as far as it can before the next one starts, so a
// missing barrier shows as a wrong result.

#include "Image.h"

#include <algorithm>
#include <bit>
#include <memory_resource>
#include <numeric>
#include <utility>

namespace cg::runtime {
namespace {

using host::ThreadState;

constexpr uint32_t warpSize = 32;

struct Thread : host::Thread {
  void *handle;
  std::pmr::memory_resource *frames;
};

void *allocateFrame(host::Thread *thread, uint64_t bytes) {
  return static_cast<Thread *>(thread)->frames->allocate(bytes, host::frameAlignment);
}

std::array<uint32_t, 3> toArray(plan::Extent extent) {
  return {extent.x(), extent.y(), extent.z()};
}

uint64_t getVolume(plan::Extent extent) { return uint64_t(extent.x()) * extent.y() * extent.z(); }

std::array<uint32_t, 3> toCoordinates(uint64_t number, plan::Extent extent) {
  return {static_cast<uint32_t>(number % extent.x()),
          static_cast<uint32_t>(number / extent.x() % extent.y()),
          static_cast<uint32_t>(number / extent.x() / extent.y())};
}

/// PTX's `shfl.sync` or `vote.sync.ballot`, for the thread in `lane`.
void shuffle(std::span<Thread> warp, int lane) {
  host::Shuffle &request = warp[lane].shuffle;
  auto operand = static_cast<int>(request.operand % warpSize),
       clamp = static_cast<int>(request.clamp % warpSize);
  auto segment = static_cast<int>((request.clamp >> 8) % warpSize);
  int limit = (lane & segment) | (clamp & ~segment), source = 0;
  switch (request.mode) {
  case host::ShuffleMode::Xor:
    source = lane ^ operand;
    break;
  case host::ShuffleMode::Up:
    source = lane - operand;
    break;
  case host::ShuffleMode::Down:
    source = lane + operand;
    break;
  case host::ShuffleMode::Index:
    source = (lane & segment) | (operand & ~segment);
    break;
  case host::ShuffleMode::Ballot:
    request.result = 0;
    for (const Thread &voter : warp)
      request.result |= voter.shuffle.value << voter.lane;
    return;
  }
  request.isInRange = request.mode == host::ShuffleMode::Up ? source >= limit : source <= limit;
  bool isPresent = request.isInRange && static_cast<size_t>(source) < warp.size();
  request.result = warp[isPresent ? source : lane].shuffle.value;
}

/// PTX's `mma.sync.m16n8k16`, for a whole warp.
void multiply(std::span<Thread> warp) {
  auto widen = [isBfloat = warp[0].multiply.isBfloat](uint32_t word, uint32_t half) {
    auto bits = static_cast<uint16_t>(word >> (16 * half));
    return isBfloat ? std::bit_cast<float>(uint32_t(bits) << 16)
                    : static_cast<float>(std::bit_cast<_Float16>(bits));
  };
  std::array<std::array<float, 16>, 16> rows{};
  std::array<std::array<float, 16>, 8> columns{};
  for (const Thread &thread : warp)
    for (uint32_t word = 0; word < 4; ++word)
      for (uint32_t half : {0, 1}) {
        uint32_t group = thread.lane / 4, depth = thread.lane % 4 * 2 + half + word / 2 * 8;
        rows[group + word % 2 * 8][depth] = widen(thread.multiply.rows[word], half);
        columns[group][depth] = widen(thread.multiply.columns[word / 2], half);
      }
  for (Thread &thread : warp)
    for (uint32_t number = 0; number < 4; ++number) {
      const auto &row = rows[thread.lane / 4 + number / 2 * 8],
                 &column = columns[thread.lane % 4 * 2 + number % 2];
      thread.multiply.sums[number] +=
          std::inner_product(row.begin(), row.end(), column.begin(), 0.0F);
    }
}

/// PTX's `ldmatrix.x4`, for a whole warp. Each eight threads hold the rows of one matrix.
void loadMatrices(std::span<Thread> warp) {
  for (Thread &thread : warp)
    for (uint32_t matrix = 0; matrix < 4; ++matrix) {
      auto get = [&](uint32_t half) -> uint32_t {
        uint32_t row = thread.lane / 4, column = thread.lane % 4 * 2 + half;
        if (thread.loadMatrices.isTransposed)
          std::swap(row, column);
        return warp[matrix * 8 + row].loadMatrices.row[column];
      };
      thread.loadMatrices.words[matrix] = get(0) | get(1) << 16;
    }
}

/// One block, or several that share their barriers.
class Cluster {
public:
  Cluster(const Image &image, plan::Extent grid, plan::Extent size, void *const *arguments)
      : image(image), grid(grid), blockThreads(getVolume(size)), arguments(arguments),
        threads(blockThreads * image.clusterBlocks),
        sharedWords(image.sharedBytes / sizeof(__int128)),
        shared(sharedWords * image.clusterBlocks, poison) {
    for (uint32_t number = 0; number < threads.size(); ++number)
      threads[number] = {{.threadIndex = toCoordinates(number % blockThreads, size),
                          .blockSize = toArray(size),
                          .gridSize = toArray(grid),
                          .lane = number % warpSize,
                          .faultArgument = host::noFault,
                          .shared = &shared[number / blockThreads * sharedWords],
                          .allocateFrame = allocateFrame,
                          .sharedBytes = image.sharedBytes,
                          .clusterRank = static_cast<uint32_t>(number / blockThreads)},
                         nullptr,
                         &frames};
  }

  void run(uint64_t firstBlock) {
    for (uint64_t block = 0; block < image.clusterBlocks; ++block) {
      std::array index = toCoordinates(firstBlock + block, grid);
      for (Thread &thread : std::span(threads).subspan(block * blockThreads, blockThreads))
        thread.blockIndex = index;
    }
    for (Thread &thread : threads) {
      thread.state = ThreadState::Ready;
      thread.handle = nullptr;
    }
    do {
      for (size_t first = 0; first < threads.size(); first += warpSize)
        runWarp(
            std::span(threads).subspan(first, std::min<size_t>(warpSize, threads.size() - first)));
    } while (wakePolling() || wake(threads, ThreadState::AtBarrier));
    // Only kernels that suspend can use shared memory between threads.
    if (threads.front().handle) {
      frames.release();
      std::ranges::fill(shared, poison);
    }
  }

private:
  static constexpr __int128 poison = -1;

  static bool wake(std::span<Thread> group, ThreadState state) {
    bool any = false;
    for (Thread &thread : group)
      if (thread.state == state) {
        thread.state = ThreadState::Ready;
        any = true;
      }
    return any;
  }

  bool wakePolling() {
    if (!wake(threads, ThreadState::Polling))
      return false;
    uint32_t hasProgressed = 0;
    for (Thread &thread : threads)
      hasProgressed |= std::exchange(thread.hasProgressed, 0);
    if (!hasProgressed)
      throw Error(CG_DEVICE_ERROR, "the threads of block ", threads.front().blockIndex[0],
                  " wait for each other for ever");
    return true;
  }

  void runWarp(std::span<Thread> warp) {
    do {
      for (Thread &thread : warp)
        if (thread.state == ThreadState::Ready)
          advance(thread);
      for (Thread &thread : warp)
        if (thread.state == ThreadState::AtShuffle)
          shuffle(warp, static_cast<int>(thread.lane));
      if (warp.front().state == ThreadState::AtMultiply)
        multiply(warp);
      if (warp.front().state == ThreadState::AtLoadMatrices)
        loadMatrices(warp);
    } while (wake(warp, ThreadState::AtMultiply) || wake(warp, ThreadState::AtLoadMatrices) ||
             wake(warp, ThreadState::AtShuffle));
  }

  void advance(Thread &thread) {
    if (thread.handle)
      image.resume(thread.handle);
    else
      thread.handle = image.start(arguments, &thread);
    if (thread.faultArgument == host::noFault)
      return;
    std::string buffer = thread.faultArgument == host::sharedMemoryArgument
                             ? "shared memory"
                             : "argument " + std::to_string(thread.faultArgument);
    throw Error(CG_DEVICE_ERROR, "thread ", thread.threadIndex[0], " of block ",
                thread.blockIndex[0], " makes an out-of-bounds or misaligned access to ", buffer);
  }

  const Image &image;
  plan::Extent grid;
  uint64_t blockThreads;
  void *const *arguments;
  std::vector<Thread> threads;
  size_t sharedWords;
  std::vector<__int128> shared;
  std::pmr::monotonic_buffer_resource frames;
};

} // namespace

void runGrid(const Image &image, plan::Extent grid, plan::Extent block, void *const *arguments) {
  if (image.clusterBlocks > 1 &&
      (grid.x() % image.clusterBlocks != 0 || getVolume(block) % warpSize != 0))
    throw Error(CG_DEVICE_ERROR, "the grid does not consist of whole clusters and warps");
  Cluster simulation(image, grid, block, arguments);
  for (uint64_t number = 0; number < getVolume(grid); number += image.clusterBlocks)
    simulation.run(number);
}

} // namespace cg::runtime
