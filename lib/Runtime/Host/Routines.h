// Plain versions of the library routines.

#ifndef CG_LIB_RUNTIME_HOST_ROUTINES_H
#define CG_LIB_RUNTIME_HOST_ROUTINES_H

#include "../Core/Plan.h"

namespace cg::runtime {

void runRoutine(const plan::LibraryT &library, Bases bases);

} // namespace cg::runtime

#endif
