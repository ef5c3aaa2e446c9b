// Inline PTX, for what LLVM has no intrinsic for, or would move.

#ifndef CG_BUILDERS_ASSEMBLY_H
#define CG_BUILDERS_ASSEMBLY_H

#include "mlir/IR/Builders.h"

namespace cg {

/// A kernel calls this with the number of a tensor map, and gets its address. The back ends turn
/// those calls into parameters.
inline constexpr llvm::StringLiteral tensorMapFunction = "cg_tensor_map";

/// No memory access moves across it. Each of the `constraints` ends in a comma. The host device
/// must know the instruction.
mlir::Operation *createAssembly(mlir::ImplicitLocOpBuilder &b, const llvm::Twine &text,
                                llvm::StringRef constraints = "", mlir::ValueRange operands = {});

/// An instruction without effects, whose result has the type of its first operand.
mlir::Value createPureAssembly(mlir::ImplicitLocOpBuilder &b, llvm::StringRef text,
                               llvm::StringRef constraints, mlir::ValueRange operands);

} // namespace cg

#endif
