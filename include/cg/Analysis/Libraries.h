// When a matmul is better off in a generated kernel or padded, and what library calls reserve.

#ifndef CG_ANALYSIS_LIBRARIES_H
#define CG_ANALYSIS_LIBRARIES_H

#include "cg/Analysis/Matmuls.h"

namespace cg {

/// Tensor cores are several times faster on rows of whole, aligned vectors, which pays for a copy
/// of a large matrix.
inline bool wantsAlignedRows(MatmulOp op) {
  constexpr int64_t largeSide = 256;
  return isHalf(getTensorType(op.getLhs()).getElementType()) &&
         std::min({getShape(op)[1], getShape(op)[2], getShape(op.getLhs())[2]}) >= largeSide;
}

/// Whether a matmul is bound by reading its second matrix, like a GEMV, and has enough columns to
/// fill the GPU without split-K across blocks. tools/benchmarks/products.py measures these limits.
inline bool isSkinnyMatmul(const MatmulSizes &sizes, mlir::Type element, bool runsAlongDepth) {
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
