#include "cg/Analysis/Checks.h"
#include "cg/Analysis/Inputs.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Analysis/Placement.h"
#include "cg/Builders/Blocks.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_LEGALIZECONSTANTS
#include "cg/Passes.h.inc"

namespace {

/// Staging this many elements takes no longer than staging one.
constexpr int64_t smallTransfer = 1024;

/// Whether the device may as well take the inputs of `op` and compute it, which spares a host step.
bool isWorthMoving(Operation *op) {
  if (auto view = dyn_cast_if_present<ViewOp>(op))
    return getNumElements(view.getSource()).hint() <=
           std::max(getNumElements(view).hint(), smallTransfer);
  auto generic = dyn_cast_if_present<linalg::GenericOp>(op);
  return isa_and_present<ConcatOp>(op) ||
         (generic && !isAlwaysStored(op) && !hasChecks(op) && getGathered(generic).empty());
}

class Uploader {
public:
  explicit Uploader(const Placements &placements) : placements(placements) {}

  Value getOnDevice(OpBuilder &builder, Location loc, Value tensor) {
    if (placements[tensor] == Placement::Anywhere)
      return tensor;
    if (Value known = copies.lookup(tensor))
      return known;
    Operation *producer = tensor.getDefiningOp();
    if (!isWorthMoving(producer))
      return copies[tensor] = getNumElements(tensor) == 1
                                  ? ParameterOp::create(builder, loc, tensor).getResult()
                                  : StageOp::create(builder, loc, tensor).getResult();
    auto operands = llvm::map_to_vector(
        producer->getOperands(), [&](Value operand) { return getOnDevice(builder, loc, operand); });
    Operation *copy = builder.clone(*producer);
    copy->setOperands(operands);
    return copies[tensor] = copy->getResult(0);
  }

private:
  const Placements &placements;
  DenseMap<Value, Value> copies;
};

struct LegalizeConstants : impl::LegalizeConstantsBase<LegalizeConstants> {
  using Base::Base;

  void runOnTensors() override {
    std::optional<Placements> placements = Placements::compute(getOperation());
    if (!placements)
      return signalPassFailure();
    Uploader uploader(*placements);
    for (Operation &op : getOperation().front()) {
      if (!isa<ToDeviceOp, ToHostOp, ParameterOp, StageOp>(op))
        continue;
      OpBuilder builder(&op);
      if (remarks && isa<ToDeviceOp>(op) && (*placements)[op.getResult(0)] == Placement::Anywhere)
        emitRemark(op.getLoc(), "legalized: a host constant needs no transfer in a call");
      // What depends on constants alone is computed on the side that needs it.
      if ((*placements)[op.getResult(0)] == Placement::Anywhere)
        op.getResult(0).replaceAllUsesWith(op.getOperand(0));
      else if (isa<ToDeviceOp>(op))
        op.getResult(0).replaceAllUsesWith(
            uploader.getOnDevice(builder, op.getLoc(), op.getOperand(0)));
    }
    eraseDeadOps(getOperation().front());
    for (Operation &op : getOperation().front())
      if (remarks && isa<ParameterOp, StageOp>(op))
        emitRemark(op.getLoc(), "legalized: a live host value becomes ")
            << (isa<StageOp>(op) ? "a staged copy" : "a launch parameter");
  }
};

} // namespace
} // namespace cg
