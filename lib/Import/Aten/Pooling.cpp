// Pooling, as a reduction over a view of sliding windows.

#include "Call.h"

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg::aten {
namespace {

struct Windows {
  /// `dilationArgument` may be past the last one.
  Windows(Call &call, size_t spatial, size_t dilationArgument)
      : call(call), kernel(call.integers(1, spatial)),
        strides(call.integers(2).empty() ? kernel : call.integers(2, spatial)),
        padding(call.integers(3, spatial)),
        dilations(call.has(dilationArgument) ? call.integers(dilationArgument, spatial)
                                             : Shape(spatial, 1)),
        rank(call.getShape().size()), first(rank - spatial) {
    if (rank <= spatial || call.tensor(0).getShape().size() != rank)
      call.refuse("its ranks do not agree");
  }

  /// The result's dimensions, then the kernel's. Places outside `x` hold the identity of `kind`.
  Tensor slide(Tensor x, Kind kind) const {
    Shape shape(call.getShape()), low(rank, 0), high(rank, 0);
    llvm::append_range(shape, kernel);
    Index variables = call.getVariables(shape.size()), index = call.getVariables(rank);
    for (size_t i : llvm::seq(kernel.size())) {
      size_t dimension = first + i;
      int64_t reach = (shape[dimension] - 1) * strides[i] + (kernel[i] - 1) * dilations[i] + 1;
      low[dimension] = padding[i];
      high[dimension] = std::max<int64_t>(reach - padding[i] - x.getShape()[dimension], 0);
      index[dimension] = index[dimension] * strides[i] + variables[rank + i] * dilations[i];
    }
    Value padded = createPad(call.b, call.b.getLoc(), x.value, low, high,
                             getIdentity(kind, getSignless(x.dtype)));
    return call.view(x.with(padded), shape, index);
  }

  Tensor reduce(Kind kind, Tensor windows) const {
    return call.reduce(
        kind, windows,
        llvm::to_vector(llvm::seq<int64_t>(static_cast<int64_t>(rank), windows.getRank())));
  }

  Call &call;
  Shape kernel, strides, padding, dilations;
  size_t rank, first;
};

Results poolMaximum(Call &call, size_t spatial) {
  Windows windows(call, spatial, 4);
  if (!call.refusal.empty())
    return {};
  Tensor x = call.tensor(0);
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

Results poolAverage(Call &call, size_t spatial) {
  Windows windows(call, spatial, call.size());
  if (!call.refusal.empty())
    return {};
  Tensor x = call.convert(call.tensor(0), getAccumulatorType(call.getDtype()));
  Kind kind = getSumKind(x.dtype);
  Tensor sums = call.reshape(windows.reduce(kind, windows.slide(x, kind)), call.getShape());
  return {call.map(call.getShape(), sums, [&](ImplicitLocOpBuilder &b, Scalars in) {
    Scalar count = getInteger(b, call.has(6) ? call.integer(6) : 1);
    for (size_t i = 0; i < spatial && !call.has(6); ++i) {
      auto dimension = static_cast<int64_t>(windows.first + i);
      int64_t counted = call.integer(5) ? windows.padding[i] : 0;
      Scalar start = getPosition(b, dimension) * getInteger(b, windows.strides[i]) -
                     getInteger(b, windows.padding[i]);
      Scalar end = minimum(start + getInteger(b, windows.kernel[i]),
                           getInteger(b, x.getShape()[dimension] + counted));
      count = count * (end - maximum(start, getInteger(b, -counted)));
    }
    return in[0] / count.to(x.dtype);
  })};
}

} // namespace

void addPooling(Lowerings &table) {
  table.insert(
      table.end(),
      {
          {"max_pool2d_with_indices", "tIIII_", [](Call &call) { return poolMaximum(call, 2); }},
          {"max_pool3d_with_indices", "tIIII_", [](Call &call) { return poolMaximum(call, 3); }},
          {"avg_pool2d", "tIII_ii?", [](Call &call) { return poolAverage(call, 2); }},
          {"avg_pool3d", "tIII_ii?", [](Call &call) { return poolAverage(call, 3); }},
      });
}

} // namespace cg::aten
