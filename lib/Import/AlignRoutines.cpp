#include "cg/Analysis/Layout.h"
#include "cg/Analysis/Libraries.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_ALIGNROUTINES
#include "cg/Passes.h.inc"

namespace {

/// The elements to add, so that `size` of them fill whole vectors.
int64_t getShortfall(int64_t size, Value tensor) {
  int64_t lanes = vectorBytes / getElementBytes(getElementTypeOrSelf(tensor));
  return (lanes - size % lanes) % lanes;
}

Value padWithZeros(OpBuilder &builder, Value tensor, ArrayRef<int64_t> high) {
  return createPad(builder, tensor.getLoc(), tensor, SmallVector<int64_t>(high.size(), 0), high,
                   builder.getZeroAttr(getElementTypeOrSelf(tensor)));
}

/// Makes the result of `op` larger by `high`. Its users see the part that they saw.
void growResult(OpBuilder &builder, Operation *op, ArrayRef<int64_t> high) {
  Value result = op->getResult(0);
  RankedTensorType type = getTensorType(result);
  SmallVector<int64_t> shape(type.getShape());
  for (auto [size, more] : llvm::zip_equal(shape, high))
    size += more;
  result.setType(type.clone(shape));
  builder.setInsertionPointAfter(op);
  auto part = ViewOp::create(builder, op->getLoc(), type, result,
                             builder.getMultiDimIdentityMap(type.getRank()));
  result.replaceAllUsesExcept(part, part);
}

/// A convolution with a window of one pixel is a product, which cuBLASLt sets up far sooner.
Value toProduct(OpBuilder &builder, ConvolutionOp op) {
  ConvolutionAttr routine = op.getRoutine();
  ArrayRef<int64_t> input = getShape(op.getInput()), filter = getShape(op.getFilter());
  if (!isHalf(op.getType().getElementType()) || routine.getGroups() != 1 ||
      getNumElements(filter.drop_front(2)) != 1 ||
      !llvm::all_of(routine.getStrides().asArrayRef(), [](int64_t step) { return step == 1; }) ||
      input.drop_front(2) != getShape(op).drop_front(2) || getShortfall(filter[0], op) != 0 ||
      getShortfall(filter[1], op) != 0)
    return {};
  Location loc = op.getLoc();
  SmallVector<int64_t> pixels(input);
  pixels.erase(pixels.begin() + 1);
  int64_t rows = getNumElements(pixels);

  IndexSpace space(op.getContext());
  Index i = space.addVariables({1, rows, input[1]}), inInput = space.unflatten(i[1], pixels);
  inInput.insert(inInput.begin() + 1, i[2]);
  Value lhs = createView(builder, loc, op.getInput(), {1, rows, input[1]}, inInput);
  Value rhs = createTranspose(builder, loc, createReshape(builder, loc, op.getFilter(), {1, filter[0], filter[1]}));
  Value product = MatmulOp::create(builder, loc, op.getType().clone({1, rows, filter[0]}), lhs, rhs,
                                   Value(), MatmulAttr::get(op.getContext(), /*tf32=*/false));

  IndexSpace resultSpace(op.getContext());
  Index pixel = resultSpace.addVariables(getShape(op));
  AffineExpr channel = pixel[1];
  pixel.erase(pixel.begin() + 1);
  return createView(builder, loc, product, getShape(op),
                    {space.getConstant(0), resultSpace.flatten(pixel, pixels), channel});
}

/// Moves the positions within each cell of `steps` pixels into the channels, and pads those to whole
/// vectors. The cells start `low` pixels before the tensor, and there are `counts` of them.
Value foldCells(OpBuilder &builder, Value tensor, ArrayRef<int64_t> steps, ArrayRef<int64_t> low, ArrayRef<int64_t> counts) {
  ArrayRef<int64_t> shape = getShape(tensor);
  SmallVector<int64_t> before{0, 0}, after{0, 0}, cell(steps), folded{shape[0], shape[1] * getNumElements(steps)};
  for (auto [size, step, pad, count] : llvm::zip_equal(shape.drop_front(2), steps, low, counts)) {
    before.push_back(pad);
    after.push_back(std::max<int64_t>(count * step - pad - size, 0));
    folded.push_back(count);
  }
  Value padded = createPad(builder, tensor.getLoc(), tensor, before, after, builder.getZeroAttr(getElementTypeOrSelf(tensor)));
  IndexSpace space(builder.getContext());
  cell.push_back(shape[1]);
  Index index = space.addVariables(folded), inCell = space.unflatten(index[1], cell);
  index[1] = inCell.back();
  for (size_t axis : llvm::seq(steps.size()))
    index[axis + 2] = index[axis + 2] * steps[axis] + inCell[axis];
  SmallVector<int64_t> spare(shape.size(), 0);
  spare[1] = getShortfall(folded[1], tensor);
  return padWithZeros(builder, createView(builder, tensor.getLoc(), padded, folded, index), spare);
}

/// Tensor cores take many channels at once, and an image has three. A strided convolution of one is
/// a plain convolution of its cells, which have more. Gives null for any other.
Value convolveCells(OpBuilder &builder, RoutineOpInterface op) {
  constexpr int64_t fewChannels = 4;
  auto gradient = dyn_cast<ConvolutionGradientAttr>(op.getRoutine());
  auto routine = gradient ? gradient.getConvolution() : dyn_cast<ConvolutionAttr>(op.getRoutine());
  Value result = op->getResult(0);
  if (!routine || routine.getGroups() != 1 || (gradient && !gradient.getFilter()) ||
      (!routine.getTf32() && !isHalf(getElementTypeOrSelf(result))) || getenv("CG_X_NOPAD"))
    return {};
  Value input = op->getOperand(gradient ? 1 : 0), filter = gradient ? result : op->getOperand(1);
  ArrayRef<int64_t> steps = routine.getStrides(), taps = getShape(filter).drop_front(2),
                    pixels = getShape(gradient ? op->getOperand(0) : result).drop_front(2);
  SmallVector<int64_t> zeros(steps.size(), 0), ones(steps.size(), 1), foldedTaps, cells;
  if (getShape(input)[1] > fewChannels || getNumElements(steps) == 1 || routine.getDilations().asArrayRef() != ArrayRef(ones) || getNumElements(input) > INT32_MAX / 16)
    return {};
  for (auto [step, tap, pixel] : llvm::zip_equal(steps, taps, pixels))
    cells.push_back(pixel + foldedTaps.emplace_back(llvm::divideCeilSigned(tap, step)) - 1);

  Location loc = op->getLoc();
  input = foldCells(builder, input, steps, routine.getPadding(), cells);
  auto plain = ConvolutionAttr::get(op->getContext(), builder.getDenseI64ArrayAttr(ones), builder.getDenseI64ArrayAttr(zeros), routine.getDilations(), 1, routine.getTf32());
  if (!gradient)
    return ConvolutionOp::create(builder, loc, result.getType(), input, foldCells(builder, filter, steps, zeros, foldedTaps), plain);

  SmallVector<int64_t> shape{getShape(result)[0], getShape(input)[1]};
  llvm::append_range(shape, foldedTaps);
  auto folded = AnyRoutineOp::create(builder, loc, getTensorType(result).clone(shape), ValueRange{op->getOperand(0), input},
      ConvolutionGradientAttr::get(op->getContext(), plain, /*filter=*/true, gradient.getUnordered()), nullptr);
  Index index(builder.getMultiDimIdentityMap(shape.size()).getResults());
  AffineExpr inCell = builder.getAffineConstantExpr(0);
  for (auto [tap, step] : llvm::zip_equal(llvm::drop_begin(index, 2), steps))
    inCell = inCell * step + std::exchange(tap, tap.floorDiv(step)) % step;
  index[1] = inCell * getShape(result)[1] + index[1];
  return createView(builder, loc, folded.getResult(0), getShape(result), index);
}

/// Pads in the order of memory, so that a matrix and its transpose share the copy.
Value padMatrices(OpBuilder &builder, Value matrices, int64_t rows, int64_t columns) {
  Location loc = matrices.getLoc();
  if (getApparentStrides(matrices)[1] != 1)
    return padWithZeros(builder, matrices, {0, rows, columns});
  return createTranspose(builder, loc, padWithZeros(builder, createTranspose(builder, loc, matrices), {0, columns, rows}));
}

void alignSides(OpBuilder &builder, MatmulOp op) {
  Value lhs = op.getLhs(), rhs = op.getRhs();
  if (!wantsAlignedRows(op))
    return;
  bool lhsRunsDown = getApparentStrides(lhs)[1] == 1, rhsRunsDown = getApparentStrides(rhs)[1] == 1;
  int64_t rows = lhsRunsDown ? getShortfall(getShape(op)[1], lhs) : 0;
  int64_t depth = !lhsRunsDown || rhsRunsDown ? getShortfall(getShape(lhs)[2], lhs) : 0;
  int64_t columns = getShortfall(getShape(op)[2], lhs);
  op.getLhsMutable().assign(padMatrices(builder, lhs, rows, depth));
  op.getRhsMutable().assign(padMatrices(builder, rhs, depth, columns));
  if (op.getBias())
    op.getBiasMutable().assign(padWithZeros(builder, op.getBias(), {0, 0, columns}));
  if (rows + columns > 0)
    growResult(builder, op, {0, rows, columns});
}

struct AlignRoutines : impl::AlignRoutinesBase<AlignRoutines> {
  void runOnOperation() override {
    for (auto op : llvm::to_vector(getOperation().getOps<RoutineOpInterface>())) {
      OpBuilder builder(op);
      auto convolution = dyn_cast<ConvolutionOp>(*op);
      Value restated = convolution ? toProduct(builder, convolution) : Value();
      if (!restated)
        restated = convolveCells(builder, op);
      if (restated) {
        op->getResult(0).replaceAllUsesWith(restated);
        op.erase();
      } else if (auto matmul = dyn_cast<MatmulOp>(*op)) {
        alignSides(builder, matmul);
      }
    }
  }
};

} // namespace
} // namespace cg
