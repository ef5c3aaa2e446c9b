// What a compiled program does, in JSON, for `cg_mlir.explain`.

#ifndef CG_TARGET_REPORT_H
#define CG_TARGET_REPORT_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/JSON.h"

namespace cg {

/// The source lines behind `loc`, each once. The first is the one that errors name.
llvm::json::Array describeLines(mlir::Location loc);

/// For the output of --cg-pipeline: the nodes in program order, and the buffers of the device's
/// pool, each with the first and the last node that uses it. A transfer counts as a node of no
/// graph.
llvm::json::Object describeProgram(mlir::ModuleOp module);

} // namespace cg

#endif
