// Operators that combine elements along dimensions.

#include "Call.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg::aten {
namespace {

Kind getProductKind(Type dtype) { return isa<FloatType>(dtype) ? Kind::mulf : Kind::muli; }

/// The dimensions in the second argument, or all if the overload has none there.
Shape getReduced(Call &call) {
  bool isGiven = call.has(1) && !isa<TypeAttr>(call.op.getArguments()[1]);
  return call.dimensions(isGiven ? 1 : call.size());
}

/// The input in the result's dtype, and then in the type that it is accumulated in.
Tensor getTerms(Call &call) {
  return call.convert(call.convert(call.tensor(0), call.getDtype()),
                      getAccumulatorType(call.getDtype()));
}

Tensor average(Call &call, Tensor terms, Dimensions reduced, double correction = 0) {
  double count = 1;
  for (int64_t dimension : reduced)
    count *= static_cast<double>(terms.getShape()[dimension]);
  return call.map(call.reduce(getSumKind(terms.dtype), terms, reduced),
                  [&](Scalars in) { return in[0] / std::max(count - correction, 0.0); });
}

/// The variance and the mean, in two passes.
Results getMoments(Call &call, Tensor terms, Dimensions reduced, double correction) {
  Tensor mean = average(call, terms, reduced);
  Tensor squares =
      call.map({terms, mean}, [](Scalars in) { return (in[0] - in[1]) * (in[0] - in[1]); });
  return {average(call, squares, reduced, correction), mean};
}

Results variance(Call &call) {
  return getMoments(call, getTerms(call), getReduced(call), call.has(2) ? call.number(2) : 1);
}

Results layerNorm(Call &call) {
  Tensor terms = getTerms(call);
  auto normalized = std::ssize(call.integers(1));
  if (!terms.isFloat() || normalized > terms.getRank())
    return call.refuse("its input is not one of floating-point rows");
  Results moments = getMoments(
      call, terms, llvm::to_vector(llvm::seq(terms.getRank() - normalized, terms.getRank())), 0);
  Tensor scale = call.map({moments[0], call.tensor(4)}, [](Scalars in) {
    return (in[0] + in[1].to(in[0].dtype)).apply<math::RsqrtOp>();
  });
  Tensor weight = call.has(2) ? call.tensor(2) : call.full({}, terms.dtype, 1);
  Tensor bias = call.has(3) ? call.tensor(3) : call.full({}, terms.dtype, -0.0);
  Tensor result = call.map({terms, moments[1], scale, weight, bias}, [&](Scalars in) {
    return ((in[0] - in[1]) * in[2] * in[3].to(terms.dtype) + in[4].to(terms.dtype))
        .to(call.getDtype());
  });
  return {result, moments[1], scale};
}

Results softmax(Call &call, bool takesLogarithm) {
  Tensor terms = getTerms(call);
  Shape reduced = getReduced(call);
  if (!terms.isFloat())
    return call.refuse("it is not defined for this dtype");
  Tensor shifted = call.map({terms, call.reduce(Kind::maximumf, terms, reduced)},
                            [](Scalars in) { return in[0] - in[1]; });
  Tensor weights = call.map(shifted, [](Scalars in) { return in[0].apply<math::ExpOp>(); });
  Tensor total = call.reduce(Kind::addf, weights, reduced);
  if (!takesLogarithm)
    return {call.map({weights, total}, [](Scalars in) { return in[0] / in[1]; })};
  Tensor logarithm = call.map(total, [](Scalars in) { return in[0].apply<math::LogOp>(); });
  return {call.map({shifted, logarithm}, [](Scalars in) { return in[0] - in[1]; })};
}

/// The extremum and its first position. A NaN is the extremum.
Results findExtremum(Call &call, bool isMaximum) {
  Tensor x = call.tensor(0);
  Shape reduced = getReduced(call);
  Tensor best = call.reduce(getExtremumKind(x.dtype, isMaximum), x, reduced);
  Tensor candidates = call.map(x.getShape(), {x, best}, [&](ImplicitLocOpBuilder &b, Scalars in) {
    Scalar position = getInteger(b, 0);
    for (int64_t dimension : reduced)
      position = position * getInteger(b, x.getShape()[dimension]) + getPosition(b, dimension);
    return select((in[0] == in[1]) | (in[0] != in[0]), position, getInteger(b, INT64_MAX));
  });
  return {best, call.reduce(Kind::mins, candidates, reduced)};
}

Results testAll(Call &call, Kind kind) {
  // Here, an empty list of dimensions means none.
  Shape reduced = call.has(1) && call.integers(1).empty() ? Shape() : getReduced(call);
  return {call.reduce(kind, call.convert(call.tensor(0), call.b.getI1Type()), reduced)};
}

} // namespace

void addReductions(Lowerings &table) {
  auto combine = [](Kind (*getKind)(Type)) {
    return [=](Call &call) -> Results {
      return {call.reduce(getKind(call.getDtype()), getTerms(call), getReduced(call))};
    };
  };
  auto scan = [](Kind (*getKind)(Type)) {
    return [=](Call &call) -> Results {
      Tensor terms = getTerms(call);
      if (terms.getRank() == 0)
        return {terms};
      return {terms.with(createScan(call.b, call.b.getLoc(), getKind(terms.dtype), terms.value,
                                    call.dimension(1)))};
    };
  };
  auto mean = [](Call &call) -> Results {
    return {average(call, getTerms(call), getReduced(call))};
  };
  auto extremum = [](bool isMaximum) {
    return [=](Call &call) { return findExtremum(call, isMaximum); };
  };
  auto position = [](bool isMaximum) {
    return [=](Call &call) { return Results{findExtremum(call, isMaximum)[1]}; };
  };
  auto any = [](Call &call) { return testAll(call, Kind::ori); };
  auto all = [](Call &call) { return testAll(call, Kind::andi); };
  table.insert(
      table.end(),
      {
          {"sum", "t_", combine(getSumKind)},
          {"sum.dim_IntList", "tD?*", combine(getSumKind)},
          {"prod", "t_", combine(getProductKind)},
          {"prod.dim_int", "td*", combine(getProductKind)},
          {"mean", "t_", mean},
          {"mean.dim", "tD?*", mean},
          {"var.correction var_mean.correction", "tD?f?_", variance},
          {"max", "t", extremum(true)},
          {"min", "t", extremum(false)},
          {"amax max.dim", "tD_", extremum(true)},
          {"amin min.dim", "tD_", extremum(false)},
          {"argmax", "td?_", position(true)},
          {"argmin", "td?_", position(false)},
          {"any", "t", any},
          {"all", "t", all},
          {"any.dim any.dims", "tD?_", any},
          {"all.dim all.dims", "tD?_", all},
          {"cumsum", "td_", scan(getSumKind)},
          {"cumprod", "td_", scan(getProductKind)},
          {"native_layer_norm", "tIt?t?f", layerNorm},
          {"_softmax", "td_", [](Call &call) { return softmax(call, /*takesLogarithm=*/false); }},
          {"_log_softmax", "td_",
           [](Call &call) { return softmax(call, /*takesLogarithm=*/true); }},
      });
}

} // namespace cg::aten
