// What a program's graphs use: memory, kernels and library calls.

#ifndef CG_EMITTED_RESOURCES_H
#define CG_EMITTED_RESOURCES_H

#include "CUDA/Graph/EmptyCall.h"
#include "CUDA/Graph/KeptInFlight.h"

#include <cuda_runtime_api.h>

#include <map>
#include <memory>
#include <optional>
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
  /// Differs from that of every earlier call.
  size_t version;
  /// The workspace, if the call needs more than its reservation.
  void *spillArea;
  /// Whether it must not run beside another such call.
  bool takesTurns;
};

class Resources {
public:
  struct Sizes {
    size_t constants, hostConstants, statusWords;
  };

  Resources(const std::string &constantsPath, Sizes sizes);

  void addKernel(const std::string &name, const char *ptx, std::vector<std::string> checks);
  /// Plans a call, unless `name` has these operands already. One whose sizes vary is planned again
  /// between launches, and needs their `stream`.
  template <typename Settings>
  void planCall(const std::string &name,
                library::Call *(*create)(const library::Problem &, const Settings &),
                const Settings &settings, std::vector<library::Tensor> operands, size_t outputCount,
                size_t reservedBytes, std::optional<cudaStream_t> stream = std::nullopt) {
    library::Problem problem{gpu->ordinal, gpu->architecture, std::move(operands), reservedBytes,
                             stream.has_value()};
    if (!isPlanned(name, problem)) {
      runtime::ContextScope scope(gpu->context);
      setCall(name, problem,
              createCall(*gpu, problem, outputCount,
                         [&] { return create(problem, settings); }),
              stream.value_or(nullptr));
    }
  }
  /// The pools only grow.
  void reservePools(size_t deviceBytes, size_t hostBytes);
  const Kernel &kernel(const std::string &name) const { return kernels[kernelNumbers.at(name)]; }
  LibraryCall call(const std::string &name) const;

  /// The status words of all kernels, in the order in which those were added.
  uint32_t *getStatusWords() const { return static_cast<uint32_t *>(status.get()); }

  Addresses locate(const std::vector<void *> &tensors);
  /// Throws for the first check that has failed, and clears them all.
  void reportFailedCheck();

  std::unique_ptr<runtime::Gpu> gpu;

private:
  struct PlannedCall {
    std::vector<library::Tensor> operands;
    std::shared_ptr<library::Call> call;
    size_t version = 0;
  };

  bool isPlanned(const std::string &name, const library::Problem &problem) const;
  void setCall(const std::string &name, const library::Problem &problem,
               std::unique_ptr<library::Call> call, cudaStream_t stream);

  DeviceMemory pool, constants, spillArea;
  size_t poolBytes = 0, spillBytes = 0;
  bool runsCallsAlone = false;
  std::vector<char> hostPool, hostConstants;
  Owned<void *, &cudaFreeHost> status;
  size_t takenWords = 0;
  std::vector<Kernel> kernels;
  std::map<std::string, size_t> kernelNumbers;
  std::map<std::string, PlannedCall> calls;
  runtime::KeptInFlight replacedCalls{gpu->context};
};

} // namespace cg::emitted

#endif
