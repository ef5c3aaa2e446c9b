// What the passes that split reductions and scans share.

#ifndef CG_LIB_TRANSFORMS_PLACEMENT_SPLITTING_H
#define CG_LIB_TRANSFORMS_PLACEMENT_SPLITTING_H

#include "cg/Support/Size.h"

namespace cg {

/// A needless split costs one small kernel, and a missing one leaves most of the GPU idle. So a
/// symbolic row is taken to be much longer than its hint.
inline int64_t getLengthToSplit(Size length) {
  return std::min((Size(length.hint()) * 64).hint(), length.max());
}

} // namespace cg

#endif
