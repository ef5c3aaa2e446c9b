// The runtime throws inside, and turns exceptions into statuses at its C API.

#ifndef CG_LIB_RUNTIME_CORE_ERROR_H
#define CG_LIB_RUNTIME_CORE_ERROR_H

#include "cg/Runtime/cg_runtime.h"

#include <cstdio>
#include <sstream>
#include <stdexcept>

namespace cg::runtime {

class CG_API Error : public std::runtime_error {
public:
  template <typename... Parts>
  explicit Error(cg_status status, const Parts &...parts)
      : std::runtime_error((std::ostringstream() << ... << parts).str()), status(status) {}

  cg_status status;
};

/// Destructors cannot throw, and their failures must not vanish.
template <typename Action>
void runOrWarn(Action action) {
  try {
    action();
  } catch (const std::exception &error) {
    std::fprintf(stderr, "cg: while releasing resources: %s\n", error.what());
  }
}

} // namespace cg::runtime

#endif
