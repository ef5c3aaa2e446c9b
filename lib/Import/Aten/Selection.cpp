#include "Selection.h"

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg::aten {

Tensor Selection::scatter(Call &call, Tensor target, Tensor values, std::optional<Kind> combiner,
                          bool isOrdered) const {
  MLIRContext *context = call.b.getContext();
  auto chosen = llvm::map_to_vector(indices, [](Tensor each) { return each.value; });
  return target.with(ScatterOp::create(
      call.b, target.value, values.value, chosen,
      getIndexMap(context, shape.size() + indices.size(), index), limits,
      combiner ? arith::AtomicRMWKindAttr::get(context, *combiner) : nullptr, isOrdered));
}

Tensor addIntoCopies(Call &call, Tensor target, const Selection &selection, Tensor values,
                     Kind combiner) {
  constexpr int64_t fewestValues = 1 << 18, mostElements = 1 << 17, mostCopies = 256,
                    fewestCopies = 8, valuesPerElement = 16, valuesPerRun = 256;
  if (!llvm::is_contained({Kind::addf, Kind::addi}, combiner) ||
      getElementBytes(target.dtype) < 4 || target.getSize().min() == 0 ||
      values.getSize().hint() < fewestValues)
    return {};
  int64_t copies = std::min(std::min(mostElements, values.getSize().hint() / valuesPerElement) /
                                target.getSize().max(),
                            mostCopies);
  if (copies < fewestCopies)
    return {};
  // Runs of values go to the copies in turn, so that a warp's atomics stay close together.
  Shape colliding(selection.shape);
  int64_t run = valuesPerRun;
  for (auto [dimension, size] : llvm::enumerate(colliding))
    if (llvm::is_contained(selection.index, call.b.getAffineDimExpr(dimension)))
      run = std::max<int64_t>(run / std::max<int64_t>(std::exchange(size, 1).hint(), 1), 1);
  Tensor copy = call.map(getNumElements(colliding), {}, [&](ImplicitLocOpBuilder &b, Scalars) {
    return getPosition(b, 0) / getInteger(b, run) % getInteger(b, copies);
  });
  Selection spread = selection;
  spread.choose(call, call.reshape(copy, colliding), 0, copies);
  std::ranges::rotate(spread.index, spread.index.end() - 1);
  Shape shape(target.getShape());
  shape.insert(shape.begin(), copies);
  Tensor sums = spread.scatter(call, call.full(shape, target.dtype, 0), values, combiner,
                               /*isOrdered=*/false);
  Tensor total = call.reshape(call.reduce(combiner, sums, {0}), target.getShape());
  return call.map({target, total}, [](Scalars in) { return in[0] + in[1]; });
}

} // namespace cg::aten
