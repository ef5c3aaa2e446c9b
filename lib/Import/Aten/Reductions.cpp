// Operators that combine elements along dimensions.

#include "cg/Analysis/Reductions.h"
#include "Call.h"
#include "cg/Builders/Tensors.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg::aten {
namespace {

/// An overload without `dim` reduces all dimensions.
Integers getReduced(Call &call) {
  return call.takes("dim") ? call.dimensions("dim")
                           : llvm::to_vector(llvm::seq(call.tensor("self").getRank()));
}

/// The input in the result's dtype, and then in the type that it is accumulated in.
Tensor getTerms(Call &call) {
  return call.convert(call.convert(call.tensor("self"), call.getDtype()),
                      getAccumulatorType(call.getDtype()));
}

Size countTerms(Tensor terms, Dimensions reduced) {
  Size count = 1;
  for (int64_t dimension : reduced)
    count *= terms.getShape()[dimension];
  return count;
}

/// `max(count - less, 0)`, in the dtype of `like`.
Scalar getCount(Scalar like, Size count, double less = 0) {
  if (count.isConstant())
    return like.like(std::max(static_cast<double>(count.hint()) - less, 0.0));
  Scalar whole = getInteger(*like.b, count).to(like.dtype);
  return less == 0 ? whole : maximum(whole - less, like.like(0));
}

/// PyTorch starts a sum from 0, which turns a lone -0 into 0.
Tensor sum(Call &call, Tensor terms, Dimensions reduced) {
  Tensor total = call.reduce(getSumKind(terms.dtype), terms, reduced);
  if (!terms.isFloat() || total.getSize() != terms.getSize())
    return total;
  return call.map(total, [](Scalars in) { return in[0] + 0.0; });
}

Tensor average(Call &call, Tensor terms, Dimensions reduced) {
  return call.map(sum(call, terms, reduced),
                  [&](Scalars in) { return in[0] / getCount(in[0], countTerms(terms, reduced)); });
}

/// The variance and the mean, by the corrected two-pass algorithm. The second pass also measures
/// the rounding error of the first mean, so equal terms have their own value as their mean, and no
/// variance. Each term may bring a variance of its own.
Results getMoments(Call &call, Tensor terms, Dimensions reduced, double correction,
                   Tensor ownVariances = {}) {
  Tensor estimate = average(call, terms, reduced);
  Tensor deviations = call.map({terms, estimate}, [](Scalars in) { return in[0] - in[1]; });
  Tensor squares =
      call.map({deviations, ownVariances ? ownVariances : call.full({}, terms.dtype, -0.0)},
               [](Scalars in) { return in[0] * in[0] + in[1]; });
  Tensor error = average(call, deviations, reduced);
  // An infinite estimate has a NaN for its error.
  Tensor mean = call.map({estimate, error},
                         [](Scalars in) { return select(in[1] == in[1], in[0] + in[1], in[0]); });
  Size count = countTerms(terms, reduced);
  Tensor spread = call.map({sum(call, squares, reduced), error}, [&](Scalars in) {
    Scalar excess = in[1] * in[1] * getCount(in[1], count), total = in[0] - excess;
    // Less than this is what rounding leaves of two equal sums.
    return select(total < excess * 0x1p-18, total.like(0), total) /
           getCount(total, count, correction);
  });
  return {spread, mean};
}

/// The length of the parts in which to take moments, or 0. Statistics over a batch are few and
/// long, so each of their two passes would take two kernels.
int64_t choosePartLength(Tensor terms, Dimensions reduced) {
  constexpr int64_t fewestTerms = 2048, maxResults = 1024, longestPart = 256;
  Size count = countTerms(terms, reduced);
  if (count.hint() < fewestTerms || terms.getSize() == 0 ||
      terms.getSize().hint() / count.hint() > maxResults || !llvm::is_contained(reduced, 0) ||
      terms.getShape()[0] == 1)
    return 0;
  for (int64_t length = longestPart; length > longestPart / 4; --length)
    if (isKnownMultiple(count, length))
      return length;
  return 0;
}

/// Reads the terms once. Their squares about the mean are those about each part's mean, plus those
/// of the parts' means.
Results getMomentsInParts(Call &call, Tensor terms, Dimensions reduced, int64_t length,
                          double correction) {
  Shape shape, reducedShape;
  for (auto [dimension, size] : llvm::enumerate(terms.getShape()))
    (llvm::is_contained(reduced, dimension) ? reducedShape : shape).push_back(size);
  int64_t kept = std::ssize(shape);
  shape.append({getNumElements(reducedShape) / length, length});
  IndexSpace space(call.b.getContext());
  Index variables = space.addVariables(shape), index;
  Index inReduced = space.unflatten(variables[kept] * length + variables[kept + 1], reducedShape);
  const AffineExpr *nextKept = variables.begin(), *nextReduced = inReduced.begin();
  for (int64_t dimension : llvm::seq(terms.getRank()))
    index.push_back(llvm::is_contained(reduced, dimension) ? *nextReduced++ : *nextKept++);

  Results parts = getMoments(call, call.view(terms, shape, index), kept + 1, 0);
  return getMoments(call, parts[1], kept, correction / static_cast<double>(length), parts[0]);
}

Results variance(Call &call) {
  Tensor terms = getTerms(call);
  Integers reduced = getReduced(call);
  double correction = call.has("correction") ? call.number("correction") : 1;
  int64_t length = choosePartLength(terms, reduced);
  return length ? getMomentsInParts(call, terms, reduced, length, correction)
                : getMoments(call, terms, reduced, correction);
}

Results vectorNorm(Call &call) {
  Tensor terms = getTerms(call);
  if (!terms.isFloat())
    return call.refuse("it is not defined for this dtype");
  double order = call.number("ord");
  Integers reduced = call.dimensions("dim");
  Tensor powers = call.map(terms, [&](Scalars in) {
    Scalar size = in[0].apply<math::AbsFOp>();
    if (order == 0 || order == 2)
      return order == 0 ? (size != 0).to(size.dtype) : in[0] * in[0];
    return order == 1 || std::isinf(order) ? size : size.apply<math::PowFOp>(size.like(order));
  });
  if (std::isinf(order))
    return {call.reduce(getExtremumKind(terms.dtype, order > 0), powers, reduced)};
  return {call.map(call.reduce(Kind::addf, powers, reduced), [&](Scalars in) {
    if (order == 0 || order == 1)
      return in[0];
    return order == 2 ? in[0].apply<math::SqrtOp>()
                      : in[0].apply<math::PowFOp>(in[0].like(1 / order));
  })};
}

Results layerNorm(Call &call) {
  Tensor terms = getTerms(call);
  auto normalized = std::ssize(call.sizes("normalized_shape"));
  if (!terms.isFloat() || normalized > terms.getRank())
    return call.refuse("its input is not one of floating-point rows");
  Results moments = getMoments(
      call, terms, llvm::to_vector(llvm::seq(terms.getRank() - normalized, terms.getRank())), 0);
  Tensor scale = call.map({moments[0], call.tensor("eps")}, [](Scalars in) {
    return (in[0] + in[1].to(in[0].dtype)).apply<math::RsqrtOp>();
  });
  Tensor weight = call.has("weight") ? call.tensor("weight") : call.full({}, terms.dtype, 1);
  Tensor bias = call.has("bias") ? call.tensor("bias") : call.full({}, terms.dtype, -0.0);
  Tensor result = call.map({terms, moments[1], scale, weight, bias}, [&](Scalars in) {
    return ((in[0] - in[1]) * in[2] * in[3].to(terms.dtype) + in[4].to(terms.dtype))
        .to(call.getDtype());
  });
  return {result, moments[1], scale};
}

/// A batch norm with given statistics. It also gives the mean and the scale that it used.
Results normalize(Call &call) {
  Tensor x = call.tensor("x");
  if (!x.isFloat() || x.getRank() < 2)
    return call.refuse("its input is not one of floating-point channels");
  Type wide = getAccumulatorType(x.dtype);
  Shape channels(x.getRank() - 1, 1);
  channels[0] = x.getShape()[1];
  auto getChannels = [&](StringRef name, double absent) {
    return call.has(name) ? call.reshape(call.convert(call.tensor(name), wide), channels)
                          : call.full({}, wide, absent);
  };
  Tensor mean = getChannels("mean", 0);
  Tensor scale =
      call.map({getChannels("variance", 1), call.tensor("eps"), call.full({}, wide, 1)},
               [&](Scalars in) { return in[2] / (in[0] + in[1].to(wide)).apply<math::SqrtOp>(); });
  Tensor result = call.map(
      {x, mean, scale, getChannels("weight", 1), getChannels("bias", -0.0)},
      [&](Scalars in) { return ((in[0].to(wide) - in[1]) * in[2] * in[3] + in[4]).to(x.dtype); });
  return {result, mean, scale};
}

Results softmax(Call &call, bool takesLogarithm) {
  Tensor terms = getTerms(call);
  Integers reduced = getReduced(call);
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
  Tensor x = call.tensor("self");
  Integers reduced = getReduced(call);
  if (Size count = countTerms(x, reduced); !count.isConstant())
    call.require(count - 1, "it has no elements to compare");
  Tensor best = call.reduce(getExtremumKind(x.dtype, isMaximum), x, reduced);
  Tensor candidates = call.map(x.getShape(), {x, best}, [&](ImplicitLocOpBuilder &b, Scalars in) {
    Scalar position = getInteger(b, 0);
    for (int64_t dimension : reduced)
      position = position * getInteger(b, x.getShape()[dimension]) + getPosition(b, dimension);
    return select((in[0] == in[1]) | (in[0] != in[0]), position, getInteger(b, INT64_MAX));
  });
  return {best, call.reduce(Kind::mins, candidates, reduced)};
}

/// The extremum so far, and the last position that has it.
Results scanExtremum(Call &call, bool isMaximum) {
  Tensor x = call.tensor("self");
  int64_t along = call.dimension("dim");
  if (x.getRank() == 0)
    return {x, call.full({}, call.b.getI64Type(), 0)};
  auto scan = [&](Kind kind, Tensor terms) {
    return terms.with(createScan(call.b, call.b.getLoc(), kind, terms.value, along));
  };
  Tensor best = scan(getExtremumKind(x.dtype, isMaximum), x);
  Tensor candidates = call.map(x.getShape(), {x, best}, [&](ImplicitLocOpBuilder &b, Scalars in) {
    return select((in[0] == in[1]) | (in[0] != in[0]), getPosition(b, along), getInteger(b, 0));
  });
  return {best, scan(Kind::maxs, candidates)};
}

Results testAll(Call &call, Kind kind) {
  // Here, an empty list of dimensions means none.
  Integers reduced = call.takes("dim") && call.has("dim") && call.integers("dim").empty()
                         ? Integers()
                         : getReduced(call);
  return {call.reduce(kind, call.convert(call.tensor("self"), call.b.getI1Type()), reduced)};
}

} // namespace

