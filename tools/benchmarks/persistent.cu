// Times a model of a decoding step, as a graph of kernels and as one persistent kernel.
//
//   nvcc -O3 -std=c++20 -arch=sm_90 tools/benchmarks/persistent.cu -o persistent && ./persistent

#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

constexpr int threads = 256, loads = 8, tileVectors = threads * loads, tileBytes = 16 * tileVectors;

struct Stage {
  const uint4 *weights;
  int tiles;
  const uint4 *input;
  float *output;
  const char *ahead;
  int aheadTiles, aheadStep;
};

__device__ inline void load(uint4 (&held)[loads], const uint4 *weights, int tile, bool evicts) {
  for (int i = 0; i < loads; ++i) {
    const uint4 *p = weights + size_t(tile) * tileVectors + i * threads + threadIdx.x;
    if (evicts)
      asm volatile("ld.global.cs.v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(held[i].x), "=r"(held[i].y), "=r"(held[i].z), "=r"(held[i].w) : "l"(p));
    else
      asm volatile("ld.global.v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(held[i].x), "=r"(held[i].y), "=r"(held[i].z), "=r"(held[i].w) : "l"(p));
  }
}

__device__ inline float dot(unsigned a, unsigned b, float sum) {
  sum = fmaf(__uint_as_float(a << 16), __uint_as_float(b << 16), sum);
  return fmaf(__uint_as_float(a & 0xffff0000), __uint_as_float(b & 0xffff0000), sum);
}

__device__ inline void multiply(const uint4 (&held)[loads], uint4 x, float *output, int tile, int parity) {
  __shared__ float parts[2][loads][threads / 32];
  float sums[loads];
  for (int i = 0; i < loads; ++i)
    sums[i] = dot(held[i].x, x.x, dot(held[i].y, x.y, dot(held[i].z, x.z, dot(held[i].w, x.w, 0))));
#pragma unroll
  for (int count = loads / 2, mask = 16; mask > 0; count /= 2, mask /= 2) {
    bool isHigh = threadIdx.x & mask;
#pragma unroll
    for (int i = 0; i < count; ++i)
      sums[i] = (isHigh ? sums[i + count] : sums[i]) + __shfl_xor_sync(~0u, isHigh ? sums[i] : sums[i + count], mask);
    if (count == 0)
      sums[0] += __shfl_xor_sync(~0u, sums[0], mask);
  }
  if (threadIdx.x % 4 == 0)
    parts[parity][threadIdx.x % 32 / 4][threadIdx.x / 32] = sums[0];
  __syncthreads();
  if (threadIdx.x < loads) {
    float sum = 0;
    for (float part : parts[parity][threadIdx.x])
      sum += part;
    output[tile * loads + threadIdx.x] = sum;
  }
}

__device__ inline void prefetch(const Stage &s) {
  for (int tile = blockIdx.x; tile < s.aheadTiles; tile += gridDim.x)
    if (threadIdx.x < 8)
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], 4096;" ::"l"(s.ahead + size_t(tile) * s.aheadStep * tileBytes + threadIdx.x * 4096));
}

template <bool evicts, bool loops>
__global__ __launch_bounds__(threads, loops ? 2 : 4) void gemv(Stage s, int when) {
  asm volatile("griddepcontrol.launch_dependents;");
  uint4 held[loads];
  load(held, s.weights, blockIdx.x, evicts);
  if (when == 0) prefetch(s);
  asm volatile("griddepcontrol.wait;" ::: "memory");
  uint4 x = __ldcg(s.input + threadIdx.x);
  if (when == 1) prefetch(s);
  int tile = blockIdx.x, parity = 0;
  if (loops)
    for (; tile + gridDim.x < s.tiles; tile += gridDim.x, parity ^= 1) {
      uint4 next[loads];
      load(next, s.weights, tile + gridDim.x, evicts);
      multiply(held, x, s.output, tile, parity);
      for (int i = 0; i < loads; ++i) held[i] = next[i];
    }
  multiply(held, x, s.output, tile, parity);
}

__global__ __launch_bounds__(threads, 2) void persistent(const Stage *stages, int count, unsigned *arrivals) {
  unsigned expected = 0;
  int parity = 0;
  for (int number = 0; number < count; ++number) {
    Stage s = stages[number];
    uint4 held[loads];
    int tile = blockIdx.x;
    if (tile < s.tiles) load(held, s.weights, tile, true);
    prefetch(s);
    if (threadIdx.x == 0)
      for (unsigned seen = 0; seen < expected;)
        asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(arrivals) : "memory");
    __syncthreads();
    expected += min(s.tiles, int(gridDim.x));
    if (tile >= s.tiles) continue;
    uint4 x = __ldcg(s.input + threadIdx.x);
    for (; tile + gridDim.x < s.tiles; tile += gridDim.x, parity ^= 1) {
      uint4 next[loads];
      load(next, s.weights, tile + gridDim.x, true);
      multiply(held, x, s.output, tile, parity);
      for (int i = 0; i < loads; ++i) held[i] = next[i];
    }
    multiply(held, x, s.output, tile, parity);
    parity ^= 1;
    __syncwarp();
    if (threadIdx.x == 0)
      asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(arrivals) : "memory");
  }
}

