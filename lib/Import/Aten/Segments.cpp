// A scatter in a fixed order, without atomics on floats.

#include "Selection.h"
#include "cg/Builders/Sort.h"
#include "cg/Builders/Tensors.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg::aten {
namespace {

constexpr int64_t fewestValues = 256;

/// Values may collide along the dimensions that the target does not follow. Those make up a *row*,
/// with a *place* for each value. There is a row for each position in the other dimensions that the
/// indices depend on.
class Segments {
public:
  Segments(Call &call, const Selection &selection)
      : call(call), b(call.b), selection(selection), places(getNumElements(selection.limits)) {
    for (unsigned dimension : llvm::seq(selection.shape.size())) {
      auto dependsOnIt = [&](Tensor index) {
        auto view = index.value.getDefiningOp<ViewOp>();
        return !view || view.getMap().isFunctionOfDim(dimension);
      };
      if (!llvm::is_contained(selection.index, b.getAffineDimExpr(dimension)))
        along.push_back(dimension);
      else if (llvm::any_of(selection.indices, dependsOnIt))
        across.push_back(dimension);
    }
    shape = {getNumElements(getSizes(across)), getNumElements(getSizes(along))};
  }

  bool suits(Tensor target) const {
    auto coversTarget = [&](auto pair) {
      unsigned variable = cast<AffineDimExpr>(std::get<0>(pair)).getPosition();
      return variable >= selection.shape.size() || selection.shape[variable] == std::get<1>(pair);
    };
    // The loop of an ordered scatter passes over the values alone, and this over the whole target.
    constexpr int64_t elementsPerTrip = 1 << 17;
    return (shape[1].hint() >= fewestValues || !shape[1].isConstant()) && places.min() > 0 &&
           shape[1].min() > 0 && target.getSize().hint() / elementsPerTrip <= shape[1].hint() &&
           llvm::all_of(llvm::zip_equal(selection.index, target.getShape()), coversTarget);
  }

  Tensor apply(Tensor target, Tensor values, std::optional<Kind> combiner) {
    Value keys = findPlaces(), counts = count(keys);
    Value ends = createScan(b, b.getLoc(), Kind::addi, counts, 1);
    Type key = b.getIntegerType(places.max() <= UINT16_MAX   ? 16
                                : places.max() <= UINT32_MAX ? 32
                                                             : 64,
                                /*isSigned=*/false);
    Value narrow = call.convert({keys, b.getI64Type()}, key).value;
    Value order = createSort(b, narrow, 1, shape[1], {key}).positions;
    return call.map(target.getShape(), target, [&](ImplicitLocOpBuilder &nested, Scalars in) {
      // Each variable of the selection that the target's position tells.
      SmallVector<Scalar> known(selection.shape.size() + selection.indices.size());
      for (auto [dimension, expr] : llvm::enumerate(selection.index))
        known[cast<AffineDimExpr>(expr).getPosition()] =
            getPosition(nested, static_cast<int64_t>(dimension));
      Scalar row =
          flatten(nested, llvm::map_to_vector(across, [&](unsigned each) { return known[each]; }),
                  getSizes(across));
      Scalar place =
          flatten(nested, ArrayRef(known).take_back(selection.limits.size()), selection.limits);
      Scalar end = createRead(ends, {row, place}), first = end - createRead(counts, {row, place});
      if (!combiner)
        first = maximum(first, end - 1);
      Type wide = getAccumulatorType(target.dtype);
      known.truncate(selection.shape.size());
      return loop(first, end, in[0].to(wide),
                  [&](Scalar number, Scalar total) {
                    Scalar position = createRead(order, {row, number});
                    for (unsigned dimension : llvm::reverse(along)) {
                      Scalar size = getInteger(nested, selection.shape[dimension]);
                      known[dimension] = dimension == along.front() ? position : position % size;
                      position = dimension == along.front() ? position : position / size;
                    }
                    Scalar term{&nested, createRead(values.value, known).value, values.dtype};
                    return combiner ? arith::getReductionOp(*combiner, nested, b.getLoc(),
                                                            total.value, term.to(wide).value)
                                    : term.to(wide).value;
                  })
          .to(target.dtype);
    });
  }

private:
  Shape getSizes(ArrayRef<unsigned> dimensions) const {
    return llvm::map_to_vector(dimensions, [&](unsigned each) { return selection.shape[each]; });
  }

