#include "cg/Analysis/Layout.h"
#include "cg/Builders/Blocks.h"
#include "cg/Builders/Tensors.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_GENERATESTENCILS
#include "cg/Passes.h.inc"

namespace {

bool isStencil(ConvolutionOp op) {
  constexpr int64_t fewestChannels = 8;
  ArrayRef<Size> input = getShape(op.getInput()), filter = getShape(op.getFilter());
  ConvolutionAttr routine = op.getRoutine();
  Type element = op.getType().getElementType();
  auto isModest = [](DenseI64ArrayAttr values) {
    return *llvm::max_element(values.asArrayRef()) <= INT16_MAX;
  };
  return input.size() == 4 && areConstant(filter) && input[1] == routine.getGroups() &&
         filter[0] == input[1] && routine.getGroups() >= fewestChannels &&
         (filter[2] * filter[3]).max() <= DepthwiseOp::maxTaps && input[2].min() > 0 &&
         input[3].min() > 0 && getNumElements(op) != 0 && !element.isF64() &&
         element == getElementTypeOrSelf(op.getInput()) && getStrides(op)[1] == 1 &&
         llvm::all_of(ArrayRef{routine.getStrides(), routine.getPadding(), routine.getDilations()},
                      isModest);
}

/// In f32 and with its channels last, so that a warp loads a tap at once and converts nothing.
Value arrangeFilter(ImplicitLocOpBuilder &b, Value filter) {
  if (auto relayout = filter.getDefiningOp<RelayoutOp>(); relayout && !relayout.getApart())
    filter = relayout.getSource();
  ArrayRef<Size> old = getShape(filter);
  Shape shape{old[2], old[3], old[0]};
  ArrayRef<AffineExpr> i = b.getMultiDimIdentityMap(3).getResults();
  Value taps =
      createView(b, b.getLoc(), filter, shape, {i[2], b.getAffineConstantExpr(0), i[0], i[1]});
  return RelayoutOp::create(b, createFloatCast(b, b.getLoc(), taps, b.getF32Type()),
                            ArrayRef(getRowMajorStrides(shape)));
}

struct GenerateStencils : impl::GenerateStencilsBase<GenerateStencils> {
  void runOnTensors() override {
    for (ConvolutionOp op : llvm::make_early_inc_range(getOperation().getOps<ConvolutionOp>())) {
      if (!isStencil(op))
        continue;
      ImplicitLocOpBuilder b(op.getLoc(), op);
      ConvolutionAttr routine = op.getRoutine();
      auto stencil =
          DepthwiseOp::create(b, op.getType(), op.getInput(), arrangeFilter(b, op.getFilter()),
                              routine.getStrides(), routine.getPadding(), routine.getDilations());
      setStrides(stencil, getStrides(op));
      op.replaceAllUsesWith(stencil.getResult());
      op.erase();
    }
    eraseDeadOps(getOperation().front());
  }
};

} // namespace
} // namespace cg
