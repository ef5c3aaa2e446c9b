// The table of what cuBLASLt and cuDNN take. It is conservative, since a plan has no second choice.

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

bool fitsIn32Bits(Operation *op) {
  auto fits = [](Value tensor) { return getNumElements(tensor) <= INT32_MAX; };
  return llvm::all_of(op->getOperands(), fits) && fits(op->getResult(0));
}

bool isSupported(MatmulOp op) {
  ArrayRef<int64_t> lhs = getShape(op.getLhs()), result = getShape(op);
  // Outer products are elementwise and dot products are reductions, and both fuse as such.
  return lhs[2] > 1 && result[1] * result[2] > 1 &&
         std::max({lhs[0], lhs[1], lhs[2], result[2]}) <= INT32_MAX;
}

bool isSupported(ConvolutionOp op) {
  Type element = op.getType().getElementType();
  return !element.isF64() && element == getElementTypeOrSelf(op.getInput()) && fitsIn32Bits(op);
}

/// As when decoding: both products are skinny, and cuDNN's tiles would be nearly empty.
bool hasFewQueries(AttentionOp op) {
  ArrayRef<int64_t> query = getShape(op.getQuery()), value = getShape(op.getValue());
  int64_t batch = value[0] * value[1], rows = query[1] / value[1] * query[2];
  Type element = op.getType().getElementType();
  // cuDNN splits more keys than this among its blocks.
  constexpr int64_t maxKeys = 4096;
  return value[2] <= maxKeys &&
         isSkinnyProduct({batch, rows, value[2], query[3]}, element, /*runsAlongDepth=*/true) &&
         isSkinnyProduct({batch, rows, value[3], value[2]}, element, /*runsAlongDepth=*/false);
}

bool isSupported(AttentionOp op) {
  return !hasFewQueries(op) &&
         isCudnnAttention(op.getQuery(), op.getValue(),
                          op.getRoutine().getScale().getValueAsDouble()) &&
         fitsIn32Bits(op) && (!op.getRoutine().getCausal() || getShape(op.getQuery())[2] > 1);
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

  void runOnOperation() override {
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
