// Takes the place of an emitted project's Main.cpp, for a program on dense f32 tensors. A call on
// new addresses and sizes patches the graph, and must give what a new graph gives.

#include "Program.h"

#include <cstdio>

using namespace cg::emitted;

/// Gives all tensors after one call. `memory` keeps them, so that the next call gets other
/// addresses.
static std::vector<std::vector<float>> call(Program &program, int64_t size,
                                            std::vector<DeviceMemory> &memory) {
  std::vector<std::vector<float>> tensors;
  std::vector<void *> addresses;
  std::vector<int64_t> sizes(Program::symbols.list.size(), size);
  for (const Binding &binding : Program::getBindings(sizes)) {
    std::vector<float> &values = tensors.emplace_back();
    size_t count = 1;
    for (int64_t side : binding.shape)
      count *= side;
    for (size_t i = 0; i < count; ++i)
      values.push_back(static_cast<float>((size + i) % 7) / 64);
    addresses.push_back(binding.onHost
                            ? values.data()
                            : memory.emplace_back(allocate(count * sizeof(float))).get());
    check(cudaMemcpy(addresses.back(), values.data(), count * sizeof(float), cudaMemcpyDefault));
  }
  program.launch(sizes, addresses, nullptr);
  program.wait(nullptr);
  for (size_t i = 0; i < tensors.size(); ++i)
    if (!Program::bindings[i].onHost)
      check(cudaMemcpy(tensors[i].data(), addresses[i], tensors[i].size() * sizeof(float),
                       cudaMemcpyDefault));
  return tensors;
}

int main() try {
  std::vector<DeviceMemory> memory;
  Program patched("constants.bin");
  std::vector<std::vector<float>> last;
  bool isRight = true;
  for (int64_t size : {5, 6, 256, 255, 8, 128}) {
    Program fresh("constants.bin");
    auto result = call(patched, size, memory);
    isRight &= result != last && result == call(fresh, size, memory);
    last = std::move(result);
  }
  std::puts(isRight ? "patched rightly" : "wrong");
} catch (const std::exception &error) {
  std::puts(error.what());
  return 1;
}
