// LLVM's archives call this function, which glibc has only from 2.36. With a copy of its own, the
// compiler loads on glibc 2.34.

#include <cerrno>
#include <cstdint>
#include <sys/random.h>

extern "C" uint32_t arc4random() {
  uint32_t value = 0;
  // Only a signal can interrupt so small a request.
  while (getrandom(&value, sizeof(value), 0) != sizeof(value) && errno == EINTR) {
  }
  return value;
}
