// The lowering of ATen calls, for callers that run elsewhere what it refuses.

#ifndef CG_IMPORT_ATEN_H
#define CG_IMPORT_ATEN_H

#include "cg/Dialect/Aten/AtenOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace cg::aten {

/// Visits each overload that has a lowering. lib/Import/Aten/Signature.h explains signatures.
void forEachCallee(llvm::function_ref<void(const char *callee, const char *signature)> visit);

using RefusalHandler = llvm::function_ref<void(CallOp, llvm::StringRef reason)>;

/// Reports every call that it cannot lower. A symbol that must be a constant gets an error, and is
/// no refusal. The function is of no use after a failure.
mlir::LogicalResult lowerCalls(mlir::func::FuncOp function, RefusalHandler refuse);

} // namespace cg::aten

#endif
