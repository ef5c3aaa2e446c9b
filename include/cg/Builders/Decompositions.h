// Library calls, restated as ops for which cg generates the kernels.

#ifndef CG_BUILDERS_DECOMPOSITIONS_H
#define CG_BUILDERS_DECOMPOSITIONS_H

#include "cg/Dialect/CG/CGOps.h"

namespace cg {

mlir::Value decompose(mlir::ImplicitLocOpBuilder &b, MatmulOp op);
mlir::Value decompose(mlir::ImplicitLocOpBuilder &b, ConvolutionOp op);
/// A `TiledAttention` if that applies, and otherwise two matmuls around a softmax, which store
/// every score.
mlir::Value decompose(mlir::ImplicitLocOpBuilder &b, AttentionOp op);

} // namespace cg

#endif
