#include "cg/Analysis/Element.h"
#include "cg/Builders/Scalar.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <numbers>

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg {
#define GEN_PASS_DEF_SIMPLIFYSOFTMAX
#include "cg/Passes.h.inc"

namespace {

/// Whether `total` is a reduction of that `kind`, whose source has `term` at `index`.
bool isReductionOf(IndexSpace &space, const Element &total, Kind kind, const Element &term,
                   const Index &index) {
  auto reduce = total.get<ReduceOp>();
  if (!reduce || reduce.getKind() != kind || index.size() != getShape(reduce.getSource()).size())
    return false;
  auto reduced = llvm::map_to_vector(reduce.getDimensions(),
                                     [&](int64_t dimension) { return index[dimension]; });
  return Element(space, reduce.getSource(), reduce.getSourceIndex(total.getIndex(), reduced)) ==
         term;
}

/// Whether `element` is `exp(x - max(x))`.
bool isWeight(IndexSpace &space, const Element &element) {
  if (!element.get<math::ExpOp>() || !element[0].get<arith::SubFOp>())
    return false;
  return isReductionOf(space, element[0][1], Kind::maximumf, element[0][0], element[0].getIndex());
}

struct SimplifySoftmax : impl::SimplifySoftmaxBase<SimplifySoftmax> {
  void runOnTensors() override {
    SmallVector<Operation *> found;
    for (auto op : getOperation().getOps<linalg::GenericOp>()) {
      if (isAlwaysStored(op) || !getElementTypeOrSelf(op.getType(0)).isF32())
        continue;
      IndexSpace space(&getContext());
      Element element(space, op.getResult(0), space.addVariables(getShape(op.getResult(0))));
      if (auto exponential = element.get<math::ExpOp>(); exponential && isWeight(space, element))
        found.push_back(exponential);
      else if (auto division = element.get<arith::DivFOp>();
               division && isWeight(space, element[0]) &&
               isReductionOf(space, element[1], Kind::addf, element[0], element.getIndex()))
        found.push_back(division);
    }
    for (Operation *op : SetVector<Operation *>(llvm::from_range, found)) {
      ImplicitLocOpBuilder b(op->getLoc(), op);
      auto get = [&](unsigned operand) {
        return Scalar{&b, op->getOperand(operand), b.getF32Type()};
      };
      Scalar cheaper = isa<math::ExpOp>(op) ? (get(0) * std::numbers::log2e).apply<math::Exp2Op>()
                                            : get(0) * (1 / get(1));
      op->getResult(0).replaceAllUsesWith(cheaper.value);
      op->erase();
    }
  }
};

} // namespace
} // namespace cg
