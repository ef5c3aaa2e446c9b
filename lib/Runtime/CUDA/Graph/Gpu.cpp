#include "Gpu.h"
#include "Core/Error.h"

namespace cg::runtime {

Gpu::Gpu(int ordinal) : ordinal(ordinal) {
  if (getDriver().cuDeviceGet(&handle, ordinal) != CUDA_SUCCESS)
    throw Error(CG_UNAVAILABLE, "there is no CUDA device ", ordinal);
  architecture = getAttribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                 getAttribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  if (architecture < 80)
    throw Error(CG_UNAVAILABLE, "the GPU is sm_", architecture, ", and cg needs sm_80 or newer");
  // Never released, since the library handles made in it last for the whole process.
  CG_CUDA(cuDevicePrimaryCtxRetain, &context, handle);
}

int Gpu::getAttribute(CUdevice_attribute attribute) const {
  int value = 0;
  CG_CUDA(cuDeviceGetAttribute, &value, attribute, handle);
  return value;
}

unsigned Gpu::getMemoryType(CUdeviceptr address) const {
  ContextScope scope(context);
  unsigned type = 0;
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  void *slot = &type;
  CG_CUDA(cuPointerGetAttributes, 1, &attribute, &slot, address);
  return type;
}

OwnedGraph Gpu::createGraph() {
  CUgraph graph = nullptr;
  CG_CUDA(cuGraphCreate, &graph, 0);
  return {graph, {context}};
}

CUfunction Gpu::loadKernel(const std::string &code, const std::string &name,
                           OwnedModule &image) const {
  CUmodule loaded = nullptr;
  check(getDriver().cuModuleLoadData(&loaded, code.c_str()), ("loading kernel " + name).c_str());
  image = {loaded, {context}};
  CUfunction function = nullptr;
  CG_CUDA(cuModuleGetFunction, &function, loaded, name.c_str());
  return function;
}

} // namespace cg::runtime
