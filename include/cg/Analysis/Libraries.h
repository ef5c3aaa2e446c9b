// When a matmul is better off in a generated kernel or padded, and what library calls reserve.

#ifndef CG_ANALYSIS_LIBRARIES_H
#define CG_ANALYSIS_LIBRARIES_H

#include "cg/Analysis/Matmuls.h"

namespace cg {

/// Tensor cores are several times faster on rows of whole, aligned vectors, which pays for a copy
/// of a large matrix.
bool wantsAlignedRows(MatmulOp op);

/// Whether a matmul is bound by reading its second matrix, like a GEMV, and has enough columns to
/// fill the GPU without split-K across blocks. tools/benchmarks/products.py measures these limits.
bool isSkinnyMatmul(const MatmulSizes &sizes, mlir::Type element, bool runsAlongDepth);

/// Whether the queries are so few that reading the keys and values bounds the time.
bool isDecoding(AttentionOp op);

/// The workspace that a library call gets in the pool, where it shares memory with dead tensors.
/// This is no limit: the runtime asks the library, and provides more to a call that needs it.
int64_t getReservedWorkspaceBytes(RoutineOpInterface op);

} // namespace cg

#endif
