// What cuDNN takes. The limits are conservative, since a plan has no second choice.

#ifndef CG_ANALYSIS_LIBRARIES_H
#define CG_ANALYSIS_LIBRARIES_H

#include "cg/Dialect/CG/CGOps.h"

namespace cg {

inline bool isCudnnAttention(mlir::Value query, mlir::Value value, double scale) {
  constexpr int64_t maxGridSide = 65535;
  llvm::ArrayRef<int64_t> q = getShape(query), v = getShape(value);
  auto isHeadSize = [](int64_t size) { return size % 8 == 0 && size <= 128; };
  return isHalf(getTensorType(query).getElementType()) && isHeadSize(q[3]) && isHeadSize(v[3]) &&
         v[2] > 1 && std::max(q[0], q[1]) <= maxGridSide && scale > 0;
}

} // namespace cg

#endif
