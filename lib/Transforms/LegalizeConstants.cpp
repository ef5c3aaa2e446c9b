#include "cg/Analysis/NormalForm.h"
#include "cg/Analysis/Placement.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_LEGALIZECONSTANTS
#include "cg/Passes.h.inc"

namespace {

struct LegalizeConstants : impl::LegalizeConstantsBase<LegalizeConstants> {
  void runOnOperation() override {
    if (isOnBuffers(getOperation()))
      return;
    std::optional<Placements> placements = Placements::compute(getOperation());
    if (!placements)
      return signalPassFailure();
    IRRewriter rewriter(&getContext());
    for (Operation &op : llvm::make_early_inc_range(getOperation().front())) {
      if (!isa<ToDeviceOp, ToHostOp, ParameterOp>(op))
        continue;
      Value source = op.getOperand(0);
      rewriter.setInsertionPoint(&op);
      // What depends on constants alone is computed on the side that needs it.
      if ((*placements)[op.getResult(0)] == Placement::Anywhere)
        rewriter.replaceOp(&op, source);
      else if (isa<ToDeviceOp>(op) && getNumElements(source) == 1)
        rewriter.replaceOpWithNewOp<ParameterOp>(&op, source);
    }
  }
};

} // namespace
} // namespace cg
