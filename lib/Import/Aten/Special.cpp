// What libdevice lacks is computed in f64, from asymptotic series.

#include "Special.h"
#include "cg/Dialect/CG/CGOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace cg::aten {

/// The Bernoulli numbers B2, B4 and so on.
static constexpr std::array bernoulli{1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                      5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
/// From here on, those terms reach the precision of f64.
static constexpr int asymptotic = 12;

static Scalar widen(Scalar x) { return x.to(x.b->getF64Type()); }
static Scalar isInteger(Scalar x) { return x == x.apply<math::FloorOp>(); }

Scalar special(StringRef function, ArrayRef<Scalar> operands) {
  Scalar x = operands.front();
  auto values = llvm::map_to_vector(operands, [](Scalar each) { return each.value; });
  return {x.b, SpecialOp::create(*x.b, x.dtype, function, values), x.dtype};
}

Scalar scaleBessel(Scalar x, int order) {
  Scalar size = widen(x).apply<math::AbsFOp>(), term = size.like(1), series = term;
  for (int k = 1; k < 7; ++k) {
    term = term * ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k * size);
    series = series + term;
  }
  // The function itself overflows soon after this.
  Scalar scaled = select(size < 700,
                         special(order ? "cyl_bessel_i1" : "cyl_bessel_i0", size) *
                             (-size).apply<math::ExpOp>(),
                         series / (2 * std::numbers::pi * size).apply<math::SqrtOp>());
  return (order ? scaled.apply<math::CopySignOp>(widen(x)) : scaled).to(x.dtype);
}

/// Adds (q + k)^-x until q + k reaches `asymptotic`. Gives that q + k, and the sum.
static std::pair<Scalar, Scalar> addFirstTerms(Scalar x, Scalar q) {
  ImplicitLocOpBuilder &b = *x.b;
  auto carried = [&](ValueRange values) {
    return std::pair(Scalar{&b, values[0], q.dtype}, Scalar{&b, values[1], q.dtype});
  };
  SmallVector<Type> types(2, q.dtype);
  auto loop = scf::WhileOp::create(b, types, ValueRange{q.value, q.like(0).value});
  OpBuilder::InsertionGuard guard(b);
  ValueRange before =
      b.createBlock(&loop.getBefore(), {}, types, {b.getLoc(), b.getLoc()})->getArguments();
  scf::ConditionOp::create(b, (carried(before).first < asymptotic).value, before);
  auto [base, sum] =
      carried(b.createBlock(&loop.getAfter(), {}, types, {b.getLoc(), b.getLoc()})->getArguments());
  scf::YieldOp::create(b, ValueRange{(base + 1).value, (sum + base.apply<math::PowFOp>(-x)).value});
  return carried(loop.getResults());
}

Scalar zeta(Scalar exponent, Scalar offset) {
  Scalar x = widen(exponent), q = widen(offset), isPole = (q <= 0) & isInteger(q);
  auto [base, sum] = addFirstTerms(x, select(isPole, q.like(1), q));
  // The rest, by the formula of Euler and Maclaurin.
  Scalar factor = x / (2 * base), tail = base / (x - 1) + 0.5;
  for (auto [k, number] : llvm::enumerate(bernoulli)) {
    auto twice = static_cast<double>(2 * k + 2);
    tail = tail + number * factor;
    factor = factor * (x + (twice - 1)) * (x + twice) / ((twice + 1) * (twice + 2) * base * base);
  }
  Scalar power = base.apply<math::PowFOp>(-x),
         value = sum + select(power == 0, power, power * tail);
  value = select(isPole, x.like(INFINITY), select((q < 0) & ~isInteger(x), x.like(NAN), value));
  return select(x == 1, x.like(INFINITY), select(x < 1, x.like(NAN), value)).to(exponent.dtype);
}

static Scalar digamma(Scalar x) {
  Scalar positive = select(x < 0, 1 - x, x), sum = x.like(0);
  for (int k = 0; k < asymptotic; ++k)
    sum = sum - 1 / (positive + k);
  Scalar base = positive + asymptotic, power = x.like(1);
  sum = sum + base.apply<math::LogOp>() - 0.5 / base;
  for (auto [k, number] : llvm::enumerate(bernoulli)) {
    power = power / (base * base);
    sum = sum - number / static_cast<double>(2 * k + 2) * power;
  }
  Scalar reflected = sum - std::numbers::pi / (std::numbers::pi * (x % 1)).apply<math::TanOp>();
  return select(x == 0, -1 / x, select(x < 0, select(isInteger(x), x.like(NAN), reflected), sum));
}

Scalar polygamma(int64_t order, Scalar x) {
  Scalar wide = widen(x);
  if (order == 0)
    return digamma(wide).to(x.dtype);
  auto exponent = static_cast<double>(order) + 1;
  return (zeta(wide.like(exponent), wide) * (order % 2 ? 1 : -1) * std::tgamma(exponent))
      .to(x.dtype);
}

} // namespace cg::aten
