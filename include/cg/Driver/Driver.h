// What the tools share: the dialects, the pipeline, and reading input.

#ifndef CG_DRIVER_DRIVER_H
#define CG_DRIVER_DRIVER_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/DialectRegistry.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

namespace cg {

void registerDialects(mlir::DialectRegistry &registry);
/// Registers cg's passes, its phases and `--cg-pipeline`, and the upstream passes that they use.
void registerPassesAndPipelines();

/// Reads IR from a file, or from standard input for "-". A UTF-8 byte-order mark is dropped.
llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>> readInput(llvm::StringRef path);

/// Parses a file and gives it to `action`. Errors go to `diagnostics`, with their source lines.
mlir::LogicalResult withModule(llvm::StringRef path, llvm::raw_ostream &diagnostics,
                               llvm::function_ref<mlir::LogicalResult(mlir::ModuleOp)> action);

/// Prints `error`, if it is one.
mlir::LogicalResult report(llvm::Error error, llvm::raw_ostream &diagnostics);

} // namespace cg

#endif
