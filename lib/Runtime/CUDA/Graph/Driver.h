// The CUDA driver, loaded at run time.

#ifndef CG_LIB_RUNTIME_CUDA_GRAPH_DRIVER_H
#define CG_LIB_RUNTIME_CUDA_GRAPH_DRIVER_H

#include <cuda.h>

#include <memory>
#include <string>
#include <type_traits>

namespace cg::runtime {

// clang-format off
#define CG_DRIVER_FUNCTIONS(X)                                                                     \
  X(cuCtxPopCurrent) X(cuCtxPushCurrent) X(cuCtxSynchronize) X(cuDeviceGet)                        \
  X(cuDeviceGetAttribute) X(cuDeviceGetName) X(cuDevicePrimaryCtxRetain) X(cuEventCreate)          \
  X(cuEventDestroy) X(cuEventElapsedTime) X(cuEventQuery) X(cuEventRecord) X(cuEventSynchronize)   \
  X(cuGetErrorString) X(cuGraphAddNode) X(cuGraphConditionalHandleCreate) X(cuGraphCreate)         \
  X(cuGraphDestroy) X(cuGraphDestroyNode) X(cuGraphExecDestroy) X(cuGraphExecNodeSetParams)        \
  X(cuGraphGetEdges) X(cuGraphGetNodes) X(cuGraphInstantiate) X(cuGraphKernelNodeCopyAttributes)   \
  X(cuGraphKernelNodeGetParams) X(cuGraphLaunch) X(cuGraphMemsetNodeGetParams)                     \
  X(cuGraphNodeGetType) X(cuGraphRetainUserObject) X(cuInit) X(cuLaunchKernel) X(cuLinkAddData)    \
  X(cuLinkComplete) X(cuLinkCreate) X(cuLinkDestroy) X(cuMemAlloc) X(cuMemAllocAsync) X(cuMemFree) \
  X(cuMemFreeAsync) X(cuMemFreeHost) X(cuMemHostAlloc) X(cuMemcpyDtoHAsync) X(cuMemcpyHtoDAsync)   \
  X(cuMemsetD16Async) X(cuModuleGetFunction) X(cuModuleLoadData) X(cuModuleUnload)                 \
  X(cuPointerGetAttributes) X(cuStreamBeginCapture) X(cuStreamCreate) X(cuStreamDestroy)           \
  X(cuStreamEndCapture) X(cuStreamGetCaptureInfo) X(cuStreamGetId) X(cuStreamIsCapturing)          \
  X(cuStreamQuery) X(cuStreamSynchronize) X(cuStreamUpdateCaptureDependencies)                     \
  X(cuThreadExchangeStreamCaptureMode) X(cuUserObjectCreate) X(cuDeviceGetDevResource)             \
  X(cuDevResourceGenerateDesc) X(cuCtxFromGreenCtx) X(cuCtxGetCurrent) X(cuGreenCtxCreate) X(cuGreenCtxStreamCreate)                       \
  X(cuGraphNodeSetParams) X(cuGraphMemcpyNodeGetParams) X(cuGraphKernelNodeGetAttribute)            \
  X(cuFuncGetAttribute) X(cuGraphAddDependencies) X(cuTensorMapEncodeTiled) X(cuFuncSetAttribute)
// clang-format on

/// cuda.h renames some of these to versioned symbols, in the members as in their uses.
struct Driver {
#define CG_DECLARE(name) decltype(&::name) name; // NOLINT(bugprone-macro-parentheses)
  CG_DRIVER_FUNCTIONS(CG_DECLARE)
#undef CG_DECLARE
  /// The newest CUDA that it supports, as in "13.0".
  std::string version;
};

/// Throws if there is no usable driver.
const Driver &getDriver();

std::string describe(CUresult result);
/// Whether a kernel caused `result`. Every later call in the process then gives it too.
bool isFault(CUresult result);
/// Throws unless `result` is success.
void check(CUresult result, const char *call);
/// For destructors: prints a failure.
void warn(const Driver &driver, CUresult result, const char *call);

#define CG_CUDA(name, ...) check(getDriver().name(__VA_ARGS__), #name)

/// Makes a context current for a scope, on any thread. Calls in it, such as loading a kernel, also
/// do not count as part of any thread's open capture.
class ContextScope {
public:
  explicit ContextScope(CUcontext context) {
    warn(driver, driver.cuCtxPushCurrent(context), "cuCtxPushCurrent");
    exchangeMode();
  }
  ~ContextScope() {
    exchangeMode();
    warn(driver, driver.cuCtxPopCurrent(nullptr), "cuCtxPopCurrent");
  }
  ContextScope(const ContextScope &) = delete;
  ContextScope &operator=(const ContextScope &) = delete;

private:
  void exchangeMode() {
    warn(driver, driver.cuThreadExchangeStreamCaptureMode(&mode),
         "cuThreadExchangeStreamCaptureMode");
  }

  const Driver &driver = getDriver();
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Owns a driver handle, and destroys it in its context.
template <typename Handle, auto destroy>
struct Destroy {
  CUcontext context;
  void operator()(Handle handle) const {
    ContextScope scope(context);
    warn(getDriver(), (getDriver().*destroy)(handle), "destroying a handle");
  }
};
template <typename Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<Handle, destroy>>;
using OwnedGraph = Owned<CUgraph, &Driver::cuGraphDestroy>;

inline CUdeviceptr toDevicePointer(const void *address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

} // namespace cg::runtime

#endif
