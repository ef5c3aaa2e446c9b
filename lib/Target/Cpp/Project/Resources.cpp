#include "Resources.h"

#include <algorithm>
#include <fstream>
#include <utility>

namespace cg::emitted {

void check(cudaError_t status) {
  if (status != cudaSuccess)
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

DeviceMemory allocate(size_t size) {
  void *memory = nullptr;
  check(cudaMalloc(&memory, size));
  return DeviceMemory(memory);
}

Resources::Resources(const std::string &constantsPath, Sizes sizes)
    : hostPool(sizes.hostPool), hostConstants(sizes.hostConstants) {
  std::ifstream file(constantsPath, std::ios::binary);
  std::vector<char> staged(sizes.constants);
  for (std::vector<char> *part : {&staged, &hostConstants})
    file.read(part->data(), static_cast<std::streamsize>(part->size()));
  if (!file || file.peek() != EOF)
    throw std::runtime_error(constantsPath + " is missing, or is not this program's");
  int device = 0;
  check(cudaGetDevice(&device));
  gpu = std::make_unique<runtime::Gpu>(device);
  pool = allocate(sizes.pool);
  constants = allocate(sizes.constants);
  check(cudaMemcpy(constants.get(), staged.data(), staged.size(), cudaMemcpyHostToDevice));
  check(cudaStreamSynchronize(nullptr));
  void *words = nullptr;
  if (sizes.statusWords > 0)
    check(cudaHostAlloc(&words, sizes.statusWords * sizeof(uint32_t), cudaHostAllocMapped));
  status.reset(words);
  std::fill_n(getStatusWords(), sizes.statusWords, 0);
}

void Resources::addKernel(const std::string &name, const char *ptx,
                          std::vector<std::string> checks) {
  kernelNumbers[name] = kernels.size();
  Kernel &kernel = kernels.emplace_back();
  runtime::ContextScope scope(gpu->context);
  kernel.function = gpu->loadKernel(ptx, name, kernel.image);
  kernel.checks = std::move(checks);
  if (!kernel.checks.empty())
    kernel.status = getStatusWords() + takenWords;
  takenWords += kernel.checks.size();
}

void Resources::addCall(const std::string &name, library::Call *call) {
  calls[name].reset(call);
  runsCallsAlone |= call->mustRunAlone();
  if (call->spills() && call->getWorkspaceBytes() > spillBytes) {
    spillBytes = call->getWorkspaceBytes();
    spillArea.reset();
    spillArea = allocate(spillBytes);
  }
}

LibraryCall Resources::call(const std::string &name) const {
  library::Call &found = *calls.at(name);
  return {found, found.spills() ? spillArea.get() : nullptr, runsCallsAlone || found.spills()};
}

Addresses Resources::locate(const std::vector<void *> &tensors) {
  Addresses at{static_cast<char *>(pool.get()),
               hostPool.data(),
               static_cast<char *>(constants.get()),
               hostConstants.data(),
               {}};
  for (void *tensor : tensors)
    at.tensors.push_back(static_cast<char *>(tensor));
  return at;
}

void Resources::reportFailedCheck() {
  const std::string *first = nullptr;
  for (const Kernel &kernel : kernels)
    for (size_t i = 0; i < kernel.checks.size(); ++i)
      if (std::exchange(kernel.status[i], 0) != 0 && !first)
        first = &kernel.checks[i];
  if (first)
    throw std::runtime_error(*first);
}

} // namespace cg::emitted
