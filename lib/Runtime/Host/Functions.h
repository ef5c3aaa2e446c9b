// The functions that host images call.

#ifndef CG_LIB_RUNTIME_HOST_FUNCTIONS_H
#define CG_LIB_RUNTIME_HOST_FUNCTIONS_H

#include <string>

namespace cg::runtime {

/// By its name in libdevice, less the prefix. Null if there is none.
void *findHostFunction(const std::string &name);

/// CUDA's `vprintf`. The C library's takes a `va_list`.
int printPacked(const char *format, const char *packed);

} // namespace cg::runtime

#endif
