// What cuDNN takes, and what generated kernels do better. The limits are conservative, since a plan
// has no second choice.

#ifndef CG_ANALYSIS_LIBRARIES_H
#define CG_ANALYSIS_LIBRARIES_H

#include "cg/Analysis/Products.h"

namespace cg {

inline bool isCudnnAttention(mlir::Value query, mlir::Value value, double scale) {
  constexpr int64_t maxGridSide = 65535;
  llvm::ArrayRef<int64_t> q = getShape(query), v = getShape(value);
  auto isHeadSize = [](int64_t size) { return size % 8 == 0 && size <= 128; };
  return isHalf(getTensorType(query).getElementType()) && isHeadSize(q[3]) && isHeadSize(v[3]) &&
         v[2] > 1 && std::max(q[0], q[1]) <= maxGridSide && scale > 0;
}

/// Tensor cores are several times faster on rows of whole, aligned vectors, which pays for a copy
/// of a large matrix.
inline bool wantsAlignedRows(MatmulOp op) {
  constexpr int64_t largeSide = 256;
  return isHalf(getTensorType(op.getLhs()).getElementType()) &&
         std::min({getShape(op)[1], getShape(op)[2], getShape(op.getLhs())[2]}) >= largeSide;
}

/// Whether a product is bound by reading its second matrix, and has enough columns to spread over
/// the GPU without splitting the sums. tools/benchmarks/products.py measures these limits.
inline bool isSkinnyProduct(const ProductSizes &sizes, mlir::Type element, bool runsAlongDepth) {
  int64_t elements = sizes.batch * sizes.depth * sizes.columns, maxRows = maxSkinnyRows;
  // A large matrix of halves needs tensor cores sooner, to keep up with memory.
  if (isHalf(element) && elements > (runsAlongDepth ? 1 << 22 : 1 << 20))
    maxRows = runsAlongDepth || elements <= 1 << 22 ? 4 : 1;
  return (element.isF32() || isHalf(element)) && sizes.rows <= maxRows && sizes.columns > 1 &&
         sizes.depth >= 16 &&
         sizes.depth <= 16 * std::max<int64_t>(sizes.batch * sizes.columns, 64);
}

/// The workspace that a library call gets in the pool, where it shares memory with dead tensors.
/// This is no limit: the runtime asks the library, and provides more to a call that needs it.
int64_t getReservedWorkspaceBytes(RoutineOpInterface op);

} // namespace cg

#endif
