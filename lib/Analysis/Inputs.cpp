#include "cg/Analysis/Inputs.h"
#include "cg/Dialect/CG/CGOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace cg {

SetVector<Value> getUsedValues(Operation *op) {
  SetVector<Value> used(llvm::from_range, op->getOperands());
  getUsedValuesDefinedAbove(op->getRegions(), used);
  return used;
}

SmallVector<Value> getGathered(Operation *op) {
  SmallVector<Value> tensors;
  op->walk([&](tensor::ExtractOp gather) { tensors.push_back(gather.getTensor()); });
  return tensors;
}

SmallVector<Value> getTensorInputs(Operation *op) {
  if (isa<SerialOp>(op))
    return llvm::to_vector(
        llvm::concat<Value>(llvm::to_vector(op->getOperands()), getGathered(op)));
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic)
    return op->getOperands();
  SmallVector<Value> inputs = generic.getInputs();
  if (generic.getNumReductionLoops() > 0)
    llvm::append_range(inputs, generic.getOutputs());
  inputs.append(getGathered(generic));
  return inputs;
}

} // namespace cg
