// Every pass. Passes.td describes them.

#ifndef CG_PASSES_H
#define CG_PASSES_H

#include "cg/Analysis/Phases.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Pass/Pass.h"

namespace cg {

/// A pass of phases 1 to 3, which functions on buffers skip.
class TensorPass : public mlir::OperationPass<mlir::func::FuncOp> {
protected:
  using OperationPass::OperationPass;

  virtual void runOnTensors() = 0;

  void runOnOperation() final {
    if (isOnTensors(getOperation()))
      runOnTensors();
    else
      markAllAnalysesPreserved();
  }
};

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "cg/Passes.h.inc"

} // namespace cg

#endif
