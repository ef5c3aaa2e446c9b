// Turns a failed check into a device-side assertion, after which CUDA copies nothing to the host.
// It is a node of its own, so that one plan serves callers that recover and callers that do not.

#include "CudaDevice.h"

namespace cg::runtime {

void CudaModule::enableAssertions() {
  if (asserts || !hasChecks())
    return;
  ContextScope scope(device.context);
  // The GPU reads a table of addresses, and after it the messages that those point to.
  std::string texts;
  std::vector<size_t> offsets;
  for (const auto &kernel : table.kernels)
    for (const std::string &message : kernel->checks) {
      offsets.push_back(texts.size());
      texts += message + '\0';
    }
  void *memory = nullptr;
  CG_CUDA(cuMemHostAlloc, &memory, wordCount * sizeof(char *) + texts.size(),
          CU_MEMHOSTALLOC_DEVICEMAP);
  messageMemory = {memory, {device.context}};
  auto **addresses = static_cast<char **>(memory);
  char *first = reinterpret_cast<char *>(addresses + wordCount);
  std::ranges::copy(texts, first);
  std::ranges::transform(offsets, addresses, [&](size_t offset) { return first + offset; });
  asserts = true;
}

Command CudaModule::bindAssertion() {
  return Command::launch(device, device.getAssertionKernel(), {}, {32},
                         {toDevicePointer(words), wordCount, toDevicePointer(messageMemory.get())});
}

} // namespace cg::runtime
