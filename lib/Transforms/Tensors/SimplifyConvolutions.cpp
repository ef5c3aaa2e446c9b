// cuDNN's fast kernels read whole vectors of channels, and a picture has three.

#include "cg/Builders/Tensors.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_SIMPLIFYCONVOLUTIONS
#include "cg/Passes.h.inc"

namespace {

constexpr int64_t fewestFastChannels = 16;

/// A convolution whose windows tile its input is a matmul. Its input is a matrix with a row for
/// each patch, its filter one with a row for each output channel, and its output one with a row for
/// each patch again.
class Patches {
public:
  Patches(Operation *op, ConvolutionAttr routine, Value input, Value filter, Value output)
      : b(op->getLoc(), op), routine(routine), inputShape(getShape(input)),
        filterShape(getShape(filter)), outputShape(getShape(output)), grid(outputShape) {
    grid.erase(grid.begin() + 1);
  }

  bool tileTheInput() const {
    return routine.getGroups() == 1 && filterShape[1].max() < fewestFastChannels &&
           filterShape.drop_front(2) == asSizes(routine.getStrides()) &&
           getNumElements(filterShape.drop_front(2)) != 1 && filterShape[1].min() > 0 &&
           llvm::all_of(routine.getPadding().asArrayRef(), [](int64_t pad) { return pad == 0; }) &&
           llvm::all_of(routine.getDilations().asArrayRef(), [](int64_t gap) { return gap == 1; });
  }

  Value convolve(Value input, Value filter, Type element) {
    Value rows = multiply(fromInput(input), transpose(fromFilter(filter)), element);
    IndexSpace space(b.getContext());
    Index index = space.addVariables(outputShape);
    AffineExpr channel = index[1];
    index.erase(index.begin() + 1);
    return createView(b, b.getLoc(), rows, outputShape,
                      {space.getConstant(0), space.flatten(index, grid), channel});
  }

  Value getFilterGradient(Value gradient, Value input) {
    Value rows =
        multiply(transpose(fromOutput(gradient)), fromInput(input), getElementTypeOrSelf(input));
    return createReshape(b, b.getLoc(), rows, filterShape);
  }

  /// What no patch covers has no gradient.
  Value getInputGradient(Value gradient, Value filter) {
    Type element = getElementTypeOrSelf(filter);
    Value rows = multiply(fromOutput(gradient), fromFilter(filter), element);
    Shape covered(inputShape), low(covered.size(), 0), high = low;
    for (size_t side : llvm::seq<size_t>(2, covered.size())) {
      covered[side] = outputShape[side] * filterShape[side];
      high[side] = inputShape[side] - covered[side];
    }
    IndexSpace space(b.getContext());
    Index index = space.addVariables(covered), patch{index[0]}, tap{index[1]};
    for (size_t side : llvm::seq<size_t>(2, covered.size())) {
      patch.push_back(floorDiv(index[side], filterShape[side]));
      tap.push_back(index[side] % filterShape[side]);
    }
    Value part = createView(b, b.getLoc(), rows, covered,
                            {space.getConstant(0), space.flatten(patch, grid),
                             space.flatten(tap, filterShape.drop_front())});
    return createPad(b, b.getLoc(), part, low, high, b.getZeroAttr(element));
  }

private:
  Value fromInput(Value input) {
    IndexSpace space(b.getContext());
    Shape shape{1, getNumElements(grid), getNumElements(filterShape.drop_front())};
    Index i = space.addVariables(shape), patch = space.unflatten(i[1], grid),
          tap = space.unflatten(i[2], filterShape.drop_front()), index{patch[0], tap[0]};
    for (size_t side : llvm::seq<size_t>(1, grid.size()))
      index.push_back(patch[side] * filterShape[side + 1] + tap[side]);
    return createView(b, b.getLoc(), input, shape, index);
  }

  Value fromFilter(Value filter) {
    return createReshape(b, b.getLoc(), filter,
                         {1, filterShape[0], getNumElements(filterShape.drop_front())});
  }