void addReductions(Lowerings &table) {
  auto total = [](Call &call) -> Results { return {sum(call, getTerms(call), getReduced(call))}; };
  auto product = [](Call &call) -> Results {
    return {call.reduce(getProductKind(call.getDtype()), getTerms(call), getReduced(call))};
  };
  auto scan = [](Kind (*getKind)(Type)) {
    return [=](Call &call) -> Results {
      Tensor terms = getTerms(call);
      if (terms.getRank() == 0)
        return {terms};
      return {terms.with(createScan(call.b, call.b.getLoc(), getKind(terms.dtype), terms.value,
                                    call.dimension("dim")))};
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
          {"sum", "Tensor self, any dtype", total},
          {"sum.dim_IntList", "Tensor self, dim[]? dim, ...", total},
          {"prod", "Tensor self, any dtype", product},
          {"prod.dim_int", "Tensor self, dim dim, ...", product},
          {"mean", "Tensor self, any dtype", mean},
          {"mean.dim", "Tensor self, dim[]? dim, ...", mean},
          {"var.correction var_mean.correction",
           "Tensor self, dim[]? dim, float? correction, any keepdim", variance},
          {"linalg_vector_norm", "Tensor self, float ord, dim[]? dim, ...", vectorNorm},
          {"max", "Tensor self", extremum(true)},
          {"min", "Tensor self", extremum(false)},
          {"amax max.dim", "Tensor self, dim[] dim, any keepdim", extremum(true)},
          {"amin min.dim", "Tensor self, dim[] dim, any keepdim", extremum(false)},
          {"argmax", "Tensor self, dim? dim, any keepdim", position(true)},
          {"argmin", "Tensor self, dim? dim, any keepdim", position(false)},
          {"any", "Tensor self", any},
          {"all", "Tensor self", all},
          {"any.dim any.dims", "Tensor self, dim[]? dim, any keepdim", any},
          {"all.dim all.dims", "Tensor self, dim[]? dim, any keepdim", all},
          {"cumsum", "Tensor self, dim dim, any dtype", scan(getSumKind)},
          {"cumprod", "Tensor self, dim dim, any dtype", scan(getProductKind)},
          {"cummax", "Tensor self, dim dim",
           [](Call &call) { return scanExtremum(call, /*isMaximum=*/true); }},
          {"cummin", "Tensor self, dim dim",
           [](Call &call) { return scanExtremum(call, /*isMaximum=*/false); }},
          {"native_layer_norm",
           "Tensor self, int[] normalized_shape, Tensor? weight, Tensor? bias, float eps",
           layerNorm},
          {"cg.normalize",
           "Tensor x, Tensor? weight, Tensor? bias, Tensor mean, Tensor variance, float eps",
           normalize},
          {"_softmax", "Tensor self, dim dim, any half_to_float",
           [](Call &call) { return softmax(call, /*takesLogarithm=*/false); }},
          {"_log_softmax", "Tensor self, dim dim, any half_to_float",
           [](Call &call) { return softmax(call, /*takesLogarithm=*/true); }},
      });
}

} // namespace cg::aten
