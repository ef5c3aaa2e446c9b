// Matrix products, convolutions and attention.

#include "Call.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <cmath>

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg::aten {
namespace {

/// The product of two matrices, or of two batches of one shape.
Tensor multiply(Call &call, Tensor lhs, Tensor rhs, Type dtype) {
  if (lhs.getRank() < 2 || lhs.getRank() != rhs.getRank() || lhs.dtype != rhs.dtype) {
    call.refuse("its operands differ in rank or dtype");
    return lhs;
  }
  Shape shape(lhs.getShape());
  int64_t batch = getNumElements(lhs.getShape().drop_back(2)), rows = shape[shape.size() - 2];
  int64_t columns = rhs.getShape().back(), depth = std::exchange(shape.back(), columns);
  if (!lhs.isFloat()) {
    Tensor products = call.map(
        {batch, rows, depth, columns},
        {call.reshape(lhs, {batch, rows, depth, 1}), call.reshape(rhs, {batch, 1, depth, columns})},
        [](ImplicitLocOpBuilder &, Scalars in) { return in[0] * in[1]; });
    return call.reshape(call.reduce(getSumKind(lhs.dtype), products, 2), shape);
  }
  Value product =
      MatmulOp::create(call.b, RankedTensorType::get({batch, rows, columns}, dtype),
                       call.reshape(lhs, {batch, rows, depth}).value,
                       call.reshape(rhs, {batch, depth, columns}).value,
                       MatmulAttr::get(call.b.getContext(),
                                       lhs.dtype.isF32() && call.hasSetting("aten.matmul_tf32")));
  return call.reshape({product, dtype}, shape);
}

/// `beta * bias + alpha * product`. With a `beta` of 0, a NaN in the bias has no effect.
Results multiplyAdd(Call &call) {
  Type dtype = call.getDtype(), wide = getAccumulatorType(dtype);
  // An unscaled product may overflow a half type.
  Tensor product =
      multiply(call, call.tensor(1), call.tensor(2), call.number(4) == 1 ? dtype : wide);
  return {call.map({product, call.tensor(0), call.tensor(3), call.tensor(4)}, [&](Scalars in) {
    Scalar scaled = in[0].to(wide) * in[3].to(wide);
    return (call.number(3) == 0 ? scaled : scaled + in[1].to(wide) * in[2].to(wide)).to(dtype);
  })};
}

struct Convolution {
  Tensor input, filter;
  Shape strides, padding, dilations, result;
  int64_t groups;
};

/// A transposed convolution is a plain one of the input with gaps, by the mirrored filter.
void undoTransposition(Call &call, Convolution &c) {
  Shape filter(c.filter.getShape()), spread(c.input.getShape()), offsets{0, 0}, steps{1, 1},
      window = spread;
  Index inFilter = call.getVariables(filter.size()), inSpread = inFilter;
  int64_t inputs = filter[0] / c.groups, outputs = filter[1];
  inFilter[0] = inSpread[0].floorDiv(outputs) * inputs + inSpread[1];
  inFilter[1] = inSpread[0] % outputs;
  filter[0] = outputs * c.groups;
  filter[1] = inputs;
  for (size_t i : llvm::seq(c.strides.size())) {
    int64_t reach = c.dilations[i] * (filter[i + 2] - 1);
    inFilter[i + 2] = filter[i + 2] - 1 - inFilter[i + 2];
    window[i + 2] = c.result[i + 2] + reach;
    spread[i + 2] = window[i + 2] + 2 * c.padding[i];
    offsets.push_back(reach);
    steps.push_back(std::exchange(c.strides[i], 1));
    inSpread[i + 2] = inSpread[i + 2] + std::exchange(c.padding[i], 0);
  }
  Tensor zeros = call.full(spread, c.input.dtype, 0);
  Value gapped = tensor::InsertSliceOp::create(call.b, zeros.value.getType(), c.input.value,
                                               zeros.value, ValueRange(), ValueRange(),
                                               ValueRange(), offsets, c.input.getShape(), steps);
  c.input = call.view(zeros.with(gapped), window, inSpread);
  c.filter = call.view(c.filter, filter, inFilter);
}

Results convolve(Call &call) {
  Tensor input = call.tensor(0), filter = call.tensor(1);
  int64_t rank = input.getRank();
  if (rank < 3 || rank > 5 || filter.getRank() != rank || std::ssize(call.getShape()) != rank ||
      !input.isFloat() || input.dtype != filter.dtype || input.getSize() == 0 ||
      filter.getSize() == 0 || call.integer(8) < 1)
    return call.refuse("cg convolves non-empty floating-point tensors in one to three dimensions");
  Convolution c{input,
                filter,
                call.integers(3, rank - 2),
                call.integers(4, rank - 2),
                call.integers(5, rank - 2),
                Shape(call.getShape()),
                call.integer(8)};
  if (call.integer(6))
    undoTransposition(call, c);
  if (rank == 3) {
    for (Tensor *x : {&c.input, &c.filter})
      *x = call.reshape(*x, {x->getShape()[0], x->getShape()[1], 1, x->getShape()[2]});
    c.result.insert(c.result.begin() + 2, 1);
    c.strides.insert(c.strides.begin(), 1);
    c.padding.insert(c.padding.begin(), 0);
    c.dilations.insert(c.dilations.begin(), 1);
  }
  ImplicitLocOpBuilder &b = call.b;
  auto routine = ConvolutionAttr::get(
      b.getContext(), b.getDenseI64ArrayAttr(c.strides), b.getDenseI64ArrayAttr(c.padding),
      b.getDenseI64ArrayAttr(c.dilations), c.groups,
      input.dtype.isF32() && call.hasSetting("aten.convolution_tf32"));
  Tensor result = input.with(ConvolutionOp::create(b, RankedTensorType::get(c.result, input.dtype),
                                                   c.input.value, c.filter.value, routine));
  if (!call.has(2))
    return {result};
  Shape channels(c.result.size() - 1, 1);
  channels[0] = c.result[1];
  Type wide = getAccumulatorType(input.dtype);
  return {call.map({result, call.reshape(call.tensor(2), channels)},
                   [&](Scalars in) { return (in[0].to(wide) + in[1].to(wide)).to(input.dtype); })};
}

/// Where the arguments are in one of PyTorch's attention kernels.
struct AttentionArguments {
  std::optional<size_t> bias;
  size_t dropout, causal, scale;
};

/// The log of each row's sum of weights, which a backward pass needs. Some kernels pad the rows.
Tensor getLogSumExp(Call &call, Tensor bias, double scale, bool isCausal) {
  Tensor query = call.tensor(0), key = call.tensor(1);
  Dimensions q = query.getShape(), k = key.getShape();
  Type wide = getAccumulatorType(query.dtype);
  Index i = call.getVariables(4);
  Tensor keys =
      call.view(key, {q[0], q[1], k[3], k[2]}, {i[0], i[1].floorDiv(q[1] / k[1]), i[3], i[2]});
  Tensor products = multiply(call, query, keys, wide);
  Tensor scores = call.map(products.getShape(), {products, bias ? bias : call.full({}, wide, 0)},
                           [&](ImplicitLocOpBuilder &b, Scalars in) {
                             Scalar score = in[0] * scale + in[1].to(wide);
                             return isCausal ? select(getPosition(b, 3) <= getPosition(b, 2), score,
                                                      score.like(-INFINITY))
                                             : score;
                           });
  Tensor largest = call.reduce(Kind::maximumf, scores, 3);
  Tensor weights =
      call.map({scores, largest}, [](Scalars in) { return (in[0] - in[1]).apply<math::ExpOp>(); });
  Tensor rows = call.map({largest, call.reduce(Kind::addf, weights, 3)}, [](Scalars in) {
    return select(in[0] == -INFINITY, in[0].like(0), in[0] + in[1].apply<math::LogOp>());
  });
  int64_t spare = std::max<int64_t>(getNumElements(call.getShape(1)) / (q[0] * q[1]) - q[2], 0);
  return rows.with(createPad(call.b, call.b.getLoc(), rows.value, {0, 0, 0, 0}, {0, 0, spare, 0},
                             call.b.getFloatAttr(wide, INFINITY)));
}

Results attend(Call &call, AttentionArguments at) {
  Tensor query = call.tensor(0), key = call.tensor(1), value = call.tensor(2);
  if (llvm::any_of(ArrayRef{query, key, value},
                   [](Tensor x) { return x.getRank() != 4 || x.getSize() == 0; }))
    return call.refuse("cg attends over non-empty tensors of rank 4");
  if (call.number(at.dropout) != 0)
    return call.refuse("it has dropout");
  Dimensions q = query.getShape();
  int64_t keys = key.getShape()[2];
  bool isCausal = call.integer(at.causal);
  // The one kernel without a bias aligns its causal mask at the last key.
  if (isCausal && !at.bias && q[2] != keys)
    return call.refuse("its causal mask is aligned at the last key");
  Tensor bias = at.bias ? call.tensor(*at.bias) : Tensor();
  if (bias && !bias.isFloat())
    return call.refuse("its mask is not additive");
  if (bias)
    bias = call.broadcast(bias, {q[0], q[1], q[2], keys});
  double scale = call.has(at.scale) ? call.number(at.scale) : 1 / std::sqrt(q[3]);
  auto routine = AttentionAttr::get(call.b.getContext(), call.b.getF64FloatAttr(scale), isCausal);
  Results results{
      query.with(AttentionOp::create(call.b, RankedTensorType::get(call.getShape(), query.dtype),
                                     query.value, key.value, value.value, bias.value, routine))};
  // The results after the second describe dropout and ragged batches.
  for (unsigned result = 1; result < call.op.getNumResults(); ++result)
    results.push_back(result == 1 && call.isUsed(1) && getNumElements(call.getShape(1)) > 0
                          ? getLogSumExp(call, bias, scale, isCausal)
                          : call.full(call.getShape(result), call.getDtype(result), 0));
  return results;
}

} // namespace

void addRoutines(Lowerings &table) {
  auto attention = [](AttentionArguments at) {
    return [=](Call &call) { return attend(call, at); };
  };
  table.insert(
      table.end(),
      {
          {"mm bmm", "tt",
           [](Call &call) {
             return Results{multiply(call, call.tensor(0), call.tensor(1), call.getDtype())};
           }},
          {"addmm baddbmm", "tttff", multiplyAdd},
          {"convolution", "ttt?IIIiIi", convolve},
          {"_scaled_dot_product_flash_attention", "tttfi_f?", attention({std::nullopt, 3, 4, 6})},
          {"_scaled_dot_product_flash_attention_for_cpu", "tttfit?f?", attention({5, 3, 4, 6})},
          {"_scaled_dot_product_efficient_attention", "tttt?_fif?", attention({3, 5, 6, 7})},
          {"_scaled_dot_product_cudnn_attention", "tttt?_fi_f?", attention({3, 5, 6, 8})},
      });
}

} // namespace cg::aten
