// Outlines fusions, so that equal ones share a kernel.

#ifndef CG_LIB_TRANSFORMS_COMMANDS_KERNELTABLE_H
#define CG_LIB_TRANSFORMS_COMMANDS_KERNELTABLE_H

#include "cg/Dialect/CG/CGOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace cg {

class KernelTable {
public:
  explicit KernelTable(mlir::ModuleOp module) : symbols(module) {}

  /// The kernel that computes `fusion` on `buffers`: its inputs, then its results.
  KernelOp getOrCreate(FusionOp fusion, mlir::ValueRange buffers);

private:
  mlir::SymbolTable symbols;
  llvm::DenseMap<std::pair<mlir::Attribute, mlir::Attribute>, llvm::SmallVector<KernelOp>> kernels;
};

} // namespace cg

#endif
