// What holds of the IR between the phases. Each verifier reports the first thing that does not.
//
// A function is written either on tensors or on buffers. One on tensors goes through all phases.
// One on buffers is already made of commands, and joins in phase 4.

#ifndef CG_ANALYSIS_PHASES_H
#define CG_ANALYSIS_PHASES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace cg {

/// Whether phases 1 to 3 apply to `function`, which `verifyInput` has accepted.
bool isOnTensors(mlir::func::FuncOp function);

/// The function does not mix tensors and buffers.
mlir::LogicalResult verifyInput(mlir::func::FuncOp function);
/// After phase 1: every op is in the normal form.
mlir::LogicalResult verifyTensors(mlir::func::FuncOp function);
/// After phase 2: all work is in regions, between which there are only transfers. Whatever a
/// library call or a transfer reads has strides. The body of a branch or a loop is one capture.
mlir::LogicalResult verifyPlaced(mlir::func::FuncOp function, mlir::SymbolTable &symbols);
/// After phase 3: each op of a region can become one command, each tensor that it reads is stored,
/// and each result of the function lies in memory of its own, with the strides that the caller
/// wants.
mlir::LogicalResult verifyFused(mlir::func::FuncOp function);
/// After phase 4: tokens alone order the commands, and all temporaries lie in pools.
mlir::LogicalResult verifyScheduled(mlir::func::FuncOp function);
/// After phase 5: every launch names a compiled kernel.
mlir::LogicalResult verifyKernels(mlir::func::FuncOp function, mlir::SymbolTable &symbols);

/// Reports that `op`, in the body of a branch or a loop, needs the host.
mlir::LogicalResult rejectInBody(mlir::Operation &op);

} // namespace cg

#endif
