// Operators that order elements.

#include "Call.h"
#include "cg/Builders/Sort.h"

using namespace mlir;

namespace cg::aten {

/// The sorted values and their positions, as far as the result's shape reaches.
static Results sortAlong(Call &call, Ordering ordering) {
  Tensor x = call.tensor("self");
  Type i64 = call.b.getI64Type();
  if (x.getRank() == 0)
    return {x, call.full({}, i64, 0)};
  if (x.getSize() == 0 || x.getShape().size() != call.getShape().size())
    return call.refuse("its sizes do not agree");
  int64_t along = call.dimension("dim");
  for (auto [given, kept] : llvm::zip_equal(x.getShape(), call.getShape()))
    call.require(given - kept, "it takes more elements than there are");
  if (!call.refusal.empty())
    return {};
  Sorted sorted = createSort(call.b, x.value, along, call.getShape()[along], ordering);
  return {call.coerce(x.with(sorted.values), call.getShape()),
          call.coerce({sorted.positions, i64}, call.getShape())};
}

static Results sort(Call &call) {
  // On a GPU, PyTorch sorts by the bits, except short rows whose sort need not be stable.
  bool isStable = call.takes("stable") && call.integer("stable");
  int64_t shortestRadixSort = isStable ? 0 : 33;
  return sortAlong(call, {call.tensor("self").dtype, call.integer("descending") != 0,
                          call.isOnCpu() ? INT64_MAX : shortestRadixSort});
}

static Results selectRank(Call &call) {
  Tensor rows = call.tensor("rows");
  if (rows.getRank() == 0 || rows.getSize() == 0)
    return call.refuse("it has no elements to compare");
  Shape one(rows.getShape());
  one.back() = 1;
  Tensor ranks = call.broadcast(call.convert(call.tensor("rank"), call.b.getI64Type()), one);
  Sorted picked =
      createSelection(call.b, rows.value, rows.getRank() - 1, ranks.value, {rows.dtype});
  return {rows.with(picked.values), ranks.with(picked.positions)};
}

void addSorting(Lowerings &table) {
  table.insert(table.end(),
               {
                   {"sort", "Tensor self, dim dim, bool descending", sort},
                   {"sort.stable", "Tensor self, bool? stable, dim dim, bool descending", sort},
                   {"topk", "Tensor self, any k, dim dim, bool largest, any sorted",
                    [](Call &call) {
                      return sortAlong(call,
                                       {call.tensor("self").dtype, call.integer("largest") != 0});
                    }},
                   {"cg.select_rank", "Tensor rows, Tensor rank", selectRank},
               });
}

} // namespace cg::aten
