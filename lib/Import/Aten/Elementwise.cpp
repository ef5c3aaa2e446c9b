// Pointwise operators. Like PyTorch's kernels, each computes half types in f32 and rounds once.

#include "Call.h"
#include "Special.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <numbers>

using namespace mlir;

namespace cg::aten {
namespace {

int getCategory(Type dtype) { return isa<FloatType>(dtype) ? 2 : dtype.isInteger(1) ? 0 : 1; }

Type promote(Type a, Type b) {
  if (getCategory(a) != getCategory(b))
    return getCategory(a) > getCategory(b) ? a : b;
  unsigned widthA = a.getIntOrFloatBitWidth(), widthB = b.getIntOrFloatBitWidth();
  if (a == b || widthA != widthB)
    return widthA > widthB ? a : b;
  return isHalf(a) ? Type(Float32Type::get(a.getContext())) : IntegerType::get(a.getContext(), 16);
}

/// Tensors outrank those of rank 0, and those outrank numbers, except by a higher category.
Type promote(Tensor a, Tensor b, Type defaultDtype) {
  auto getTier = [](Tensor x) { return x.isNumber ? 0 : x.getRank() == 0 ? 1 : 2; };
  if (getTier(a) == getTier(b))
    return promote(a.dtype, b.dtype);
  if (getTier(a) < getTier(b))
    std::swap(a, b);
  if (getCategory(b.dtype) <= getCategory(a.dtype))
    return a.dtype;
  return b.isNumber && b.isFloat() ? defaultDtype : b.dtype;
}

/// The type to which operands are brought.
enum class Common : uint8_t { Result, FloatResult, IntegerResult, Promoted, First };

/// The body gets the tensors, operands and conditions of the signature that are not none.
using Body = std::function<Scalar(Call &, Scalars)>;

/// Whether PyTorch's kernel keeps a scalar in f32, where the other operands are of a half type.
bool keepsPrecision(Call &call, Tensor scalar, size_t position) {
  StringRef name = call.op.getCallee().split('.').first;
  if (!scalar.isCpuScalar || llvm::is_contained({"remainder", "fmod", "pow"}, name))
    return false;
  if (!call.isOnCpu())
    return name != "div" || position > 0;
  if (llvm::is_contained({"add", "sub", "rsub"}, name))
    return false;
  return scalar.isNumber ||
         (position == 1 && llvm::is_contained({"mul", "div", "floor_divide"}, name));
}

Results lower(Call &call, Common rule, const Body &body) {
  SmallVector<Tensor> inputs;
  SmallVector<ParameterKind> kinds;
  for (const Parameter &parameter : call.getParameters()) {
    if (llvm::is_contained(
            {ParameterKind::Tensor, ParameterKind::Operand, ParameterKind::Condition},
            parameter.kind) &&
        call.has(parameter.name)) {
      inputs.push_back(call.tensor(parameter.name));
      kinds.push_back(parameter.kind);
    }
  }
  Type common = rule == Common::Promoted ? promote(inputs[0], inputs[1], call.getDefaultDtype())
                : rule == Common::First  ? inputs[0].dtype
                                         : call.getDtype();
  if (rule == (isa<FloatType>(common) ? Common::IntegerResult : Common::FloatResult))
    return call.refuse("it is not defined for this dtype");
  Type wide = getAccumulatorType(common);
  return {call.map(call.getShape(), inputs, [&](ImplicitLocOpBuilder &b, Scalars in) {
    SmallVector<Scalar> operands;
    for (auto [x, input, kind] : llvm::zip_equal(in, inputs, kinds)) {
      bool staysExact = rule != Common::Promoted && keepsPrecision(call, input, operands.size());
      operands.push_back(kind == ParameterKind::Condition
                             ? x.to(b.getI1Type())
                             : (staysExact ? x : x.to(common)).to(wide));
    }
    return body(call, operands).to(call.getDtype());
  })};
}

Scalar absolute(Scalar x) {
  if (x.isFloat())
    return x.apply<math::AbsFOp>();
  return x.isSigned() ? x.apply<math::AbsIOp>() : x;
}

Scalar sigmoid(Scalar x) { return 1 / (1 + (-x).apply<math::ExpOp>()); }

Scalar gelu(Call &call, Scalars in) {
  Scalar x = in[0];
  if (call.text("approximate") != "tanh")
    return x * 0.5 * (1 + (x * (std::numbers::sqrt2 / 2)).apply<math::ErfOp>());
  Scalar inner = std::numbers::sqrt2 * std::numbers::inv_sqrtpi * (x + 0.044715 * (x * x * x));
  return 0.5 * x * (1 + inner.apply<math::TanhOp>());
}

/// For a half result, the op that gives `x` may be off by a few units in the last place of an f32.
Scalar approximate(Call &call, Scalar x) {
  if (Operation *op = x.value.getDefiningOp(); isHalf(call.getDtype()))
    op->setAttr(cast<arith::ArithFastMathInterface>(op).getFastMathAttrName(),
                arith::FastMathFlagsAttr::get(op->getContext(), arith::FastMathFlags::afn));
  return x;
}

Scalar geluGradient(Call &call, Scalars in) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  Scalar x = in[1], square = x * x;
  if (call.text("approximate") != "tanh") {
    Scalar erf = approximate(call, (x * (sqrt2 / 2)).apply<math::ErfOp>()),
           bell = approximate(call, (square * -0.5).apply<math::ExpOp>());
    return in[0] * (0.5 * (1 + erf) + x * (bell * (inv_sqrtpi / sqrt2)));
  }
  Scalar inner = sqrt2 * inv_sqrtpi * (x + 0.044715 * (square * x)),
         slope = sqrt2 * inv_sqrtpi * (1 + 3 * 0.044715 * square),
         tanh = approximate(call, inner.apply<math::TanhOp>());
  return in[0] * (0.5 * (1 + tanh) + 0.5 * x * (1 - tanh * tanh) * slope);
}

Scalar siluGradient(Call &call, Scalars in) {
  Scalar gate = approximate(call, 1 / (1 + approximate(call, (-in[1]).apply<math::ExpOp>())));
  return in[0] * gate * (1 + in[1] * (1 - gate));
}

Scalar power(Call &call, Scalars in) {
  Scalar x = in[0], y = in[1];
  if (x.isBool())
    return x | ~y;
  if (!x.isFloat())
    return x.to(x.b->getI64Type()).apply<math::IPowIOp>(y.to(x.b->getI64Type()));
  // PyTorch treats these exponents specially only when they are numbers.
  std::optional<double> exponent =
      call.tensor("exponent").isNumber ? y.getConstant() : std::nullopt;
  if (exponent == 0.5)
    return x.apply<math::SqrtOp>();
  if (exponent == -0.5)
    return x.apply<math::RsqrtOp>();
  for (int whole : {-2, -1, 0, 1, 2, 3})
    if (exponent == whole)
      return x.apply<math::FPowIOp>(getInteger(*x.b, whole));
  return x.apply<math::PowFOp>(y);
}

/// On a GPU, an integer division by zero gives some value, which programs may mask out.
Scalar getDivisor(Call &call, Scalar y) {
  return y.isFloat() || call.isOnCpu() || y.getConstant().value_or(0) != 0
             ? y
             : select(y == 0, y.like(1), y);
}

/// Whether a truncating division with this remainder rounded up.
Scalar roundedUp(Scalar remainder, Scalar divisor) {
  return (remainder != 0) & ((remainder < 0) != (divisor < 0));
}

Scalar floorDivide(Call &call, Scalars in) {
  Scalar x = in[0], y = getDivisor(call, in[1]), remainder = x % y;
  Scalar quotient = (x.isFloat() ? x - remainder : x) / y;
  quotient = select(roundedUp(remainder, y), quotient - 1, quotient);
  if (!x.isFloat())
    return quotient;
  // The quotient is within rounding of an integer.
  Scalar whole = quotient.apply<math::FloorOp>();
  whole = select(quotient - whole > 0.5, whole + 1, whole);
  return select(y == 0, x / y,
                select(quotient == 0, x.like(0).apply<math::CopySignOp>(x / y), whole));
}

Scalar divide(Call &call, Scalars in) {
  StringRef rounding = call.takes("rounding_mode") ? call.text("rounding_mode") : "";
  if (rounding == "floor")
    return floorDivide(call, in);
  Scalar x = in[0], y = getDivisor(call, in[1]);
  if (!x.isFloat())
    return x / y;
  // PyTorch's GPU kernel multiplies by the reciprocal of a number.
  Scalar quotient = !call.isOnCpu() && call.tensor("other").isCpuScalar ? x * (1 / y) : x / y;
  if (rounding != "trunc")
    return quotient;
  return (call.tensor("other").isCpuScalar ? quotient : quotient.to(call.getDtype()))
      .apply<math::TruncOp>();
}

Scalar remainder(Call &call, Scalars in) {
  Scalar y = getDivisor(call, in[1]), truncated = in[0] % y;
  return select(roundedUp(truncated, y), truncated + y, truncated);
}

/// A shift by the width or more, or by a negative amount, shifts everything out.
Scalar shift(Scalar x, Scalar amount, bool toLeft) {
  double width = x.dtype.getIntOrFloatBitWidth();
  Scalar fits = (amount >= 0) & (amount < width), safe = select(fits, amount, x.like(width - 1));
  if (!toLeft && x.isSigned())
    return x.apply<arith::ShRSIOp>(safe);
  return select(fits, toLeft ? x.apply<arith::ShLIOp>(safe) : x.apply<arith::ShRUIOp>(safe),
                x.like(0));
}

Scalar clamp(Call &call, Scalars in) {
  Scalar raised = call.has("min") ? maximum(in[0], in[1]) : in[0];
  return call.has("max") ? minimum(raised, in.back()) : raised;
}

Scalar lerp(Call & /*call*/, Scalars in) {
  Scalar start = in[0], end = in[1], weight = in[2], gap = end - start;
  return select(absolute(weight) < 0.5, start + weight * gap, end - gap * (1 - weight));
}

Scalar signBit(Call & /*call*/, Scalars in) {
  return (in[0].isFloat() ? in[0].like(1).apply<math::CopySignOp>(in[0]) : in[0]) < 0;
}

template <typename Op>
Scalar unary(Call & /*call*/, Scalars in) {
  return in[0].isFloat() ? in[0].apply<Op>() : in[0];
}

template <typename Op>
Scalar binary(Call & /*call*/, Scalars in) {
  return in[0].apply<Op>(in[1]);
}

Results assertTrue(Call &call) {
  call.map(call.tensor("self"), [&](Scalars in) {
    Scalar holds = in[0] != 0;
    cf::AssertOp::create(*holds.b, holds.value,
                         call.takes("assert_msg") ? call.text("assert_msg") : "assertion failed");
    return holds;
  });
  return {};
}

Scalar passIfTrue(Call &call, Scalars in) {
  cf::AssertOp::create(*in[1].b, in[1].value, call.text("message"));
  return in[0];
}

} // namespace

