#include "cg/Analysis/Alternatives.h"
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
/// cuDNN takes milliseconds to plan a convolution for each new shape, so with symbolic sizes a much
/// slower kernel still wins.
constexpr double maxSymbolicConvolutionNanoseconds = 200'000;

/// Whether `dimension` of a half tensor lies in memory as whole, aligned vectors.
bool hasVectorsAlong(Value tensor, size_t dimension) {
  std::optional<StridedView> view = getStridedView(tensor);
  return view && isHalf(getElementTypeOrSelf(tensor)) &&
         isKnownMultiple(getShape(tensor)[dimension], 8) && getAlignment(*view) >= vectorBytes &&
         llvm::all_of(llvm::seq(view->strides.size()), [&](size_t other) {
           return other == dimension ? view->strides[other] == 1
                                     : isKnownMultiple(view->strides[other], 8);
         });
}

bool isWorthTiling(Operation *op, const MatmulSizes &sizes, const Chip &chip, double limit) {
  if (sizes.rows.max() <= maxSkinnyRows || !isKnownMultiple(sizes.columns, 8) ||
      !sizes.depth.isConstant() || sizes.batch * sizes.depth == 0 ||
      !isDense(getShape(op->getResult(0)), getStrides(op->getResult(0))))
    return false;
  double nanoseconds = chooseTile(sizes, chip).nanoseconds;
  return nanoseconds <= limit ? !takes(op, Alternative::LibraryMatmuls)
                              : nanoseconds <= 3 * limit && takes(op, Alternative::MoreTiles);
}

Value tile(ImplicitLocOpBuilder &b, MatmulOp op, const Chip &chip) {
  MatmulSizes sizes(op);
  // cuBLASLt is quick to plan, so the kernel must win over the whole range.
  MatmulSizes largest(sizes.batch.max(), sizes.rows.max(), sizes.columns.max(), sizes.depth);
  if (!hasVectorsAlong(op.getLhs(), 2) || !hasVectorsAlong(op.getRhs(), 1) ||
      getNumElements(op).max() > INT32_MAX || !isKnownMultiple(sizes.columns, 8) ||
      !isWorthTiling(op, largest, chip, maxMatmulNanoseconds))
    return {};
  ContractOp sums = createContract(b, op.getLhs(), op.getRhs());
  setStrides(sums, getStrides(op));
  return createMatmulEpilogue(b, op, sums);
}

/// Adds channels of zeros, as to the three of a picture, until they fill whole vectors.
Value addChannels(ImplicitLocOpBuilder &b, Value tensor) {
  if (auto relayout = tensor.getDefiningOp<RelayoutOp>(); relayout && !relayout.getApart())
    tensor = relayout.getSource();
  Shape low(getShape(tensor).size(), 0), high = low;
  high[1] = roundUp(getShape(tensor)[1], 8) - getShape(tensor)[1];
  Value padded =
      createPad(b, b.getLoc(), tensor, low, high, b.getZeroAttr(getElementTypeOrSelf(tensor)));
  return RelayoutOp::create(b, padded, ArrayRef(getChannelsLastStrides(getShape(padded))));
}

/// An implicit GEMM: pixels are the rows, filters the columns, and K runs over taps, then channels.
Value tile(ImplicitLocOpBuilder &b, ConvolutionOp op, const Chip &chip) {
  ConvolutionAttr routine = op.getRoutine();
  Value input = op.getInput(), filter = op.getFilter();
  Shape shape(getShape(op)), window(getShape(filter).drop_front(2)), padding{0, 0};
  bool isSymbolic = !areConstant(shape);
  bool addsChannels =
      isSymbolic && isHalf(getElementTypeOrSelf(input)) && !isKnownMultiple(getShape(filter)[1], 8);
  if (routine.getGroups() != 1 || getNumElements(op) == 0 ||
      !(addsChannels || (hasVectorsAlong(input, 1) && hasVectorsAlong(filter, 1))))
    return {};
  window.push_back(roundUp(getShape(filter)[1], 8));
  MatmulSizes sizes(1, getNumElements(op) / shape[1], shape[1], getNumElements(window));
  if (getStrides(op)[1] != 1 ||
      !isWorthTiling(op, sizes, chip,
                     isSymbolic ? maxSymbolicConvolutionNanoseconds : maxConvolutionNanoseconds))
    return {};
  if (addsChannels) {
    input = addChannels(b, input);
    filter = addChannels(b, filter);
  }

  shape.push_back(sizes.depth);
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
  Value padded =
      createPad(b, loc, input, padding, padding, b.getZeroAttr(getElementTypeOrSelf(input)));
  Value windows = createView(b, loc, padded, shape, inInput),
        weights = createView(b, loc, filter, shape, inFilter);
  auto sums = ContractOp::create(b, op.getType().clone(b.getF32Type()), windows, weights,
                                 ArrayRef{sizes.batch, sizes.rows, sizes.columns});
  setStrides(sums, getStrides(op));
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