  Value fromOutput(Value output) {
    IndexSpace space(b.getContext());
    Shape shape{1, getNumElements(grid), filterShape[0]};
    Index i = space.addVariables(shape), index = space.unflatten(i[1], grid);
    index.insert(index.begin() + 1, i[2]);
    return createView(b, b.getLoc(), output, shape, index);
  }

  Value transpose(Value matrix) { return createTranspose(b, b.getLoc(), matrix); }

  Value multiply(Value lhs, Value rhs, Type element) {
    return MatmulOp::create(b, getTensorType({1, getShape(lhs)[1], getShape(rhs)[2]}, element), lhs,
                            rhs, /*bias=*/Value(),
                            MatmulAttr::get(b.getContext(), routine.getTf32()));
  }

  ImplicitLocOpBuilder b;
  ConvolutionAttr routine;
  ArrayRef<Size> inputShape, filterShape, outputShape;
  /// The batch, and the number of patches along each side.
  Shape grid;
};

/// The matmul for `op`, or null.
Value restateAsMatmul(Operation *op) {
  if (auto forward = dyn_cast<ConvolutionOp>(op)) {
    Patches patches(op, forward.getRoutine(), forward.getInput(), forward.getFilter(), forward);
    return patches.tileTheInput() ? patches.convolve(forward.getInput(), forward.getFilter(),
                                                     getElementTypeOrSelf(forward.getType()))
                                  : Value();
  }
  auto call = dyn_cast<AnyRoutineOp>(op);
  auto backward = call ? dyn_cast<ConvolutionGradientAttr>(call.getRoutine()) : nullptr;
  if (!backward)
    return {};
  Value gradient = op->getOperand(0), other = op->getOperand(1), wanted = op->getResult(0);
  bool ofFilter = backward.getFilter();
  Patches patches(op, backward.getConvolution(), ofFilter ? other : wanted,
                  ofFilter ? wanted : other, gradient);
  if (!patches.tileTheInput())
    return {};
  return ofFilter ? patches.getFilterGradient(gradient, other)
                  : patches.getInputGradient(gradient, other);
}

constexpr int64_t pictureChannels = 3, paddedChannels = 4;

/// Whether `op` reads a picture on tensor cores. Its input must be copied in any case, to put the
/// channels last. With symbolic sizes, cg's own kernel takes it.
bool readsPicture(ConvolutionOp op) {
  // Padding the filter costs a launch, and the picture must stay within what cuDNN can index.
  constexpr int64_t fewestElements = 1 << 19, mostElements = INT32_MAX / 4;
  ArrayRef<Size> shape = getShape(op.getInput());
  return op.getRoutine().getGroups() == 1 && shape[1] == pictureChannels && areConstant(shape) &&
         getNumElements(shape).min() >= fewestElements &&
         getNumElements(shape).max() <= mostElements &&
         (isHalf(getElementTypeOrSelf(op.getInput())) || op.getRoutine().getTf32());
}

void padChannels(ConvolutionOp op) {
  Shape low(op.getType().getRank(), 0), high = low;
  high[1] = paddedChannels - pictureChannels;
  OpBuilder builder(op);
  for (OpOperand &operand : op->getOpOperands())
    operand.set(createPad(builder, op.getLoc(), operand.get(), low, high,
                          builder.getZeroAttr(getElementTypeOrSelf(operand.get()))));
}

struct SimplifyConvolutions : impl::SimplifyConvolutionsBase<SimplifyConvolutions> {
  void runOnTensors() override {
    IRRewriter rewriter(&getContext());
    for (Operation &op : llvm::make_early_inc_range(getOperation().front())) {
      if (Value result = restateAsMatmul(&op))
        rewriter.replaceOp(&op, result);
      else if (auto convolution = dyn_cast<ConvolutionOp>(op);
               convolution && readsPicture(convolution))
        padChannels(convolution);
    }
  }
};

} // namespace
} // namespace cg
