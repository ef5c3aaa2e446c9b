// Pooling, as a reduction over a view of sliding windows.

#include "Call.h"
#include "cg/Analysis/Reductions.h"
#include "cg/Builders/Tensors.h"

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg::aten {
namespace {

/// A tensor of windows has the dimensions of the result, and then those of one window.
struct Windows {
  Windows(Call &call, size_t spatial)
      : call(call), rank(call.getShape().size()), first(rank - spatial) {
    if (rank <= spatial || call.tensor("self").getShape().size() != rank)
      call.refuse("its ranks do not agree");
  }

  Tensor reduce(Kind kind, Tensor windows) const {
    return call.reduce(
        kind, windows,
        llvm::to_vector(llvm::seq<int64_t>(static_cast<int64_t>(rank), windows.getRank())));
  }

  Call &call;
  size_t rank, first;
};

struct SlidingWindows : Windows {
  SlidingWindows(Call &call, size_t spatial)
      : Windows(call, spatial), kernel(call.sizes("kernel_size", spatial)),
        strides(call.sizes("stride").empty() ? kernel : call.sizes("stride", spatial)),
        padding(call.sizes("padding", spatial)),
        dilations(call.takes("dilation") ? call.sizes("dilation", spatial) : Shape(spatial, 1)) {}

  /// Places outside `x` hold the identity of `kind`.
  Tensor slide(Tensor x, Kind kind) const {
    Shape shape(call.getShape()), low(rank, 0), high(rank, 0);
    llvm::append_range(shape, kernel);
    Index variables = call.getVariables(shape.size()), index = call.getVariables(rank);
    for (size_t i : llvm::seq(kernel.size())) {
      size_t dimension = first + i;
      Size reach = (shape[dimension] - 1) * strides[i] + (kernel[i] - 1) * dilations[i] + 1;
      Size excess = maximum(reach - padding[i] - x.getShape()[dimension], 0);
      low[dimension] = padding[i];
      // More padding than is read does no harm, and keeps a symbolic size simple.
      high[dimension] =
          !excess.isConstant() && isKnownAtMost(excess, padding[i]) ? padding[i] : excess;
      index[dimension] = index[dimension] * strides[i] + variables[rank + i] * dilations[i];
    }
    Value padded = createPad(call.b, call.b.getLoc(), x.value, low, high,
                             getIdentity(kind, getSignless(x.dtype)));
    return call.view(x.with(padded), shape, index);
  }

  Shape kernel, strides, padding, dilations;
};

/// Windows that divide the input evenly, from `i * input / output` on. They differ in size.
struct AdaptiveWindows : Windows {
  AdaptiveWindows(Call &call, size_t spatial) : Windows(call, spatial) {
    if (call.tensor("self").getSize() == 0)
      call.refuse("it pools an empty tensor");
  }

  Size getInput(size_t dimension) const { return call.tensor("self").getShape()[dimension]; }

  Scalar getSize(ImplicitLocOpBuilder &b, size_t dimension) const {
    Scalar input = getInteger(b, getInput(dimension)),
           output = getInteger(b, call.getShape()[dimension]);
    Scalar scaled = getPosition(b, static_cast<int64_t>(dimension)) * input;
    return (scaled + input + output - 1) / output - scaled / output;
  }

  Tensor slide(Tensor x, Kind kind) const {
    Shape shape(call.getShape()), high(rank, 0);
    Index index = call.getVariables(rank);
    for (size_t dimension : llvm::seq(first, rank)) {
      Size input = getInput(dimension), output = shape[dimension];
      high[dimension] = isKnownMultiple(input, output) ? 0 : 2;
      index[dimension] =
          floorDiv(index[dimension] * input, output) + call.b.getAffineDimExpr(shape.size());
      shape.push_back(input / output + high[dimension]);
    }
    TypedAttr identity = getIdentity(kind, getSignless(x.dtype));
    Value padded = createPad(call.b, call.b.getLoc(), x.value, Shape(rank, 0), high, identity);
    Tensor windows = call.view(x.with(padded), shape, index);
    if (padded == x.value)
      return windows;
    return call.map(shape, windows, [&](ImplicitLocOpBuilder &b, Scalars in) {
      Scalar element = in[0], outside{&b, arith::ConstantOp::create(b, identity), x.dtype};
      for (size_t dimension : llvm::seq(first, rank))
        element = select(getPosition(b, static_cast<int64_t>(rank + dimension - first)) <
                             getSize(b, dimension),
                         element, outside);
      return element;
    });
  }
};

template <typename AnyWindows>
Results poolMaximum(Call &call, const AnyWindows &windows) {
  if (!call.refusal.empty())
    return {};
  Tensor x = call.tensor("self");
  Kind kind = getExtremumKind(x.dtype, /*isMaximum=*/true);
  Tensor values = windows.slide(x, kind), best = windows.reduce(kind, values);
  if (!call.isUsed(1))
    return {best};
  Tensor positions = call.map(x.getShape(), {}, [&](ImplicitLocOpBuilder &b, Scalars) {
    return getFlatPosition(b, x.getShape(), windows.first);
  });
  Tensor candidates =
      call.map({values, best, windows.slide(positions, Kind::mins)}, [](Scalars in) {
        return select((in[0] == in[1]) | (in[0] != in[0]), in[2], getInteger(*in[0].b, INT64_MAX));
      });
  return {best, windows.reduce(Kind::mins, candidates)};
}

template <typename AnyWindows>
Tensor sumWindows(Call &call, const AnyWindows &windows) {
  Tensor x = call.convert(call.tensor("self"), getAccumulatorType(call.getDtype()));
  Kind kind = getSumKind(x.dtype);
  return call.reshape(windows.reduce(kind, windows.slide(x, kind)), call.getShape());
}

Results poolAverage(Call &call, size_t spatial) {
  SlidingWindows windows(call, spatial);
  if (!call.refusal.empty())
    return {};
  Tensor x = call.tensor("self"), sums = sumWindows(call, windows);
  return {call.map(call.getShape(), sums, [&](ImplicitLocOpBuilder &b, Scalars in) {
    Scalar count = getInteger(b, call.has("divisor_override") ? call.size("divisor_override") : 1);
    for (size_t i = 0; i < spatial && !call.has("divisor_override"); ++i) {
      auto dimension = static_cast<int64_t>(windows.first + i);
      Size counted = call.integer("count_include_pad") ? windows.padding[i] : 0;
      Scalar start = getPosition(b, dimension) * getInteger(b, windows.strides[i]) -
                     getInteger(b, windows.padding[i]);
      Scalar end = minimum(start + getInteger(b, windows.kernel[i]),
                           getInteger(b, x.getShape()[dimension] + counted));
      count = count * (end - maximum(start, getInteger(b, -counted)));
    }
    return in[0] / count.to(sums.dtype);
  })};
}

Results poolAdaptively(Call &call, size_t spatial) {
  AdaptiveWindows windows(call, spatial);
  if (!call.refusal.empty())
    return {};
  Tensor sums = sumWindows(call, windows);
  return {call.map(call.getShape(), sums, [&](ImplicitLocOpBuilder &b, Scalars in) {
    Scalar count = getInteger(b, 1);
    for (size_t dimension : llvm::seq(windows.first, windows.rank))
      count = count * windows.getSize(b, dimension);
    return in[0] / count.to(sums.dtype);
  })};
}

} // namespace

void addPooling(Lowerings &table) {
  std::string sliding = "Tensor self, int[] kernel_size, int[] stride, int[] padding, ";
  std::string maximum = sliding + "int[] dilation, any ceil_mode";
  std::string average = sliding + "any ceil_mode, bool count_include_pad, int? divisor_override";
  std::string adaptive = "Tensor self, any output_size";
  table.insert(
      table.end(),
      {
          {"max_pool2d max_pool2d_with_indices", maximum,
           [](Call &call) { return poolMaximum(call, SlidingWindows(call, 2)); }},
          {"max_pool3d max_pool3d_with_indices", maximum,
           [](Call &call) { return poolMaximum(call, SlidingWindows(call, 3)); }},
          {"adaptive_max_pool2d", adaptive,
           [](Call &call) { return poolMaximum(call, AdaptiveWindows(call, 2)); }},
          {"adaptive_max_pool3d", adaptive,
           [](Call &call) { return poolMaximum(call, AdaptiveWindows(call, 3)); }},
          {"_adaptive_avg_pool2d", adaptive, [](Call &call) { return poolAdaptively(call, 2); }},
          {"_adaptive_avg_pool3d", adaptive, [](Call &call) { return poolAdaptively(call, 3); }},
          {"avg_pool2d", average, [](Call &call) { return poolAverage(call, 2); }},
          {"avg_pool3d", average, [](Call &call) { return poolAverage(call, 3); }},
      });
}

} // namespace cg::aten
