// Finds NVIDIA's libraries, and says what is wrong with them.

#include "../Device.h"
#include "Driver.h"

#include <dlfcn.h>

namespace cg::runtime {

std::string checkLibrary(cg_library library) {
  if (library == CG_DRIVER)
    return "a driver for CUDA " + getDriver().version;
  struct Need {
    const char *name, *file, *function;
    size_t oldest;
    const char *package;
  };
  Need need = library == CG_CUBLAS ? Need{"cuBLASLt", "libcublasLt.so.13", "cublasLtGetVersion",
                                          130000, "'nvidia-cublas==13.*'"}
                                   : Need{"cuDNN", "libcudnn.so.9", "cudnnGetVersion", 91900,
                                          "-U nvidia-cudnn-cu13 'nvidia-cuda-runtime==13.*'"};
  auto describe = [](size_t version) {
    return std::to_string(version / 10000) + "." + std::to_string(version / 100 % 100);
  };
  auto reject = [&](const auto &...found) {
    return Error(CG_UNAVAILABLE, found..., ", and cg needs ", need.name, " ", describe(need.oldest),
                 " or newer for CUDA 13: pip install ", need.package);
  };
  void *handle = dlopen(need.file, RTLD_NOW | RTLD_LOCAL);
  auto getVersion = reinterpret_cast<size_t (*)()>(handle ? dlsym(handle, need.function) : nullptr);
  if (!getVersion)
    throw reject("no ", need.name, " was found (", dlerror(), ")");
  Dl_info place{};
  dladdr(reinterpret_cast<void *>(getVersion), &place);
  std::string found = need.name + (" " + describe(getVersion())) + " at " + place.dli_fname;
  if (getVersion() < need.oldest)
    throw reject("found ", found);
  // The builds for all CUDA versions have one file name.
  auto getCuda = reinterpret_cast<size_t (*)()>(dlsym(handle, "cudnnGetCudartVersion"));
  if (library == CG_CUDNN && getCuda && getCuda() / 1000 != 13)
    throw reject("found ", found, ", built for CUDA ", getCuda() / 1000);
  return found;
}

} // namespace cg::runtime