// A formula of the operands `x[0]`, `x[1]` and so on.
#define FORMULA(expression) [](Call &call, Scalars x) { return expression; }

void addElementwise(Lowerings &table) {
  auto add = [&](const char *callees, const char *signature, Common rule, const Body &body) {
    table.push_back({callees, signature, [=](Call &call) { return lower(call, rule, body); }});
  };
  using enum Common;
  const char *self = "Operand self", *selfAndOther = "Operand self, Operand other",
             *withAlpha = "Operand self, Operand other, Operand alpha",
             *conditions = "Condition self, Condition other";
  for (auto [callees, body] :
       std::initializer_list<std::pair<const char *, Scalar (*)(Call &, Scalars)>>{
           {"acos", unary<math::AcosOp>},
           {"acosh", unary<math::AcoshOp>},
           {"asin", unary<math::AsinOp>},
           {"asinh", unary<math::AsinhOp>},
           {"atan", unary<math::AtanOp>},
           {"atanh", unary<math::AtanhOp>},
           {"cos", unary<math::CosOp>},
           {"cosh", unary<math::CoshOp>},
           {"erf", unary<math::ErfOp>},
           {"erfc", unary<math::ErfcOp>},
           {"exp", unary<math::ExpOp>},
           {"exp2", unary<math::Exp2Op>},
           {"expm1", unary<math::ExpM1Op>},
           {"log", unary<math::LogOp>},
           {"log10", unary<math::Log10Op>},
           {"log1p", unary<math::Log1pOp>},
           {"log2", unary<math::Log2Op>},
           {"rsqrt", unary<math::RsqrtOp>},
           {"sin", unary<math::SinOp>},
           {"sinh", unary<math::SinhOp>},
           {"sqrt", unary<math::SqrtOp>},
           {"tan", unary<math::TanOp>},
           {"tanh", unary<math::TanhOp>},
           {"lgamma", FORMULA(special("lgamma", x[0]))},
           {"erfinv", FORMULA(special("erfinv", x[0]))},
           {"special_erfcx prims.erfcx", FORMULA(special("erfcx", x[0]))},
           {"special_ndtri", FORMULA(special("normcdfinv", x[0]))},
           {"i0 special_modified_bessel_i0", FORMULA(special("cyl_bessel_i0", x[0]))},
           {"special_i1 special_modified_bessel_i1", FORMULA(special("cyl_bessel_i1", x[0]))},
           {"special_i0e", FORMULA(scaleBessel(x[0], 0))},
           {"special_i1e", FORMULA(scaleBessel(x[0], 1))},
           {"special_bessel_j0", FORMULA(special("j0", x[0]))},
           {"special_bessel_j1", FORMULA(special("j1", x[0]))},
           {"special_bessel_y0", FORMULA(special("y0", x[0]))},
           {"special_bessel_y1", FORMULA(special("y1", x[0]))},
           {"special_spherical_bessel_j0",
            FORMULA(select(x[0] == 0, x[0].like(1),
                           select(absolute(x[0]) == INFINITY, x[0].like(0),
                                  x[0].apply<math::SinOp>() / x[0])))},
           {"digamma", FORMULA(polygamma(0, x[0]))},
           {"reciprocal", FORMULA(1 / x[0])},
           {"sigmoid", FORMULA(sigmoid(x[0]))},
           {"silu", FORMULA(x[0] / (1 + (-x[0]).apply<math::ExpOp>()))}})
    add(callees, self, FloatResult, body);
  add("ceil", self, Result, unary<math::CeilOp>);
  add("floor", self, Result, unary<math::FloorOp>);
  add("round prims.round", self, Result, unary<math::RoundEvenOp>);
  add("trunc", self, Result, unary<math::TruncOp>);
  add("frac", self, FloatResult, FORMULA(x[0] - x[0].apply<math::TruncOp>()));
  add("abs", self, Result, FORMULA(absolute(x[0])));
  add("neg", self, Result, FORMULA(-x[0]));
  add("sign sgn", self, Result, FORMULA((x[0] > 0).to(x[0].dtype) - (x[0] < 0).to(x[0].dtype)));
  add("relu", self, Result, FORMULA(maximum(x[0], x[0].like(0))));
  add("leaky_relu", "Operand self, Operand negative_slope", FloatResult,
      FORMULA(select(x[0] > 0, x[0], x[0] * x[1])));
  add("gelu", "Operand self, str approximate", FloatResult, gelu);
  add("gelu_backward", "Operand grad_output, Operand self, str approximate", FloatResult,
      geluGradient);
  add("silu_backward", "Operand grad_output, Operand self", FloatResult, siluGradient);
  add("isnan", self, First, FORMULA(x[0] != x[0]));
  add("isinf", self, First, FORMULA(x[0].isFloat() ? absolute(x[0]) == INFINITY : x[0] != x[0]));
  add("signbit", self, First, signBit);

  add("add.Tensor add.Scalar", withAlpha, Result, FORMULA(x[0] + x[1] * x[2]));
  add("sub.Tensor sub.Scalar", withAlpha, Result, FORMULA(x[0] - x[1] * x[2]));
  add("rsub.Tensor rsub.Scalar", withAlpha, Result, FORMULA(x[1] - x[0] * x[2]));
  add("prims.add", selfAndOther, Result, FORMULA(x[0] + x[1]));
  add("prims.fma", "Operand a, Operand b, Operand c", Result, FORMULA(x[0] * x[1] + x[2]));
  add("prims.sub", selfAndOther, Result, FORMULA(x[0] - x[1]));
  add("mul.Tensor mul.Scalar prims.mul", selfAndOther, Result, FORMULA(x[0] * x[1]));
  add("div.Tensor div.Scalar prims.div", selfAndOther, Result, divide);
  add("div.Tensor_mode div.Scalar_mode", "Operand self, Operand other, str? rounding_mode", Result,
      divide);
  add("floor_divide floor_divide.Scalar", selfAndOther, Result, floorDivide);
  add("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", selfAndOther, Result, remainder);
  add("fmod.Tensor fmod.Scalar", selfAndOther, Result, FORMULA(x[0] % getDivisor(call, x[1])));
  add("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar", "Operand self, Operand exponent", Result,
      power);
  add("hypot", selfAndOther, FloatResult, FORMULA(special("hypot", x)));
  add("special_zeta special_zeta.self_scalar special_zeta.other_scalar", selfAndOther, FloatResult,
      FORMULA(zeta(x[0], x[1])));
  add("polygamma", "int n, Operand self", FloatResult, FORMULA(polygamma(call.integer("n"), x[0])));
  add("angle", self, FloatResult,
      FORMULA(select(x[0] != x[0], x[0], (x[0] < 0).to(x[0].dtype) * std::numbers::pi)));
  add("atan2", selfAndOther, FloatResult, binary<math::Atan2Op>);
  add("copysign.Tensor copysign.Scalar", selfAndOther, FloatResult, binary<math::CopySignOp>);
  add("maximum clamp_min clamp_min.Tensor", selfAndOther, Result, FORMULA(maximum(x[0], x[1])));
  add("minimum clamp_max clamp_max.Tensor", selfAndOther, Result, FORMULA(minimum(x[0], x[1])));
  add("fmax", selfAndOther, Result, FORMULA(select((x[0] > x[1]) | (x[1] != x[1]), x[0], x[1])));
  add("fmin", selfAndOther, Result, FORMULA(select((x[0] < x[1]) | (x[1] != x[1]), x[0], x[1])));
  add("clamp clamp.Tensor hardtanh", "Operand self, Operand? min, Operand? max", Result, clamp);
  add("lerp.Scalar lerp.Tensor", "Operand self, Operand end, Operand weight", FloatResult, lerp);
  add("where.self prims.where", "Condition condition, Operand self, Operand other", Result,
      FORMULA(select(x[0], x[1], x[2])));
  add("masked_fill.Scalar masked_fill.Tensor", "Operand self, Condition mask, Operand value",
      Result, FORMULA(select(x[1], x[2], x[0])));

  add("eq.Tensor eq.Scalar", selfAndOther, Promoted, FORMULA(x[0] == x[1]));
  add("ne.Tensor ne.Scalar", selfAndOther, Promoted, FORMULA(x[0] != x[1]));
  add("lt.Tensor lt.Scalar", selfAndOther, Promoted, FORMULA(x[0] < x[1]));
  add("le.Tensor le.Scalar", selfAndOther, Promoted, FORMULA(x[0] <= x[1]));
  add("gt.Tensor gt.Scalar", selfAndOther, Promoted, FORMULA(x[0] > x[1]));
  add("ge.Tensor ge.Scalar", selfAndOther, Promoted, FORMULA(x[0] >= x[1]));

  add("logical_not", "Condition self", Result, FORMULA(~x[0]));
  add("logical_and", conditions, Result, FORMULA(x[0] & x[1]));
  add("logical_or", conditions, Result, FORMULA(x[0] | x[1]));
  add("logical_xor", conditions, Result, FORMULA(x[0] ^ x[1]));
  add("bitwise_not", self, IntegerResult, FORMULA(~x[0]));
  add("bitwise_and.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor", selfAndOther,
      IntegerResult, FORMULA(x[0] & x[1]));
  add("bitwise_or.Tensor bitwise_or.Scalar bitwise_or.Scalar_Tensor", selfAndOther, IntegerResult,
      FORMULA(x[0] | x[1]));
  add("bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor.Scalar_Tensor", selfAndOther,
      IntegerResult, FORMULA(x[0] ^ x[1]));
  add("bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar bitwise_left_shift.Scalar_Tensor "
      "__lshift__.Tensor __lshift__.Scalar",
      selfAndOther, IntegerResult, FORMULA(shift(x[0], x[1], /*toLeft=*/true)));
  add("bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar "
      "bitwise_right_shift.Scalar_Tensor __rshift__.Tensor __rshift__.Scalar",
      selfAndOther, IntegerResult, FORMULA(shift(x[0], x[1], /*toLeft=*/false)));

  // Python's `/` and `math.ceil`, on numbers.
  add("cg.divide", selfAndOther, FloatResult, FORMULA(x[0] / x[1]));
  add("cg.ceil", self, First, unary<math::CeilOp>);
  add("cg.checked", "Tensor x, Condition holds, str message", Result, passIfTrue);
  table.push_back({"_assert_async", "Tensor self", assertTrue});
  table.push_back({"_assert_async.msg", "Tensor self, str assert_msg", assertTrue});
}

} // namespace cg::aten
