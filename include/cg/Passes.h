// Every pass. Passes.td describes them.

#ifndef CG_PASSES_H
#define CG_PASSES_H

#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Pass/Pass.h"

namespace cg {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "cg/Passes.h.inc"

} // namespace cg

#endif
