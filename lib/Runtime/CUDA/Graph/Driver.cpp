#include "Driver.h"
#include "Core/Error.h"

#include <cstdio>
#include <dlfcn.h>

namespace cg::runtime {

static constexpr int oldestDriver = 13000;

static std::string describe(const Driver &driver, CUresult result) {
  const char *text = nullptr;
  return driver.cuGetErrorString(result, &text) == CUDA_SUCCESS ? text
                                                                : "error " + std::to_string(result);
}

static Driver loadDriver() {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    throw Error(CG_UNAVAILABLE, "no NVIDIA driver was found (", dlerror(),
                "), and cg needs 580 or newer");
  auto find = [&](const char *name) {
    void *symbol = dlsym(library, name);
    if (!symbol)
      throw Error(CG_UNAVAILABLE, "the NVIDIA driver lacks ", name);
    return symbol;
  };
  int version = 0;
  CUresult status =
      reinterpret_cast<decltype(&cuDriverGetVersion)>(find("cuDriverGetVersion"))(&version);
  Driver driver{};
  driver.version = std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
  if (status != CUDA_SUCCESS || version < oldestDriver)
    throw Error(CG_UNAVAILABLE, "the NVIDIA driver supports CUDA ", driver.version,
                ", and cg needs 13.0 (driver 580) or newer");
#define CG_STRING(name) #name
#define CG_LOAD(name) driver.name = reinterpret_cast<decltype(driver.name)>(find(CG_STRING(name)));
  CG_DRIVER_FUNCTIONS(CG_LOAD)
  if (CUresult result = driver.cuInit(0); result != CUDA_SUCCESS)
    throw Error(CG_UNAVAILABLE, "CUDA cannot start: ", describe(driver, result));
  return driver;
}

const Driver &getDriver() {
  static const Driver driver = loadDriver();
  return driver;
}

std::string describe(CUresult result) { return describe(getDriver(), result); }

bool isFault(CUresult result) {
  return result == CUDA_ERROR_ILLEGAL_ADDRESS || result == CUDA_ERROR_LAUNCH_TIMEOUT ||
         result == CUDA_ERROR_ASSERT ||
         (result >= CUDA_ERROR_HARDWARE_STACK_ERROR && result <= CUDA_ERROR_LAUNCH_FAILED);
}

void check(CUresult result, const char *call) {
  if (result != CUDA_SUCCESS)
    throw Error(result == CUDA_ERROR_OUT_OF_MEMORY ? CG_OUT_OF_MEMORY : CG_DEVICE_ERROR, call,
                " failed: ", describe(result));
}

void warn(const Driver &driver, CUresult result, const char *call) {
  // At exit, the driver may have gone first and taken everything with it. A fault has been
  // reported by the call that met it.
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_DEINITIALIZED && !isFault(result))
    std::fprintf(stderr, "cg: %s failed: %s\n", call, describe(driver, result).c_str());
}

} // namespace cg::runtime