  static Scalar flatten(ImplicitLocOpBuilder &nested, Scalars index, Sizes sizes) {
    Scalar position = getInteger(nested, 0);
    for (auto [coordinate, size] : llvm::zip_equal(index, sizes))
      position = position * getInteger(nested, size) + coordinate;
    return position;
  }

  /// Carries `total` through the numbers from `first` up to `end`.
  static Scalar loop(Scalar first, Scalar end, Scalar total,
                     function_ref<Value(Scalar number, Scalar total)> body) {
    ImplicitLocOpBuilder &nested = *first.b;
    SmallVector<Value> inits{first.value, total.value};
    auto op = scf::WhileOp::create(nested, ValueRange(inits).getTypes(), inits, nullptr, nullptr);
    OpBuilder::InsertionGuard guard(nested);
    auto wrap = [&](Value value, Scalar like) { return Scalar{&nested, value, like.dtype}; };
    nested.setInsertionPointToEnd(op.getBeforeBody());
    scf::ConditionOp::create(nested, (wrap(op.getBeforeArguments()[0], first) < end).value,
                             op.getBeforeArguments());
    nested.setInsertionPointToEnd(op.getAfterBody());
    Scalar number = wrap(op.getAfterArguments()[0], first);
    Value next = body(number, wrap(op.getAfterArguments()[1], total));
    scf::YieldOp::create(nested, ValueRange{(number + 1).value, next});
    return wrap(op.getResult(1), total);
  }

  Value findPlaces() {
    IndexSpace space(b.getContext());
    Index i = space.addVariables(shape), index(selection.shape.size(), space.getConstant(0));
    for (auto [dimensions, position] : {std::pair(across, i[0]), {along, i[1]}})
      for (auto [dimension, expr] :
           llvm::zip_equal(dimensions, space.unflatten(position, getSizes(dimensions))))
        index[dimension] = expr;
    auto chosen = llvm::map_to_vector(selection.indices,
                                      [&](Tensor each) { return call.view(each, shape, index); });
    auto join = [&](ImplicitLocOpBuilder &nested, Scalars in) {
      for (auto [coordinate, limit] : llvm::zip_equal(in, selection.limits))
        cf::AssertOp::create(nested,
                             ((coordinate >= 0) & (coordinate < getInteger(nested, limit))).value,
                             "index out of range for a dimension of size " + limit.str());
      return flatten(nested, in, selection.limits);
    };
    return call.map(shape, chosen, join).value;
  }

  /// Integers add up alike in any order.
  Value count(Value keys) {
    Type i64 = b.getI64Type();
    return ScatterOp::create(
        b, call.full({shape[0], places}, i64, 0).value, call.full(shape, i64, 1).value, keys,
        AffineMap::get(3, 0, {b.getAffineDimExpr(0), b.getAffineDimExpr(2)}, b.getContext()),
        places, arith::AtomicRMWKindAttr::get(b.getContext(), Kind::addi));
  }

  Call &call;
  ImplicitLocOpBuilder &b;
  const Selection &selection;
  SmallVector<unsigned> along, across;
  /// The number of rows, and their length.
  Shape shape;
  Size places;
};

} // namespace

Tensor scatterBySegments(Call &call, Tensor target, const Selection &selection, Tensor values,
                         std::optional<Kind> combiner) {
  Segments segments(call, selection);
  return segments.suits(target) ? segments.apply(target, values, combiner) : Tensor();
}

} // namespace cg::aten
