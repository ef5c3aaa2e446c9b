// The part of a program that is the same for all plans: it checks a call, and follows its sizes.

#include "Program.h"

#include <algorithm>

namespace cg::emitted {

std::vector<std::vector<int64_t>> Program::listShapes() {
  std::vector<std::vector<int64_t>> shapes;
  shapes.reserve(bindings.size());
  for (const Binding &binding : bindings)
    shapes.push_back(binding.shape);
  return shapes;
}

std::vector<int64_t> Program::inferSizes(const std::vector<std::vector<int64_t>> &inputShapes) {
  auto isInput = [](const Binding &binding) { return binding.role != Role::Output; };
  if (size_t count = std::ranges::count_if(bindings, isInput); count != inputShapes.size())
    throw std::runtime_error("the program takes " + std::to_string(count) + " inputs");
  std::vector<std::optional<runtime::Shape>> given(bindings.size());
  auto shape = inputShapes.begin();
  for (size_t i = 0; i < bindings.size(); ++i)
    if (isInput(bindings[i]))
      given[i] = *shape++;
  return symbols.infer(given);
}

std::vector<Binding> Program::getBindings(const std::vector<int64_t> &sizes) {
  Values values = symbols.evaluate(sizes);
  std::vector<Binding> sized = bindings;
  for (Binding &binding : sized) {
    for (std::vector<int64_t> *numbers : {&binding.shape, &binding.strides})
      for (int64_t &number : *numbers)
        number = runtime::substitute(number, values);
    if (!runtime::getSpan(binding.shape, binding.strides))
      throw symbols.rejectAsTooLarge(sizes);
  }
  return sized;
}

void Program::resize(const std::vector<int64_t> &sizes, cudaStream_t stream) {
  lastSizes.reset();
  getBindings(sizes);
  values = symbols.evaluate(sizes);
  for (size_t expression : gridExpressions)
    runtime::toGridSize(values[expression], symbols, sizes);
  auto getCapacity = [&](int64_t number) {
    int64_t bytes = runtime::substitute(number, values);
    if (bytes > runtime::maxSpan)
      throw symbols.rejectAsTooLarge(sizes);
    return number < 0 ? runtime::roundUpCapacity(bytes) : bytes;
  };
  use.reservePools(getCapacity(poolSize), getCapacity(hostPoolSize));
  planCalls(stream);
  lastSizes = sizes;
}

void Program::launch(const std::vector<int64_t> &sizes, const std::vector<void *> &tensors,
                     cudaStream_t stream) {
  if (tensors.size() != bindings.size())
    throw std::runtime_error("the program takes " + std::to_string(bindings.size()) + " tensors");
  for (size_t i = 0; i < tensors.size(); ++i)
    if (reinterpret_cast<uintptr_t>(tensors[i]) % bindings[i].alignment != 0)
      throw std::runtime_error("tensor " + std::to_string(i) + " is misaligned");
  if (lastSizes != sizes)
    resize(sizes, stream);
  runSteps(use.locate(tensors), stream);
}

void Program::wait(cudaStream_t stream) {
  check(cudaStreamSynchronize(stream));
  use.reportFailedCheck();
}

} // namespace cg::emitted
