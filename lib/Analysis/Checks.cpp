#include "cg/Analysis/Checks.h"
#include "cg/Dialect/CG/CGOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace cg {

bool mayDivideByZero(Operation *op) {
  return isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp, arith::CeilDivSIOp,
             arith::CeilDivUIOp, arith::FloorDivSIOp>(op) &&
         !matchPattern(op->getOperand(1), m_NonZero());
}

bool hasChecks(Operation *op) {
  if (isa<SerialOp>(op))
    return true;
  if (auto scatter = dyn_cast<ScatterOp>(op))
    return !scatter.getIndices().empty();
  auto generic = dyn_cast<linalg::GenericOp>(op);
  auto stopAtCheck = [](Operation *nested) {
    bool checks = isa<cf::AssertOp>(nested) || mayDivideByZero(nested) ||
                  (isa<tensor::ExtractOp>(nested) && nested->getNumOperands() > 1 &&
                   !nested->hasAttr(uncheckedAttrName));
    return checks ? WalkResult::interrupt() : WalkResult::advance();
  };
  return generic && generic.getBody()->walk(stopAtCheck).wasInterrupted();
}

} // namespace cg
