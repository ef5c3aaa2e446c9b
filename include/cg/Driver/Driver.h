// What the tools share: the dialects, the pipeline, and reading input.

#ifndef CG_DRIVER_DRIVER_H
#define CG_DRIVER_DRIVER_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

namespace cg {

void registerDialects(mlir::DialectRegistry &registry);
/// Registers cg's passes, its phases and `--cg-pipeline`, and the upstream passes that they use.
void registerPassesAndPipelines();

/// Runs `--cg-pipeline` with `options`, and with `dumpFolder` for its option `dump`.
mlir::LogicalResult runPipeline(mlir::ModuleOp module, llvm::StringRef options,
                                llvm::StringRef dumpFolder);
/// A long run of `passes` then names the current one on a terminal.
void showProgress(mlir::PassManager &passes);
/// A pass that fails without an error then gets one that names it.
void nameSilentFailures(mlir::PassManager &passes);

/// Reads IR from a file, or from standard input for "-". A UTF-8 byte-order mark is dropped.
llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>> readInput(llvm::StringRef path);

/// Refuses text that nests so deeply that the parser, which recurses, might overflow its stack.
llvm::Error checkNesting(llvm::MemoryBufferRef input);

/// For text that did not parse: notes the first line that is known not to be IR that cg reads.
void explainSyntax(llvm::MemoryBufferRef input, llvm::raw_ostream &diagnostics);

/// Parses a file and gives it to `action`. Errors go to `diagnostics`, with their source lines.
mlir::LogicalResult withModule(llvm::StringRef path, llvm::raw_ostream &diagnostics,
                               llvm::function_ref<mlir::LogicalResult(mlir::ModuleOp)> action);

/// Prints `error`, if it is one.
mlir::LogicalResult report(llvm::Error error, llvm::raw_ostream &diagnostics);

} // namespace cg

#endif
