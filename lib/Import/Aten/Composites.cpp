// Operators that only torch-mlir's torch dialect brings. Under PyTorch they arrive decomposed.

#include "Call.h"
#include "cg/Builders/Tensors.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace cg::aten {
namespace {

using Kind = arith::AtomicRMWKind;

/// A scale or a zero point: one for all, or one for each channel along `axis`.
Tensor spread(Call &call, StringRef name) {
  Tensor given = call.tensor(name);
  if (!given)
    return call.full({}, call.b.getI64Type(), 0);
  Shape shape(call.getShape().size(), 1);
  if (call.takes("axis") && !shape.empty())
    shape[call.dimension("axis")] = given.getSize();
  return call.reshape(given, shape);
}

Results quantize(Call &call) {
  Type dtype = call.getDtype(), wide = call.b.getF32Type();
  if (!isa<IntegerType>(dtype) || dtype.getIntOrFloatBitWidth() > 32)
    return call.refuse("it does not give narrow integers");
  double count = std::ldexp(1, static_cast<int>(dtype.getIntOrFloatBitWidth()));
  double low = dtype.isUnsignedInteger() ? 0 : -count / 2, high = low + count - 1;
  if (call.has("quant_min") && call.has("quant_max"))
    std::tie(low, high) = std::pair(call.number("quant_min"), call.number("quant_max"));
  return {call.map({call.tensor("self"), spread(call, "scale"), spread(call, "zero_point")},
                   [&](Scalars in) {
                     Scalar steps = in[0].to(wide) * (1 / in[1]).to(wide);
                     Scalar level = steps.apply<math::RoundEvenOp>() + in[2].to(wide);
                     // The limits of 32 bits are no f32 values.
                     level = count > 1 << 16 ? level.to(level.b->getF64Type()) : level;
                     return minimum(maximum(level, level.like(low)), level.like(high)).to(dtype);
                   })};
}

Results dequantize(Call &call) {
  Type wide = getAccumulatorType(call.getDtype());
  return {call.map({call.tensor("self"), spread(call, "scale"), spread(call, "zero_point")},
                   [&](Scalars in) { return (in[0].to(wide) - in[2].to(wide)) * in[1].to(wide); })};
}

Results drawUniformly(Call &call) {
  if (!isa<FloatType>(call.getDtype()))
    return call.refuse("it is not defined for this dtype");
  Type dtype = call.getDtype(), wide = getAccumulatorType(dtype);
  Tensor unit = draw(call, call.tensor("key"), 0, call.getShape(), dtype);
  return {call.map({unit, call.tensor("from"), call.tensor("to")}, [&](Scalars in) {
    Scalar low = in[1].to(wide), high = in[2].to(wide);
    Scalar value = (in[0].to(wide) * (high - low) + low).to(dtype);
    // Rounding may reach the end, which is excluded.
    return select(value == high.to(dtype), low.to(dtype), value);
  })};
}

/// A draw is the number of running sums that a uniform share of the total reaches.
Results drawCategories(Call &call) {
  Tensor weights = call.convert(call.tensor("self"), call.b.getF64Type());
  if (weights.getRank() == 0 || weights.getRank() != std::ssize(call.getShape()) ||
      (!call.integer("replacement") && call.getShape().back() != 1))
    return call.refuse("it draws several samples without replacement");
  Size categories = weights.getShape().back(), samples = call.getShape().back();
  Size rows = getNumElements(call.getShape().drop_back());
  weights = call.reshape(weights, {rows, 1, categories});
  Tensor sums = weights.with(createScan(call.b, call.b.getLoc(), Kind::addf, weights.value, 2));
  Tensor shares = draw(call, call.tensor("key"), 0, {rows, samples, 1}, weights.dtype);
  Tensor passed =
      call.map({rows, samples, categories}, {sums, shares, call.reduce(Kind::maximumf, sums, {2})},
               [](ImplicitLocOpBuilder &b, Scalars in) {
                 return (in[0] <= in[1] * in[2]).to(b.getI64Type());
               });
  return {call.reduce(Kind::addi, passed, {2})};
}

/// The sums of a real signal times the cosines, and times the sines, of each frequency.
Results transformFourier(Call &call) {
  Tensor x = call.convert(call.tensor("self"), call.getDtype());
  if (x.getRank() == 0 || x.getRank() != std::ssize(call.getShape()) || !x.isFloat())
    return call.refuse("its sizes do not agree");
  int64_t axis = call.dimension("dim"), rank = x.getRank();
  int64_t length = call.has("n") ? call.integer("n") : call.fix(x.getShape()[axis]);
  bool isInverse = call.integer("inverse") != 0;
  StringRef norm = call.has("norm") ? call.text("norm") : "backward";
  double scale = norm == "ortho" ? 1 / std::sqrt(length)
                                 : ((norm == "backward") == isInverse ? 1.0 / double(length) : 1);
  Shape shape(call.getShape());
  shape.push_back(minimum(x.getShape()[axis], length));
  Index index = call.getVariables(rank + 1);
  index[axis] = index.back();
  Tensor signal = call.view(x, shape, ArrayRef(index).drop_back());
  Results sums;
  for (bool isSine : {false, true}) {
    Tensor terms = call.map(shape, signal, [&](ImplicitLocOpBuilder &b, Scalars in) {
      Scalar turn = getPosition(b, axis) * getPosition(b, rank) % double(length);
      Scalar angle = turn.to(x.dtype) * ((isInverse ? 2 : -2) * std::numbers::pi / double(length));
      return in[0] * (isSine ? angle.apply<math::SinOp>() : angle.apply<math::CosOp>()) * scale;
    });
    sums.push_back(call.reduce(Kind::addf, terms, {rank}));
  }
  return sums;
}

Results interpolateNearest(Call &call) {
  Tensor x = call.tensor("self");
  if (call.text("mode") != "nearest" || call.has("scale_factor") ||
      x.getRank() != std::ssize(call.getShape()))
    return call.refuse("cg interpolates only to a given size, from the nearest element");
  Index index = call.getVariables(x.getRank());
  for (auto [each, from, to] : llvm::zip_equal(index, x.getShape(), call.getShape()))
    if (from != to)
      each = (each * call.fix(from)).floorDiv(call.fix(to));
  return {call.view(x, call.getShape(), index)};
}

Results unfold(Call &call) {
  Tensor x = call.tensor("self");
  if (x.getRank() == 0)
    return {x};
  int64_t axis = call.dimension("dimension"), step = call.integer("step");
  Shape shape(x.getShape());
  shape.push_back(call.size("size"));
  call.require(shape[axis] - shape.back(), "its window is larger than the tensor");
  if (step < 1)
    return call.refuse("its step is not positive");
  shape[axis] = (shape[axis] - shape.back()) / step + 1;
  Index index = call.getVariables(shape.size());
  index[axis] = index[axis] * step + index.back();
  return {call.view(x, shape, ArrayRef(index).drop_back())};
}

Results writeDiagonal(Call &call) {
  Tensor x = call.tensor("self"), source = call.convert(call.tensor("src"), x.dtype);
  int64_t offset = call.integer("offset"), first = call.dimension("dim1"),
          second = call.dimension("dim2");
  if (first == second || source.getRank() + 1 != x.getRank() || std::abs(offset) > maxSpan)
    return call.refuse("its dimensions do not agree");
  if (source.getSize() == 0)
    return {x};
  Index variables = call.getVariables(x.getRank()), index;
  for (auto [dimension, variable] : llvm::enumerate(variables))
    if (std::cmp_not_equal(dimension, first) && std::cmp_not_equal(dimension, second))
      index.push_back(variable);
  // Off the diagonal, the remainder only keeps the read in bounds.
  index.push_back(variables[offset >= 0 ? first : second] % call.fix(source.getShape().back()));
  return {call.map(x.getShape(), {x, call.view(source, x.getShape(), index)},
                   [&](ImplicitLocOpBuilder &b, Scalars in) {
                     return select(getPosition(b, second) - getPosition(b, first) == double(offset),
                                   in[1], in[0]);
                   })};
}

Scalar isFinite(Scalar x) { return x.isFloat() ? x.apply<math::AbsFOp>() < INFINITY : x == x; }

Results areClose(Call &call) {
  double relative = call.number("rtol"), absolute = call.number("atol");
  bool equatesNans = call.integer("equal_nan") != 0;
  Tensor self = call.tensor("self");
  Type wide = self.isFloat() ? getAccumulatorType(self.dtype) : call.b.getF32Type();
  return {call.map(call.getShape(), {self, call.tensor("other")}, [&](auto &, Scalars in) {
    Scalar x = in[0].to(wide), y = in[1].to(wide), gap = (x - y).apply<math::AbsFOp>();
    Scalar close =
        (x == y) | (isFinite(gap) & (gap <= (y * relative).apply<math::AbsFOp>() + absolute));
    return equatesNans ? close | ((x != x) & (y != y)) : close;
  })};
}

template <typename Part>
Results takePart(Call &call) {
  if (!isa<ComplexType>(call.tensor("self").dtype))
    return call.refuse("its tensor is not complex");
  return {call.map(call.tensor("self"), [](Scalars in) -> Scalar {
    Value part = Part::create(*in[0].b, in[0].value);
    return {in[0].b, part, part.getType()};
  })};
}

Results joinParts(Call &call) {
  auto type = dyn_cast<ComplexType>(call.getDtype());
  if (!type)
    return call.refuse("its result is not complex");
  return {call.map(
      call.getShape(), {call.tensor("real"), call.tensor("imag")},
      [&](ImplicitLocOpBuilder &b, Scalars in) -> Scalar {
        Type part = type.getElementType();
        return {&b, complex::CreateOp::create(b, type, in[0].to(part).value, in[1].to(part).value),
                type};
      })};
}

} // namespace

