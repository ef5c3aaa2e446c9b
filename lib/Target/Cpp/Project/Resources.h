// What a program's graphs use: memory, kernels and library calls.

#ifndef CG_EMITTED_RESOURCES_H
#define CG_EMITTED_RESOURCES_H

#include "CUDA/Graph/Gpu.h"

#include <cuda_runtime_api.h>

#include <map>
#include <memory>
#include <string>

namespace cg::emitted {

/// Throws unless `status` is success.
void check(cudaError_t status);

template <typename Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>,
                              std::integral_constant<decltype(destroy), destroy>>;

using DeviceMemory = Owned<void *, &cudaFree>;
DeviceMemory allocate(size_t size);

struct Kernel {
  runtime::OwnedModule image;
  CUfunction function = nullptr;
  /// A message and a status word for each check.
  std::vector<std::string> checks;
  uint32_t *status = nullptr;
};

/// Where everything is during one call.
struct Addresses {
  char *pool, *hostPool, *constants, *hostConstants;
  std::vector<char *> tensors;
};

/// A library call, and what it shares with the others.
struct LibraryCall {
  library::Call &call;
  /// The workspace, if the call needs more than its reservation.
  void *spillArea;
  /// Whether it must not run beside another such call.
  bool takesTurns;
};

class Resources {
public:
  struct Sizes {
    size_t pool, hostPool, constants, hostConstants, statusWords;
  };

  Resources(const std::string &constantsPath, Sizes sizes);

  void addKernel(const std::string &name, const char *ptx, std::vector<std::string> checks);
  void addCall(const std::string &name, library::Call *call);
  const Kernel &kernel(const std::string &name) const { return kernels[kernelNumbers.at(name)]; }
  LibraryCall call(const std::string &name) const;

  /// The status words of all kernels, in the order in which those were added.
  uint32_t *getStatusWords() const { return static_cast<uint32_t *>(status.get()); }

  Addresses locate(const std::vector<void *> &tensors);
  /// Throws for the first check that has failed, and clears them all.
  void reportFailedCheck();

  std::unique_ptr<runtime::Gpu> gpu;

private:
  DeviceMemory pool, constants, spillArea;
  size_t spillBytes = 0;
  bool runsCallsAlone = false;
  std::vector<char> hostPool, hostConstants;
  Owned<void *, &cudaFreeHost> status;
  size_t takenWords = 0;
  std::vector<Kernel> kernels;
  std::map<std::string, size_t> kernelNumbers;
  std::map<std::string, std::unique_ptr<library::Call>> calls;
};

} // namespace cg::emitted

#endif
