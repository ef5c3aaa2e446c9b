#include "cg/Analysis/Layout.h"
#include "cg/Analysis/Matmuls.h"
#include "cg/Builders/Blocks.h"
#include "cg/Builders/Matmuls.h"
#include "cg/Builders/Tensors.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_TILEPRODUCTS
#include "cg/Passes.h.inc"

namespace {

/// Beyond these estimated times the libraries win, even if their epilogue needs another kernel.
constexpr double maxMatmulNanoseconds = 6500, maxConvolutionNanoseconds = 9000;

/// Whether `dimension` of a half tensor lies in memory as whole, aligned vectors.
bool hasVectorsAlong(Value tensor, size_t dimension) {
  std::optional<StridedView> view = getStridedView(tensor);
  return view && isHalf(getElementTypeOrSelf(tensor)) && getShape(tensor)[dimension] % 8 == 0 &&
         getAlignment(*view) >= vectorBytes &&
         llvm::all_of(llvm::seq(view->strides.size()), [&](size_t other) {
           return other == dimension ? view->strides[other] == 1 : view->strides[other] % 8 == 0;
         });
}

bool isWorthTiling(Operation *op, const MatmulSizes &sizes, const Chip &chip, double limit) {
  return sizes.rows > maxSkinnyRows && sizes.columns % 8 == 0 && sizes.batch * sizes.depth > 0 &&
         isDense(getShape(op->getResult(0)), getStrides(op->getResult(0))) &&
         chooseTile(sizes, chip).nanoseconds <= limit;
}

/// Marks the reduction for the matmul emitters, and gives it the layout of the result of `op`.
Value markAsMatmul(Value sums, Operation *op, const MatmulSizes &sizes) {
  auto reduce = sums.getDefiningOp<ReduceOp>();
  reduce.setProduct(ArrayRef{sizes.batch, sizes.rows, sizes.columns});
  setStrides(reduce, getStrides(op->getResult(0)));
  return sums;
}

Value tile(ImplicitLocOpBuilder &b, MatmulOp op, const Chip &chip) {
  MatmulSizes sizes(op);
  if (!hasVectorsAlong(op.getLhs(), 2) || !hasVectorsAlong(op.getRhs(), 1) ||
      !isWorthTiling(op, sizes, chip, maxMatmulNanoseconds))
    return {};
  return createMatmulEpilogue(
      b, op, markAsMatmul(createMatmulReduction(b, op.getLhs(), op.getRhs()), op, sizes));
}

/// An implicit GEMM: pixels are the rows, filters the columns, and K runs over taps, then channels.
Value tile(ImplicitLocOpBuilder &b, ConvolutionOp op, const Chip &chip) {
  ConvolutionAttr routine = op.getRoutine();
  ArrayRef<int64_t> filter = getShape(op.getFilter());
  if (routine.getGroups() != 1 || !hasVectorsAlong(op.getInput(), 1) ||
      !hasVectorsAlong(op.getFilter(), 1) || getNumElements(op) == 0)
    return {};
  MatmulSizes sizes(1, getNumElements(op) / filter[0], filter[0],
                    getNumElements(filter.drop_front()));
  if (getStrides(op)[1] != 1 || !isWorthTiling(op, sizes, chip, maxConvolutionNanoseconds))
    return {};

  SmallVector<int64_t> shape(getShape(op)), window(filter.drop_front(2)), padding{0, 0};
  shape.push_back(sizes.depth);
  window.push_back(filter[1]);
  llvm::append_range(padding, routine.getPadding().asArrayRef());
  IndexSpace space(op.getContext());
  Index i = space.addVariables(shape), tap = space.unflatten(i.back(), window);
  Index inInput{i[0], tap.back()}, inFilter{i[1], tap.back()};
  for (int64_t axis : llvm::seq(routine.getStrides().size())) {
    inInput.push_back(i[axis + 2] * routine.getStrides()[axis] +
                      tap[axis] * routine.getDilations()[axis]);
    inFilter.push_back(tap[axis]);
  }
  Location loc = b.getLoc();
  Value padded = createPad(b, loc, op.getInput(), padding, padding,
                           b.getZeroAttr(getElementTypeOrSelf(op.getInput())));
  Value windows = createView(b, loc, padded, shape, inInput),
        weights = createView(b, loc, op.getFilter(), shape, inFilter);
  Value sums =
      markAsMatmul(createContraction(b, windows, weights, op.getType().getRank()), op, sizes);
  return createFloatCast(b, loc, sums, op.getType().getElementType());
}

struct TileProducts : impl::TileProductsBase<TileProducts> {
  using Base::Base;

  template <typename Op>
  void tileAll() {
    for (Op op : llvm::make_early_inc_range(getOperation().getOps<Op>())) {
      ImplicitLocOpBuilder builder(op.getLoc(), op);
      if (Value result = tile(builder, op, Chip(multiprocessors))) {
        setStrides(result.getDefiningOp(), getStrides(op));
        op.replaceAllUsesWith(result);
        op.erase();
      }
    }
  }

  void runOnTensors() override {
    tileAll<MatmulOp>();
    tileAll<ConvolutionOp>();
    eraseDeadOps(getOperation().front());
  }
};

} // namespace
} // namespace cg
