// Views by name, as torch-mlir has them. The result's type tells the sizes.

#include "Call.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace cg::aten {
namespace {

Results permute(Call &call, Integers order) {
  Tensor x = call.tensor("self");
  for (int64_t &dimension : order)
    dimension = llvm::mod(dimension, std::max<int64_t>(x.getRank(), 1));
  if (std::ssize(order) != x.getRank() || !isPermutationVector(order))
    return call.refuse("its dimensions are no permutation");
  return {call.permute(x, order)};
}

Results transpose(Call &call, int64_t first, int64_t second) {
  Integers order = llvm::to_vector(llvm::seq(call.tensor("self").getRank()));
  if (order.size() > 1)
    std::swap(order[first], order[second]);
  return permute(call, order);
}

void requireWithin(Call &call, Size size, Size start, Size count, Size step) {
  if (count != 0)
    call.require(size - 1 - start - (count - 1) * step, "its slice leaves its tensor");
}

/// Takes as many steps along a dimension as a result has room for.
Tensor takeSteps(Call &call, unsigned result, int64_t along, Size start, int64_t step) {
  Tensor x = call.tensor("self");
  if (x.getRank() == 0 || x.getSize() == 0 || step < 1) {
    call.refuse("it slices a tensor without rank or elements, or not forwards");
    return x;
  }
  Shape shape(x.getShape());
  shape[along] = call.getShape(result).size() == shape.size() ? call.getShape(result)[along] : 1;
  Index index = call.getVariables(shape.size());
  step = std::min(step, maxSpan);
  requireWithin(call, x.getShape()[along], start, shape[along], step);
  index[along] = index[along] * step + start;
  return call.view(x, shape, index);
}

Results slice(Call &call, int64_t step) {
  Sizes shape = call.tensor("self").getShape();
  int64_t along = call.dimension("dim");
  return {takeSteps(call, 0, along,
                    clampToSlice(call.size("start"), shape.empty() ? 0 : shape[along]), step)};
}

Results split(Call &call) {
  int64_t along = call.dimension("dim");
  Size start = 0;
  Results parts;
  for (unsigned result = 0; result < call.op.getNumResults() && call.refusal.empty(); ++result) {
    parts.push_back(takeSteps(call, result, along, start, 1));
    start += call.refusal.empty() ? parts.back().getShape()[along] : 0;
  }
  return parts;
}

Results takeDiagonal(Call &call) {
  Tensor x = call.tensor("self");
  int64_t offset = call.integer("offset"), first = call.dimension("dim1"),
          second = call.dimension("dim2");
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
  Tensor x = call.tensor("self"), source = call.convert(call.tensor("src"), x.dtype);
  if (source.getSize() == 0)
    return {x};
  if (x.getRank() == 0 || source.getRank() != x.getRank() || call.integer("step") < 1)
    return call.refuse("its ranks do not agree, or it does not step forwards");
  int64_t along = call.dimension("dim");
  Shape offsets(x.getRank(), 0), steps(x.getRank(), 1);
  offsets[along] = clampToSlice(call.size("start"), x.getShape()[along]);
  steps[along] = std::min(call.integer("step"), maxSpan);
  for (auto [size, start, count, step] :
       llvm::zip_equal(x.getShape(), offsets, source.getShape(), steps))
    requireWithin(call, size, start, count, step);
  return {call.insert(source, x, offsets, steps)};
}

} // namespace

void addViews(Lowerings &table) {
  table.insert(
      table.end(),
      {
          {"view reshape _unsafe_view view_copy unsqueeze squeeze squeeze.dim squeeze.dims "
           "flatten.using_ints unflatten.int prims.collapse prims.squeeze prims.split_dim",
           "Tensor self, ...", [](Call &call) { return Results{call.tensor("self")}; }},
          {"permute permute_copy", "Tensor self, int[] dims",
           [](Call &call) { return permute(call, call.integers("dims")); }},
          {"transpose.int", "Tensor self, dim dim0, dim dim1",
           [](Call &call) {
             return transpose(call, call.dimension("dim0"), call.dimension("dim1"));
           }},
          {"t", "Tensor self", [](Call &call) { return transpose(call, 0, 1); }},
          {"slice.Tensor", "Tensor self, dim dim, int? start, any end, int step",
           [](Call &call) { return slice(call, call.integer("step")); }},
          {"select.int", "Tensor self, dim dim, int start",
           [](Call &call) { return slice(call, 1); }},
          {"split.Tensor split_with_sizes", "Tensor self, any split_size, dim dim", split},
          {"unbind.int unbind_copy.int", "Tensor self, dim dim", split},
          {"diagonal", "Tensor self, int offset, dim dim1, dim dim2", takeDiagonal},
          {"cg.slice_scatter", "Tensor self, Tensor src, dim dim, int? start, any end, int step",
           writeSlice},
      });
}

} // namespace cg::aten
