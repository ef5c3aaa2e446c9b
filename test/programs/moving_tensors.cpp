// Takes the place of an emitted project's Main.cpp, for a program on dense f32 tensors. A call on
// new addresses patches the graph, and must give what a new graph gives.

#include "Program.h"

#include <cstdio>

using namespace cg::emitted;

/// Gives all tensors after one call. `memory` keeps them, so that the next call gets other
/// addresses.
static std::vector<std::vector<float>> call(Program &program, float first,
                                            std::vector<DeviceMemory> &memory) {
  std::vector<std::vector<float>> tensors;
  std::vector<void *> addresses;
  for (const Binding &binding : Program::bindings) {
    std::vector<float> &values = tensors.emplace_back();
    size_t size = 1;
    for (int64_t side : binding.shape)
      size *= side;
    for (size_t i = 0; i < size; ++i)
      values.push_back(first + static_cast<float>(i % 7));
    addresses.push_back(memory.emplace_back(allocate(size * sizeof(float))).get());
    check(cudaMemcpy(addresses.back(), values.data(), size * sizeof(float), cudaMemcpyDefault));
  }
  program.launch(addresses, nullptr);
  program.wait(nullptr);
  for (size_t i = 0; i < tensors.size(); ++i)
    check(cudaMemcpy(tensors[i].data(), addresses[i], tensors[i].size() * sizeof(float),
                     cudaMemcpyDefault));
  return tensors;
}

int main() try {
  std::vector<DeviceMemory> memory;
  Program patched("constants.bin"), fresh("constants.bin");
  auto first = call(patched, 1, memory), second = call(patched, 2, memory);
  std::puts(second != first && second == call(fresh, 2, memory) ? "patched rightly" : "wrong");
} catch (const std::exception &error) {
  std::puts(error.what());
  return 1;
}
