// Loops that read and write single elements of tensors, as torch-mlir's `multinomial` does.

#ifndef CG_LIB_TRANSFORMS_TENSORS_SERIALLOOPS_H
#define CG_LIB_TRANSFORMS_TENSORS_SERIALLOOPS_H

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace cg {

/// Replaces `loop` by a `cg.serial`. Fails, and changes nothing, if it works on whole tensors, or
/// needs an old value of a tensor that it has changed.
mlir::LogicalResult formSerialLoop(mlir::scf::WhileOp loop);

} // namespace cg

#endif