void addComposites(Lowerings &table) {
  std::string levels = "Tensor self, Operand scale, Operand? zero_point, ",
              range = "int? quant_min, int? quant_max, ...";
  table.insert(
      table.end(),
      {
          {"cg.quantize", levels + range, quantize},
          {"cg.quantize_channels", levels + "dim axis, " + range, quantize},
          {"cg.dequantize", levels + "...", dequantize},
          {"cg.dequantize_channels", levels + "dim axis, ...", dequantize},
          {"cg.uniform", "Tensor self, Operand from, Operand to, Tensor key", drawUniformly},
          {"cg.multinomial", "Tensor self, any num_samples, bool replacement, Tensor key",
           drawCategories},
          {"cg.fourier", "Tensor self, int? n, dim dim, str? norm, bool inverse", transformFourier},
          {"cg.interpolate", "Tensor self, any size, any scale_factor, str mode, ...",
           interpolateNearest},
          {"cg.unfold", "Tensor self, dim dimension, int size, int step", unfold},
          {"cg.diagonal_scatter", "Tensor self, Tensor src, int offset, dim dim1, dim dim2",
           writeDiagonal},
          {"cg.isclose", "Tensor self, Tensor other, float rtol, float atol, bool equal_nan",
           areClose},
          {"cg.isfinite", "Tensor self",
           [](Call &call) -> Results {
             return {call.map(call.tensor("self"), [](Scalars in) { return isFinite(in[0]); })};
           }},
          {"cg.real", "Tensor self", takePart<complex::ReOp>},
          {"cg.imag", "Tensor self", takePart<complex::ImOp>},
          {"cg.complex", "Operand real, Operand imag", joinParts},
      });
}

} // namespace cg::aten
