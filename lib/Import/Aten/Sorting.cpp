// Operators that order elements.

#include "Call.h"
#include "cg/Builders/Sort.h"

using namespace mlir;

namespace cg::aten {

/// The sorted values and their positions, as far as the result's shape reaches.
static Results sortAlong(Call &call, size_t dimensionArgument, bool descends) {
  Tensor x = call.tensor(0);
  Type i64 = call.b.getI64Type();
  if (x.getRank() == 0)
    return {x, call.full({}, i64, 0)};
  if (x.getSize() == 0 || x.getShape().size() != call.getShape().size())
    return call.refuse("its sizes do not agree");
  int64_t along = call.dimension(dimensionArgument);
  Tensor order = call.view({createSortOrder(call.b, x.value, x.dtype, along, descends), i64},
                           call.getShape(), call.getVariables(x.getRank()));
  return {x.with(createTake(call.b, x.value, order.value, along)), order};
}

void addSorting(Lowerings &table) {
  table.insert(
      table.end(),
      {
          {"sort", "tdi", [](Call &call) { return sortAlong(call, 1, call.integer(2)); }},
          {"sort.stable", "t_di", [](Call &call) { return sortAlong(call, 2, call.integer(3)); }},
          {"topk", "t_di_", [](Call &call) { return sortAlong(call, 2, call.integer(3)); }},
      });
}

} // namespace cg::aten
