// Plain versions of the calls to cuBLASLt and cuDNN.

#ifndef CG_LIB_RUNTIME_HOST_LIBRARYCALLS_H
#define CG_LIB_RUNTIME_HOST_LIBRARYCALLS_H

#include "Core/Plan.h"

namespace cg::runtime {

void runLibraryCall(const plan::LibraryT &library, Bases bases);

} // namespace cg::runtime

#endif
