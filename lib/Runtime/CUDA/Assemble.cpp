// From PTX to machine code, through the disk cache.

#include "Core/Cache.h"
#include "CudaDevice.h"

namespace cg::runtime {

std::string CudaDevice::assemble(const std::string &ptx, const std::string &name) const {
  std::string key = "cubin " + chip + " " + getDriver().version + "\n" + ptx;
  if (std::optional<std::string> cubin = cache::load(key))
    return *cubin;

  std::array<char, 4096> log{};
  std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
                     CU_JIT_GENERATE_LINE_INFO};
  // The driver takes numbers in pointers.
  std::array<void *, 3> values{log.data(), std::bit_cast<void *>(log.size()),
                               std::bit_cast<void *>(size_t(1))};
  auto checkLink = [&](CUresult result) {
    check(result, ("assembling kernel " + name + " " + log.data()).c_str());
  };
  CUlinkState state = nullptr;
  CG_CUDA(cuLinkCreate, options.size(), options.data(), values.data(), &state);
  Owned<CUlinkState, &Driver::cuLinkDestroy> linker(state, {context});
  checkLink(getDriver().cuLinkAddData(state, CU_JIT_INPUT_PTX, std::string(ptx).data(),
                                      ptx.size() + 1, name.c_str(), 0, nullptr, nullptr));
  void *image = nullptr;
  size_t size = 0;
  checkLink(getDriver().cuLinkComplete(state, &image, &size));
  std::string cubin(static_cast<const char *>(image), size);
  cache::store(key, cubin);
  return cubin;
}

} // namespace cg::runtime
