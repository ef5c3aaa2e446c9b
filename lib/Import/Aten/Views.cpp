// Views by name, as torch-mlir has them. The result's type tells the sizes.

#include "Call.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace cg::aten {
namespace {

Results permute(Call &call, Shape order) {
  Tensor x = call.tensor(0);
  for (int64_t &dimension : order)
    dimension = llvm::mod(dimension, std::max<int64_t>(x.getRank(), 1));
  if (std::ssize(order) != x.getRank() || !isPermutationVector(order))
    return call.refuse("its dimensions are no permutation");
  return {call.permute(x, order)};
}

Results transpose(Call &call, int64_t first, int64_t second) {
  Shape order = llvm::to_vector(llvm::seq(call.tensor(0).getRank()));
  if (order.size() > 1)
    std::swap(order[first], order[second]);
  return permute(call, order);
}

/// Where a slice starts, by Python's rules.
int64_t getStart(Call &call, size_t argument, int64_t size) {
  int64_t start = call.integer(argument);
  return std::clamp<int64_t>(start < 0 ? start + size : start, 0, size);
}

/// Takes as many steps along a dimension as a result has room for.
Tensor takeSteps(Call &call, unsigned result, int64_t along, int64_t start, int64_t step) {
  Tensor x = call.tensor(0);
  if (x.getRank() == 0 || x.getSize() == 0 || step < 1) {
    call.refuse("it slices a tensor without rank or elements, or not forwards");
    return x;
  }
  Shape shape(x.getShape());
  shape[along] = getNumElements(call.getShape(result)) / (x.getSize() / shape[along]);
  Index index = call.getVariables(shape.size());
  index[along] = index[along] * std::min(step, maxSpan) + start;
  return call.view(x, shape, index);
}

Results slice(Call &call, int64_t step) {
  Dimensions shape = call.tensor(0).getShape();
  int64_t along = call.dimension(1);
  return {takeSteps(call, 0, along, getStart(call, 2, shape.empty() ? 0 : shape[along]), step)};
}

Results split(Call &call, size_t dimensionArgument) {
  int64_t along = call.dimension(dimensionArgument), start = 0;
  Results parts;
  for (unsigned result = 0; result < call.op.getNumResults() && call.refusal.empty(); ++result) {
    parts.push_back(takeSteps(call, result, along, start, 1));
    start += call.refusal.empty() ? parts.back().getShape()[along] : 0;
  }
  return parts;
}

Results takeDiagonal(Call &call) {
  Tensor x = call.tensor(0);
  int64_t offset = call.integer(1), first = call.dimension(2), second = call.dimension(3);
  if (first == second || std::ssize(call.getShape()) + 1 != x.getRank() ||
      std::abs(offset) > maxSpan)
    return call.refuse("its dimensions do not agree");
  Index variables = call.getVariables(x.getRank() - 1), index(ArrayRef(variables).drop_back());
  for (int64_t dimension : {std::min(first, second), std::max(first, second)})
    index.insert(index.begin() + dimension,
                 variables.back() + std::max<int64_t>(dimension == second ? offset : -offset, 0));
  return {call.view(x, call.getShape(), index)};
}

Results writeSlice(Call &call) {
  Tensor x = call.tensor(0), source = call.convert(call.tensor(1), x.dtype);
  if (source.getSize() == 0)
    return {x};
  if (x.getRank() == 0 || source.getRank() != x.getRank() || call.integer(5) < 1)
    return call.refuse("its ranks do not agree, or it does not step forwards");
  int64_t along = call.dimension(2);
  Shape offsets(x.getRank(), 0), steps(x.getRank(), 1);
  offsets[along] = getStart(call, 3, x.getShape()[along]);
  steps[along] = call.integer(5);
  return {x.with(tensor::InsertSliceOp::create(call.b, x.value.getType(), source.value, x.value,
                                               ValueRange(), ValueRange(), ValueRange(), offsets,
                                               source.getShape(), steps))};
}

} // namespace

void addViews(Lowerings &table) {
  table.insert(
      table.end(),
      {
          {"view reshape _unsafe_view view_copy unsqueeze squeeze squeeze.dim squeeze.dims "
           "flatten.using_ints unflatten.int prims.collapse prims.squeeze prims.split_dim",
           "t*", [](Call &call) { return Results{call.tensor(0)}; }},
          {"permute permute_copy", "tI",
           [](Call &call) { return permute(call, call.integers(1)); }},
          {"transpose.int", "tdd",
           [](Call &call) { return transpose(call, call.dimension(1), call.dimension(2)); }},
          {"t", "t", [](Call &call) { return transpose(call, 0, 1); }},
          {"slice.Tensor", "tdi?_i", [](Call &call) { return slice(call, call.integer(4)); }},
          {"select.int", "tdi", [](Call &call) { return slice(call, 1); }},
          {"split.Tensor split_with_sizes", "t_d", [](Call &call) { return split(call, 2); }},
          {"unbind.int unbind_copy.int", "td", [](Call &call) { return split(call, 1); }},
          {"diagonal", "tidd", takeDiagonal},
          {"cg.slice_scatter", "ttdi?_i", writeSlice},
      });
}

} // namespace cg::aten
