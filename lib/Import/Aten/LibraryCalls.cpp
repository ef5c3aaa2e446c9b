// Matmuls and convolutions.

#include "Call.h"
#include "cg/Analysis/Cudnn.h"
#include "cg/Analysis/Reductions.h"
#include "cg/Builders/Decompositions.h"

using namespace mlir;

namespace cg::aten {
namespace {

/// The matmul of two matrices, or of two batches of one shape.
Tensor multiply(Call &call, Tensor lhs, Tensor rhs, Type dtype, Tensor bias = {}) {
  if (lhs.getRank() < 2 || lhs.getRank() != rhs.getRank() || lhs.dtype != rhs.dtype) {
    call.refuse("its operands differ in rank or dtype");
    return lhs;
  }
  Shape shape(lhs.getShape());
  Size batch = getNumElements(lhs.getShape().drop_back(2)), rows = shape[shape.size() - 2];
  Size columns = rhs.getShape().back(), depth = std::exchange(shape.back(), columns);
  Shape rhsShape = shape;
  rhsShape[shape.size() - 2] = depth;
  rhs = call.coerce(rhs, rhsShape);
  if (!lhs.isFloat()) {
    lhs = call.convert(lhs, dtype);
    rhs = call.convert(rhs, dtype);
    Tensor products = call.map(
        {batch, rows, depth, columns},
        {call.reshape(lhs, {batch, rows, depth, 1}), call.reshape(rhs, {batch, 1, depth, columns})},
        [](ImplicitLocOpBuilder &, Scalars in) { return in[0] * in[1]; });
    return call.reshape(call.reduce(getSumKind(dtype), products, 2), shape);
  }
  Value product =
      MatmulOp::create(call.b, getTensorType({batch, rows, columns}, dtype),
                       call.reshape(lhs, {batch, rows, depth}).value,
                       call.reshape(rhs, {batch, depth, columns}).value,
                       bias ? call.reshape(bias, {1, 1, columns}).value : Value(),
                       MatmulAttr::get(call.b.getContext(),
                                       lhs.dtype.isF32() && call.hasSetting("aten.matmul_tf32")));
  if (call.op.getNoCudnn())
    product.getDefiningOp()->setDiscardableAttr(noCudnnAttrName, call.b.getUnitAttr());
  return call.reshape({product, dtype}, shape);
}

/// Vectors count as matrices, and the batches of the two operands are broadcast.
Tensor multiplyAny(Call &call, Tensor lhs, Tensor rhs) {
  if (lhs.getRank() == 1)
    lhs = call.reshape(lhs, {1, lhs.getSize()});
  if (rhs.getRank() == 1)
    rhs = call.reshape(rhs, {rhs.getSize(), 1});
  if (lhs.getRank() == 0 || rhs.getRank() == 0) {
    call.refuse("its sizes do not agree");
    return lhs;
  }
  Shape batch = getBroadcastShape(lhs.getShape().drop_back(2), rhs.getShape().drop_back(2));
  auto spread = [&](Tensor x) {
    Shape shape = batch;
    llvm::append_range(shape, x.getShape().take_back(2));
    return call.broadcast(x, shape);
  };
  lhs = spread(lhs);
  return multiply(call, lhs, spread(rhs), call.getDtype());
}

/// `beta * self + alpha * (mat1 @ mat2)`. With a `beta` of 0, a NaN in `self` has no effect.
Results multiplyAdd(Call &call) {
  Type dtype = call.getDtype(), wide = getAccumulatorType(dtype);
  Tensor bias = call.tensor("self");
  // As in PyTorch, cuBLASLt adds a bias to half matrices before it rounds them.
  if (isHalf(dtype) && bias.dtype == dtype && call.number("beta") == 1 &&
      call.number("alpha") == 1 && call.getShape().size() == 2 &&
      bias.getShape() == call.getShape().take_back() && call.tensor("mat1").getRank() == 2 &&
      call.tensor("mat1").getShape()[1].min() > 0)
    return {multiply(call, call.tensor("mat1"), call.tensor("mat2"), dtype, bias)};
  // An unscaled product may overflow a half type.
  Tensor product = multiply(call, call.tensor("mat1"), call.tensor("mat2"),
                            call.number("alpha") == 1 ? dtype : wide);
  return {call.map(
      {product, call.tensor("self"), call.tensor("beta"), call.tensor("alpha")}, [&](Scalars in) {
        Scalar scaled = in[0].to(wide) * in[3].to(wide);
        return (call.number("beta") == 0 ? scaled : scaled + in[1].to(wide) * in[2].to(wide))
            .to(dtype);
      })};
}

struct Convolution {
  Tensor input, filter;
  Integers strides, padding, dilations;
  Shape result;
  int64_t groups;
};

/// A transposed convolution is a plain one of the input with gaps, by the mirrored filter.
void undoTransposition(Call &call, Convolution &c) {
  Shape filter(c.filter.getShape()), spread(c.input.getShape()), offsets{0, 0}, steps{1, 1},
      window = spread;
  Index inFilter = call.getVariables(filter.size()), inSpread = inFilter;
  Size inputs = filter[0] / c.groups, outputs = filter[1];
  inFilter[0] = floorDiv(inSpread[0], outputs) * inputs + inSpread[1];
  inFilter[1] = inSpread[0] % outputs;
  filter[0] = outputs * c.groups;
  filter[1] = inputs;
  for (size_t i : llvm::seq(c.strides.size())) {
    Size reach = c.dilations[i] * (filter[i + 2] - 1);
    inFilter[i + 2] = filter[i + 2] - 1 - inFilter[i + 2];
    window[i + 2] = c.result[i + 2] + reach;
    spread[i + 2] = window[i + 2] + 2 * c.padding[i];
    offsets.push_back(reach);
    steps.push_back(std::exchange(c.strides[i], 1));
    inSpread[i + 2] = inSpread[i + 2] + std::exchange(c.padding[i], 0);
  }
  Tensor gapped = call.insert(c.input, call.full(spread, c.input.dtype, 0), offsets, steps);
  c.input = call.view(gapped, window, inSpread);
  c.filter = call.view(c.filter, filter, inFilter);
}

ConvolutionAttr describe(Call &call, Dimensions strides, Dimensions padding, Dimensions dilations,
                         int64_t groups) {
  ImplicitLocOpBuilder &b = call.b;
  return ConvolutionAttr::get(b.getContext(), b.getDenseI64ArrayAttr(strides),
                              b.getDenseI64ArrayAttr(padding), b.getDenseI64ArrayAttr(dilations),
                              groups,
                              call.getDtype().isF32() && call.hasSetting("aten.convolution_tf32"));
}

/// The shapes of a convolution's input and result, in the forms that its verifier expects.
std::pair<Shape, Shape> getShapes(Call &call, Sizes input, Sizes filter, ConvolutionAttr routine) {
  if (routine.getGroups() < 1 || input.size() != filter.size() ||
      llvm::any_of(routine.getStrides().asArrayRef(), [](int64_t step) { return step < 1; })) {
    call.refuse("its ranks do not agree, or its groups or strides are not positive");
    return {Shape(input), Shape(input)};
  }
  if (!isKnownMultiple(filter[0], routine.getGroups()))
    call.fix(filter[0]);
  Shape read(input), result{input[0], filter[0]};
  read[1] = filter[1] * routine.getGroups();
  for (int64_t i : llvm::seq(routine.getStrides().size())) {
    Size room = input[i + 2] + 2 * routine.getPadding()[i] -
                routine.getDilations()[i] * (filter[i + 2] - 1) - 1;
    call.require(room, "its window is larger than its input");
    result.push_back(call.refusal.empty() ? room / routine.getStrides()[i] + 1 : 1);
  }
  return {read, result};
}

Results convolve(Call &call) {
  Tensor input = call.tensor("input"), filter = call.tensor("weight");
  int64_t rank = input.getRank();
  if (rank < 3 || rank > 5 || filter.getRank() != rank || std::ssize(call.getShape()) != rank ||
      !input.isFloat() || input.dtype != filter.dtype || input.getSize() == 0 ||
      filter.getSize() == 0 || call.integer("groups") < 1)
    return call.refuse("cg convolves non-empty floating-point tensors in one to three dimensions");
  Convolution c{input,
                filter,
                call.integers("stride", rank - 2),
                call.integers("padding", rank - 2),
                call.integers("dilation", rank - 2),
                Shape(call.getShape()),
                call.integer("groups")};
  if (call.integer("transposed")) {
    if (!isKnownMultiple(filter.getShape()[0], c.groups))
      call.fix(filter.getShape()[0]);
    undoTransposition(call, c);
  }
  if (rank == 3) {
    for (Tensor *x : {&c.input, &c.filter})
      *x = call.reshape(*x, {x->getShape()[0], x->getShape()[1], 1, x->getShape()[2]});
    c.result.insert(c.result.begin() + 2, 1);
    c.strides.insert(c.strides.begin(), 1);
    c.padding.insert(c.padding.begin(), 0);
    c.dilations.insert(c.dilations.begin(), 1);
  }
  ConvolutionAttr routine = describe(call, c.strides, c.padding, c.dilations, c.groups);
  auto [read, written] = getShapes(call, c.input.getShape(), c.filter.getShape(), routine);
  c.input = call.coerce(c.input, read);
  if (!call.refusal.empty() || !call.unfixed.empty())
    return {};
  auto op = ConvolutionOp::create(call.b, getTensorType(written, input.dtype), c.input.value,
                                  c.filter.value, routine);
  Tensor result =
      call.coerce(input.with(call.op.getNoCudnn() ? decompose(call.b, op) : op), c.result);
  if (!call.has("bias"))
    return {result};
  Shape channels(c.result.size() - 1, 1);
  channels[0] = c.result[1];
  Type wide = getAccumulatorType(input.dtype);
  return {call.map({result, call.reshape(call.tensor("bias"), channels)},
                   [&](Scalars in) { return (in[0].to(wide) + in[1].to(wide)).to(input.dtype); })};
}

/// The gradient of the filter, where `other` is the input, or of the input, where it is the filter.
Results getConvolutionGradient(Call &call) {
  Tensor gradient = call.tensor("gradient");
  if (!isCudnnConvolution(CudnnOperation::ConvolutionGradient,
                          {gradient.value.getType(), call.tensor("other").value.getType(),
                           call.op.getResult(0).getType()}))
    return call.refuse("cuDNN does not take these sizes or this dtype");
  size_t spatial = gradient.getRank() - 2;
  auto convolution =
      describe(call, call.integers("stride", spatial), call.integers("padding", spatial),
               call.integers("dilation", spatial), call.integer("groups"));
  auto routine = ConvolutionGradientAttr::get(
      call.b.getContext(), convolution, call.integer("of_filter"),
      /*unordered=*/!call.op.getOrdered() && !call.hasSetting("aten.convolution_ordered"));
  Tensor other = call.tensor("other");
  bool ofFilter = routine.getFilter();
  auto [read, written] = getShapes(call, ofFilter ? other.getShape() : call.getShape(),
                                   ofFilter ? call.getShape() : other.getShape(), convolution);
  SmallVector<Value> inputs{call.coerce(gradient, written).value,
                            (ofFilter ? call.coerce(other, read) : other).value};
  Type type = getTensorType(ofFilter ? call.getShape() : Sizes(read), call.getDtype());
  return {gradient.with(AnyRoutineOp::create(call.b, type, inputs, routine, nullptr).getResult(0))};
}

} // namespace

void addLibraryCalls(Lowerings &table) {
  table.insert(table.end(),
               {
                   {"mm bmm", "Tensor self, Tensor other",
                    [](Call &call) {
                      return Results{multiply(call, call.tensor("self"), call.tensor("other"),
                                              call.getDtype())};
                    }},
                   {"matmul", "Tensor self, Tensor other",
                    [](Call &call) {
                      return Results{multiplyAny(call, call.tensor("self"), call.tensor("other"))};
                    }},
                   {"addmm baddbmm",
                    "Tensor self, Tensor mat1, Tensor mat2, float beta, float alpha", multiplyAdd},
                   {"convolution",
                    "Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] "
                    "dilation, bool transposed, int[] output_padding, int groups",
                    convolve},
                   {"cg.convolution_gradient",
                    "Tensor gradient, Tensor other, int[] shape, int[] stride, int[] padding, "
                    "int[] dilation, int groups, bool of_filter",
                    getConvolutionGradient},
               });
}

} // namespace cg::aten
