#include "Plugins.h"
#include "Error.h"

#include <dlfcn.h>
#include <filesystem>

namespace cg::runtime {

void *findInPlugin(const char *library, const char *symbol, const char *need) {
  Dl_info self{};
  dladdr(reinterpret_cast<void *>(&findInPlugin), &self);
  std::filesystem::path path = std::filesystem::path(self.dli_fname).replace_filename(library);
  // The loader resolves the plugin's own dependencies to copies already in the process, if any.
  void *handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void *function = handle ? dlsym(handle, symbol) : nullptr;
  if (!function)
    throw Error(CG_UNAVAILABLE, need, " (", dlerror(), ")");
  return function;
}

} // namespace cg::runtime
