#include "cg/Builders/Tensors.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_LIFTDRAWNUMBERS
#include "cg/Passes.h.inc"

namespace {

/// With fewer, there are hardly any kernels to share.
constexpr size_t fewestDraws = 4;

/// Makes the constant of `sum` one more operand of its fusion.
void lift(arith::AddIOp sum) {
  auto generic = sum->getParentOfType<linalg::GenericOp>();
  auto fusion = sum->getParentOfType<FusionOp>();
  auto number = sum.getRhs().getDefiningOp<arith::ConstantOp>();
  Location loc = generic.getLoc();
  auto type = RankedTensorType::get({}, sum.getType());
  OpBuilder builder(fusion);
  fusion.getInputsMutable().append(
      arith::ConstantOp::create(builder, loc, DenseElementsAttr::get(type, number.getValue()))
          .getResult());

  builder.setInsertionPoint(generic);
  ArrayRef<Size> shape = getShape(generic.getResult(0));
  Value spread = createBroadcast(builder, loc, fusion.getBody()->addArgument(type, loc), shape,
                                 llvm::to_vector(llvm::seq(std::ssize(shape))));
  sum.getRhsMutable().assign(
      generic.getBody()->insertArgument(generic.getInputs().size(), sum.getType(), loc));
  generic.getInputsMutable().append(spread);
  generic.setIndexingMapsAttr(builder.getAffineMapArrayAttr(SmallVector<AffineMap>(
      generic->getNumOperands(), builder.getMultiDimIdentityMap(shape.size()))));
  if (number->use_empty())
    number.erase();
}

struct LiftDrawNumbers : impl::LiftDrawNumbersBase<LiftDrawNumbers> {
  void runOnTensors() override {
    SmallVector<arith::AddIOp> sums;
    getOperation().walk([&](arith::AddIOp sum) {
      if (sum->removeDiscardableAttr(drawAttrName) &&
          sum.getRhs().getDefiningOp<arith::ConstantOp>() &&
          isa<linalg::GenericOp>(sum->getParentOp()) &&
          isa<FusionOp>(sum->getParentOp()->getParentOp()))
        sums.push_back(sum);
    });
    if (sums.size() >= fewestDraws)
      llvm::for_each(sums, lift);
  }
};

} // namespace
} // namespace cg
