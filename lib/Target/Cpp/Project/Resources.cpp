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

static int getDevice() {
  int device = 0;
  check(cudaGetDevice(&device));
  return device;
}

/// Freeing waits for the launches that use the old memory.
static void grow(DeviceMemory &memory, size_t &capacity, size_t bytes) {
  if (bytes <= capacity)
    return;
  capacity = 0;
  memory.reset();
  memory = allocate(bytes);
  capacity = bytes;
}

Resources::Resources(const std::string &constantsPath, Sizes sizes)
    : gpu(std::make_unique<runtime::Gpu>(getDevice())), hostConstants(sizes.hostConstants) {
  std::ifstream file(constantsPath, std::ios::binary);
  std::vector<char> staged(sizes.constants);
  for (std::vector<char> *part : {&staged, &hostConstants})
    file.read(part->data(), static_cast<std::streamsize>(part->size()));
  if (!file || file.peek() != EOF)
    throw std::runtime_error(constantsPath + " is missing, or is not this program's");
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

void Resources::reservePools(size_t deviceBytes, size_t hostBytes) {
  grow(pool, poolBytes, deviceBytes);
  hostPool.resize(std::max(hostPool.size(), hostBytes));
}

bool Resources::isPlanned(const std::string &name, const library::Problem &problem) const {
  auto found = calls.find(name);
  return found != calls.end() && found->second.operands == problem.operands &&
         found->second.call->reservedBytes == problem.reservedBytes;
}

void Resources::setCall(const std::string &name, const library::Problem &problem,
                        std::unique_ptr<library::Call> call, cudaStream_t stream) {
  runsCallsAlone |= call->mustRunAlone();
  grow(spillArea, spillBytes, call->spills() ? call->getWorkspaceBytes() : 0);
  PlannedCall &planned = calls[name];
  if (planned.call)
    replacedCalls.keep(planned.call, stream);
  planned = {problem.operands, std::move(call), planned.version + 1};
}

LibraryCall Resources::call(const std::string &name) const {
  const PlannedCall &planned = calls.at(name);
  bool spills = planned.call->spills();
  return {*planned.call, planned.version, spills ? spillArea.get() : nullptr,
          runsCallsAlone || spills};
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
