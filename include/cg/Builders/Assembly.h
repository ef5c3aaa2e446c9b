// Inline PTX, for what LLVM has no intrinsic for, or would move.

#ifndef CG_BUILDERS_ASSEMBLY_H
#define CG_BUILDERS_ASSEMBLY_H

#include "mlir/IR/Builders.h"

namespace cg {

/// No memory access moves across it. Each of the `constraints` ends in a comma. The host device
/// must know the instruction.
mlir::Operation *createAssembly(mlir::ImplicitLocOpBuilder &b, const llvm::Twine &text,
                                llvm::StringRef constraints = "", mlir::ValueRange operands = {});

/// An instruction without effects, whose result has the type of its first operand.
mlir::Value createPureAssembly(mlir::ImplicitLocOpBuilder &b, llvm::StringRef text,
                               llvm::StringRef constraints, mlir::ValueRange operands);

} // namespace cg

#endif
