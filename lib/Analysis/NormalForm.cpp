#include "cg/Analysis/NormalForm.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace cg {

bool isConstantLike(Operation *op) {
  return isa_and_present<arith::ConstantOp, SplatOp, tensor::EmptyOp>(op);
}

bool isReshape(Operation *op) {
  auto view = dyn_cast_if_present<ViewOp>(op);
  if (!view || getNumElements(view) != getNumElements(view.getSource()))
    return false;
  IndexSpace space(op->getContext());
  Index index = space.addVariables(getShape(view));
  return space.flatten(space.apply(view.getMap(), index), getShape(view.getSource())) ==
         space.flatten(index, getShape(view));
}

ArrayRef<Size> getLoopShape(linalg::GenericOp op) { return getShape(op->getOperand(0)); }

SetVector<ScoresOp> findScores(Value tensor) {
  SetVector<ScoresOp> found;
  SetVector<Value> reached;
  reached.insert(tensor);
  for (size_t next = 0; next < reached.size(); ++next) {
    if (auto scores = reached[next].getDefiningOp<ScoresOp>();
        scores && getShape(scores) == getShape(tensor))
      found.insert(scores);
    else if (auto view = reached[next].getDefiningOp<ViewOp>())
      reached.insert(view.getSource());
    else if (auto generic = reached[next].getDefiningOp<linalg::GenericOp>();
             generic && !isAlwaysStored(generic))
      reached.insert_range(generic.getInputs());
  }
  return found;
}

bool isFusible(Operation *op) {
  return isa<ViewOp, RelayoutOp, ReduceOp, ContractOp, ScatterOp, ParameterOp, linalg::GenericOp,
             ConcatOp, InsertSliceOp, ScoresOp, CooperativeOpInterface>(op);
}

bool isNormalScalarOp(Operation &op) {
  // The only ops of `arith` and `math` with one result that no back end lowers.
  if (isa<arith::ScalingExtFOp, arith::ScalingTruncFOp, math::IsNormalOp>(op))
    return false;
  return llvm::none_of(op.getResultTypes(), llvm::IsaPred<ShapedType>) &&
         (isa<linalg::IndexOp, linalg::YieldOp, tensor::ExtractOp, cf::AssertOp, SpecialOp, SizeOp,
              scf::IfOp, scf::WhileOp, scf::ConditionOp, scf::YieldOp>(op) ||
          (isa_and_present<arith::ArithDialect, math::MathDialect>(op.getDialect()) &&
           op.getNumResults() == 1));
}

LogicalResult verifyNormalForm(Operation *op) {
  auto reject = [](Operation &op) {
    return op.emitError("unsupported op '") << op.getName() << "'";
  };
  if (!isFusible(op) && !isConstantLike(op) &&
      !isa<RoutineOpInterface, ForeignCallOp, IfOp, WhileOp, ToDeviceOp, ToHostOp, StageOp,
           UpdateOp>(op))
    return reject(*op);
  LogicalResult result = success();
  if (auto serial = dyn_cast<SerialOp>(op))
    serial.getBody()->walk([&](Operation *nested) {
      if (!isNormalScalarOp(*nested) && !isa<memref::LoadOp, memref::StoreOp, YieldOp>(nested))
        result = reject(*nested);
    });
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic)
    return result;
  for (OpOperand *input : generic.getDpsInputOperands())
    if (!generic.getMatchingIndexingMap(input).isIdentity())
      return op->emitOpError("reindexes an input; run --cg-import-linalg");
  // Upstream's verifier takes any `?` for equal to any other.
  for (OpOperand &operand : op->getOpOperands()) {
    auto type = dyn_cast<ShapedType>(operand.get().getType());
    if (type && (!isSizedTensor(type) ||
                 getShape(type) != getLoopShape(generic).take_front(type.getRank())))
      return op->emitOpError("has operands whose sizes are not known to agree");
  }
  generic.getBody()->walk([&](Operation *nested) {
    if (!isNormalScalarOp(*nested))
      result = reject(*nested);
  });
  return result;
}

bool computesInHalf(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  return generic && llvm::any_of(*generic.getBody(), [](Operation &scalar) {
           return !isa<CastOpInterface, arith::ConstantOp, arith::SelectOp, arith::NegFOp,
                       tensor::ExtractOp>(scalar) &&
                  llvm::any_of(scalar.getResultTypes(), isHalf);
         });
}

bool isAlwaysStored(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  return isa<ReduceOp, ContractOp, RelayoutOp, ScatterOp, CooperativeOpInterface>(op) ||
         (generic && generic.getNumReductionLoops() > 0);
}

} // namespace cg
