#include "cg/Dialect/CG/CGOps.h"
#include "cg/Passes.h"
#include "cg/Support/Locations.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_LOWERCHECKS
#include "cg/Passes.h.inc"

namespace {

/// Each distinct check has a word of its own, so threads need no atomics and cannot mask each
/// other.
LogicalResult lowerChecks(gpu::GPUFuncOp function, ArrayRef<cf::AssertOp> assertions) {
  ImplicitLocOpBuilder b(function.getLoc(), function.getContext());
  llvm::MapVector<Attribute, SmallVector<cf::AssertOp>> checks;
  for (cf::AssertOp assertion : assertions)
    checks[b.getStringAttr(describeLocation(assertion.getLoc()) + ": " + assertion.getMsg())]
        .push_back(assertion);
  unsigned position = function.getNumArguments();
  if (failed(function.insertArgument(
          position, MemRefType::get({static_cast<int64_t>(checks.size())}, b.getI32Type()),
          b.getDictionaryAttr({{"llvm.noalias", b.getUnitAttr()}}), b.getLoc())))
    return failure();
  function->setAttr(checksAttrName,
                    b.getArrayAttr(llvm::to_vector(llvm::make_first_range(checks))));

  for (auto [word, check] : llvm::enumerate(checks)) {
    for (cf::AssertOp assertion : check.second) {
      Block *before = assertion->getBlock(), *after = before->splitBlock(assertion);
      Block *failed = b.createBlock(&function.getBody(), function.getBody().end());
      Value one = arith::ConstantOp::create(b, b.getI32IntegerAttr(1));
      memref::StoreOp::create(
          b, one, function.getArgument(position),
          arith::ConstantIndexOp::create(b, static_cast<int64_t>(word)).getResult());
      if (assertion->hasAttr(continuesAttrName))
        cf::BranchOp::create(b, after);
      else
        gpu::ReturnOp::create(b);
      b.setInsertionPointToEnd(before);
      cf::CondBranchOp::create(b, assertion.getArg(), after, failed);
      assertion.erase();
    }
  }
  return success();
}

SmallVector<cf::AssertOp> listAssertions(Operation *root) {
  SmallVector<cf::AssertOp> assertions;
  root->walk([&](cf::AssertOp op) { assertions.push_back(op); });
  return assertions;
}

struct LowerChecks : impl::LowerChecksBase<LowerChecks> {
  void runOnOperation() override {
    OpPassManager flatten(gpu::GPUModuleOp::getOperationName());
    flatten.addPass(createSCFToControlFlowPass());
    for (auto container : getOperation().getOps<gpu::GPUModuleOp>()) {
      // A check is a branch, which would make each load wait for the one before it.
      for (cf::AssertOp op : listAssertions(container))
        if (op->hasAttr(continuesAttrName))
          op->moveBefore(op->getBlock()->getTerminator());
      if (failed(runPipeline(flatten, container)))
        return signalPassFailure();
      llvm::MapVector<Operation *, SmallVector<cf::AssertOp>> byParent;
      for (cf::AssertOp op : listAssertions(container))
        byParent[op->getParentOp()].push_back(op);
      for (auto &[parent, assertions] : byParent) {
        auto function = dyn_cast<gpu::GPUFuncOp>(parent);
        if (!function || !function.isKernel() || function->hasAttr(checksAttrName)) {
          assertions.front().emitOpError("is supported only in the body of a kernel");
          return signalPassFailure();
        }
        if (failed(lowerChecks(function, assertions)))
          return signalPassFailure();
      }
    }
  }
};

} // namespace
} // namespace cg
