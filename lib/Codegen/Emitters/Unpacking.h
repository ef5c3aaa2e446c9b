// Unpacks quantized weights in registers, for tensor cores.

#ifndef CG_LIB_CODEGEN_EMITTERS_UNPACKING_H
#define CG_LIB_CODEGEN_EMITTERS_UNPACKING_H

#include "KernelBuilder.h"

namespace cg {

/// Gives the words of `count` consecutive elements of a half tensor, from `first` on along its last
/// dimension. That must be computed from bit fields of integers, by additions and multiplications.
/// For any other tensor the result is empty.
///
/// A GPU converts integers to floats eight times as slowly as it adds. Here the bits are instead
/// put into the mantissas of two halves at once, and the arithmetic stays on pairs. It rounds as
/// the tensor's own ops do.
llvm::SmallVector<mlir::Value> emitUnpackedWords(KernelBuilder &kernel, mlir::Value tensor,
                                                 llvm::ArrayRef<mlir::AffineExpr> first,
                                                 int64_t count);

} // namespace cg

#endif
