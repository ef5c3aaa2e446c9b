#include "cg/Analysis/Alternatives.h"
#include "cg/Analysis/Cudnn.h"
#include "cg/Analysis/Libraries.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Builders/Decompositions.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_SELECTLIBRARIES
#include "cg/Passes.h.inc"

namespace {

bool isSupported(MatmulOp op) {
  ArrayRef<Size> lhs = getShape(op.getLhs()), result = getShape(op);
  // Outer products are elementwise and dot products are reductions, and both fuse as such.
  return lhs[2].max() > 1 && (result[1] * result[2]).max() > 1 &&
         *llvm::max_element(getHints({lhs[0], lhs[1], lhs[2], result[2]})) <= INT32_MAX;
}

bool isSupported(ConvolutionOp op) {
  return isCudnnConvolution(CudnnOperation::Convolution,
                            {op.getInput().getType(), op.getFilter().getType(), op.getType()});
}

bool isSupported(AttentionOp op) {
  SmallVector<Value> tensors(op->getOperands());
  tensors.push_back(op);
  // cuDNN would take tens of milliseconds to plan for each new shape.
  bool isStatic = llvm::all_of(tensors, [](Value each) { return areConstant(getShape(each)); });
  if (!isStatic ||
      !isCudnnAttention(CudnnOperation::Attention, tensors,
                        op.getRoutine().getScale().getValueAsDouble(), op.getRoutine().getCausal()))
    return false;
  // Timing cannot tell how much of a masked cache later calls will skip.
  bool isClose = !op.getBias() && getNumElements(op.getKey()).hint() >= fewestTunedElements;
  return !isDecoding(op) || (isClose && takes(op, Alternative::LibraryDecoding));
}

struct SelectLibraries : impl::SelectLibrariesBase<SelectLibraries> {
  using Base::Base;

  template <typename Op>
  void decomposeUnsupported() {
    for (Op op : llvm::make_early_inc_range(getOperation().getOps<Op>())) {
      if (isSupported(op))
        continue;
      ImplicitLocOpBuilder builder(op.getLoc(), op);
      op.replaceAllUsesWith(decompose(builder, op));
      op.erase();
    }
  }

  void runOnTensors() override {
    decomposeUnsupported<AttentionOp>();
    decomposeUnsupported<ConvolutionOp>();
    decomposeUnsupported<MatmulOp>();
    if (!tf32)
      return;
    for (MatmulOp op : getOperation().getOps<MatmulOp>())
      op.setRoutineAttr(MatmulAttr::get(&getContext(), /*tf32=*/true));
    for (ConvolutionOp op : getOperation().getOps<ConvolutionOp>()) {
      ConvolutionAttr old = op.getRoutine();
      op.setRoutineAttr(ConvolutionAttr::get(&getContext(), old.getStrides(), old.getPadding(),
                                             old.getDilations(), old.getGroups(), /*tf32=*/true));
    }
  }
};

} // namespace
} // namespace cg
