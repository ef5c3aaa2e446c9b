// Runs the program on NumPy files. With --repeat, each call gets new device memory, which shows
// that a graph is patched for new addresses.

#include "Npy.h"

#include <algorithm>
#include <filesystem>
#include <iostream>

using namespace cg::emitted;

using Tensors = std::vector<std::vector<char>>;

/// The device memory is kept in `memory`, so that a later call cannot get the same addresses.
static Tensors call(Program &program, const std::vector<int64_t> &sizes, Tensors tensors,
                    std::vector<DeviceMemory> &memory) {
  std::vector<void *> addresses;
  for (size_t i = 0; i < tensors.size(); ++i) {
    addresses.push_back(Program::bindings[i].onHost
                            ? tensors[i].data()
                            : memory.emplace_back(allocate(tensors[i].size())).get());
    if (!Program::bindings[i].onHost)
      check(cudaMemcpy(addresses[i], tensors[i].data(), tensors[i].size(), cudaMemcpyHostToDevice));
  }
  program.launch(sizes, addresses, nullptr);
  program.wait(nullptr);
  for (size_t i = 0; i < tensors.size(); ++i)
    if (!Program::bindings[i].onHost && Program::bindings[i].role != Role::Input)
      check(cudaMemcpy(tensors[i].data(), addresses[i], tensors[i].size(), cudaMemcpyDeviceToHost));
  return tensors;
}

static void run(const std::vector<std::string> &arguments) {
  std::map<std::string, std::vector<std::string>> options{
      {"--input", {}}, {"--output", {}}, {"--repeat", {"1"}}};
  for (size_t i = 0; i < arguments.size(); i += 2) {
    if (!options.contains(arguments[i]) || i + 1 == arguments.size())
      throw std::runtime_error("usage: run [--input x.npy]... [--output y.npy]... [--repeat N]");
    options[arguments[i]].push_back(arguments[i + 1]);
  }
  std::vector<size_t> inputs, outputs;
  for (size_t i = 0; i < Program::bindings.size(); ++i) {
    if (Program::bindings[i].role != Role::Output)
      inputs.push_back(i);
    if (Program::bindings[i].role != Role::Input)
      outputs.push_back(i);
  }
  if (options["--input"].size() != inputs.size() || options["--output"].size() != outputs.size())
    throw std::runtime_error("the program needs " + std::to_string(inputs.size()) +
                             " --input and " + std::to_string(outputs.size()) + " --output files");
  std::vector<std::vector<int64_t>> shapes(inputs.size());
  std::ranges::transform(options["--input"], shapes.begin(), readNpyShape);
  std::vector<int64_t> sizes = Program::inferSizes(shapes);
  std::vector<Binding> bindings = Program::getBindings(sizes);
  Tensors tensors(bindings.size());
  std::ranges::transform(bindings, tensors.begin(), makeStorage);
  for (size_t i = 0; i < inputs.size(); ++i)
    tensors[inputs[i]] = readNpy(options["--input"][i], bindings[inputs[i]]);

  Program program(
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("constants.bin"));
  std::vector<DeviceMemory> memory;
  Tensors results = call(program, sizes, tensors, memory);
  for (int repeat = std::stoi(options["--repeat"].back()); repeat > 1; --repeat)
    results = call(program, sizes, tensors, memory);
  for (size_t i = 0; i < outputs.size(); ++i)
    writeNpy(options["--output"][i], bindings[outputs[i]], results[outputs[i]]);
}

int main(int argc, char **argv) {
  try {
    run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception &error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
