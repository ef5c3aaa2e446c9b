// Operators that order elements.

#include "Call.h"
#include "cg/Builders/Sort.h"

using namespace mlir;

namespace cg::aten {

/// The sorted values and their positions, as far as the result's shape reaches.
static Results sortAlong(Call &call, bool descends) {
  Tensor x = call.tensor("self");
  Type i64 = call.b.getI64Type();
  if (x.getRank() == 0)
    return {x, call.full({}, i64, 0)};
  if (x.getSize() == 0 || x.getShape().size() != call.getShape().size())
    return call.refuse("its sizes do not agree");
  int64_t along = call.dimension("dim");
  for (auto [given, kept] : llvm::zip_equal(x.getShape(), call.getShape()))
    call.require(given - kept, "it takes more elements than there are");
  Tensor order = call.view({createSortOrder(call.b, x.value, x.dtype, along, descends), i64},
                           call.getShape(), call.getVariables(x.getRank()));
  return {x.with(createTake(call.b, x.value, order.value, along)), order};
}

void addSorting(Lowerings &table) {
  table.insert(table.end(),
               {
                   {"sort", "Tensor self, dim dim, bool descending",
                    [](Call &call) { return sortAlong(call, call.integer("descending")); }},
                   {"sort.stable", "Tensor self, any stable, dim dim, bool descending",
                    [](Call &call) { return sortAlong(call, call.integer("descending")); }},
                   {"topk", "Tensor self, any k, dim dim, bool largest, any sorted",
                    [](Call &call) { return sortAlong(call, call.integer("largest")); }},
               });
}

} // namespace cg::aten