int main() {
  const int layer[] = {384, 1, 32, 4, 256, 2048, 1024};
  uint4 *weights; float *activations; unsigned *arrivals; Stage *onDevice;
  cudaMalloc(&weights, size_t(2200) << 20); cudaMemset(weights, 0x2c, size_t(2200) << 20);
  cudaMalloc(&activations, 1 << 20); cudaMemset(activations, 0, 1 << 20); cudaMalloc(&arrivals, 4); cudaMalloc(&onDevice, 1 << 16);
  cudaStream_t stream; cudaStreamCreate(&stream);
  cudaEvent_t start, end; cudaEventCreate(&start); cudaEventCreate(&end);
  // who: the stage that prefetches; mb of gate/up, every step-th tile from tile `skip`; own: MB of itself for others
  auto run = [&](int mode, int who, int when, int mb, int step, int own, bool pdl = true) {
    std::vector<Stage> stages; size_t offset = 0;
    for (int i = 0; i < 16 * 7; ++i) {
      stages.push_back({weights + offset, layer[i % 7], (uint4 *)(activations + i % 2 * 65536), activations + (i + 1) % 2 * 65536});
      offset += size_t(layer[i % 7]) * tileVectors;
    }
    for (int i = 0; i < 16 * 7; i += 7) {
      auto set = [&](int by, int of, int skip, int tiles, int step) { Stage &s = stages[i + by]; s.ahead = (const char *)stages[i + of].weights + size_t(skip) * tileBytes; s.aheadTiles = tiles; s.aheadStep = step; };
      if (own) { set(6, 6, 264, own * 32, 1); set(0, 2, 0, 36, 1); }
      if (mb) set(who, 5, 264, mb * 32, step);
    }
    cudaMemcpy(onDevice, stages.data(), stages.size() * sizeof(Stage), cudaMemcpyHostToDevice);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    if (mode == 4) { cudaMemsetAsync(arrivals, 0, 4, stream); persistent<<<264, threads, 0, stream>>>(onDevice, stages.size(), arrivals); }
    else for (Stage s : stages) {
      cudaLaunchAttribute attribute{cudaLaunchAttributeProgrammaticStreamSerialization}; attribute.val.programmaticStreamSerializationAllowed = pdl;
      cudaLaunchConfig_t config{dim3(mode == 2 ? std::min(s.tiles, 128) : mode == 3 ? std::min(s.tiles, 256) : s.tiles), dim3(threads), 0, stream, &attribute, 1};
      cudaLaunchKernelEx(&config, mode == 0 ? gemv<false, false> : mode == 1 ? gemv<true, false> : gemv<true, true>, s, s.tiles == 1024 ? 0 : when);
    }
    cudaGraph_t graph; cudaGraphExec_t executable; cudaStreamEndCapture(stream, &graph); cudaGraphInstantiate(&executable, graph);
    float best = 1e9; double host = 1e9, wall = 1e9;
    for (int i = 0; i < 12; ++i) {
      cudaEventRecord(start, stream); auto t0 = std::chrono::steady_clock::now();
      cudaGraphLaunch(executable, stream); auto t1 = std::chrono::steady_clock::now();
      cudaEventRecord(end, stream); cudaEventSynchronize(end); float ms; cudaEventElapsedTime(&ms, start, end);
      best = std::min(best, ms); host = std::min(host, (t1 - t0).count() / 1e3);
    }
    printf("mode %d who %d when %d mb %2d step %d own %d: %.1f host %.0f %s\n", mode, who, when, mb, step, own, best * 1e3 / 16, host, cudaGetLastError() ? "ERR" : "");
  };
  run(0, 0, 0, 0, 1, 0, false);
  for (int mode : {0, 1, 2, 3, 4}) {
    run(mode, 0, 0, 0, 1, 0); run(mode, 0, 0, 0, 1, 4);
    for (int mb : {8, 16, 24}) for (int step : {1, 2}) { run(mode, 4, 0, mb, step, 4); if (mb == 16) { run(mode, 5, 0, mb, step, 4); run(mode, 2, 1, mb, step, 4); } }
  }
}
