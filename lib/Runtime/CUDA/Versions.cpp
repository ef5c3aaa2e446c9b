// Finds NVIDIA's libraries, and says what is wrong with them.

#include "Core/Device.h"
#include "Graph/Driver.h"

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
  auto rejectWith = [&](const std::string &advice, const auto &...found) {
    return Error(CG_UNAVAILABLE, found..., ", and cg needs ", need.name, " ", describe(need.oldest),
                 " or newer for CUDA 13", advice);
  };
  // cuDNN's packages for CUDA 12 and 13 install the same files, so one would overwrite the other.
  const std::string forCuda12 =
      ". Install a PyTorch that is built for CUDA 13, or use a new environment: installing "
      "NVIDIA's packages for CUDA 13 here would overwrite those for CUDA 12";
  bool usesCuda12 = dlopen("libcudart.so.12", RTLD_NOW | RTLD_NOLOAD) != nullptr;
  auto reject = [&](const auto &...found) {
    return rejectWith(usesCuda12 ? forCuda12 : std::string(": pip install ") + need.package,
                      found...);
  };
  void *handle = dlopen(need.file, RTLD_NOW | RTLD_LOCAL);
  auto getVersion = reinterpret_cast<size_t (*)()>(handle ? dlsym(handle, need.function) : nullptr);
  if (!getVersion)
    throw reject("no ", need.name, " was found (", dlerror(), ")");
  Dl_info place{};
  dladdr(reinterpret_cast<void *>(getVersion), &place);
  std::string found = need.name + (" " + describe(getVersion())) + " at " + place.dli_fname;
  // The builds for all CUDA versions have one file name.
  auto getCuda = reinterpret_cast<size_t (*)()>(dlsym(handle, "cudnnGetCudartVersion"));
  if (library == CG_CUDNN && getCuda && getCuda() / 1000 != 13)
    throw rejectWith(forCuda12, "found ", found, ", built for CUDA ", getCuda() / 1000);
  if (getVersion() < need.oldest)
    throw reject("found ", found);
  return found;
}

} // namespace cg::runtime
