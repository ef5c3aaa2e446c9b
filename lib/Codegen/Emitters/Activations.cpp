#include "Activations.h"
#include "IndexEmitter.h"
#include "cg/Dialect/CG/CGOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

#include <numbers>

using namespace mlir;

namespace cg {
namespace {

/// Whether only factors lie between `value` and its rounding. A sum could cancel, and show its
/// error.
bool isOnlyRounded(Value value) {
  return value.hasOneUse() && llvm::all_of(value.getUsers(), [&](Operation *user) {
           if (isa<arith::TruncFOp>(user))
             return isHalf(user->getResult(0).getType());
           return isa<arith::MulFOp>(user) && isOnlyRounded(user->getResult(0));
         });
}

/// `1 + value`, if that is its only use.
Value getIncrement(Value value) {
  auto sum = value.hasOneUse() ? dyn_cast<arith::AddFOp>(*value.user_begin()) : nullptr;
  return sum && llvm::any_of(sum.getOperands(),
                             [](Value v) { return matchPattern(v, m_OneFloat()); })
             ? sum.getResult()
             : Value();
}

/// Whether `op` is the exponential of `y / (1 + exp(x))`.
bool isLogistic(Operation *op) {
  Value divisor = isa_and_present<math::ExpOp>(op) ? getIncrement(op->getResult(0)) : Value();
  auto division =
      divisor && divisor.hasOneUse() ? dyn_cast<arith::DivFOp>(*divisor.user_begin()) : nullptr;
  return division && division.getRhs() == divisor && isOnlyRounded(division);
}

Value callByLane(ImplicitLocOpBuilder &b, StringRef intrinsic, Value operand) {
  auto vector = dyn_cast<VectorType>(operand.getType());
  if (!vector)
    return LLVM::CallIntrinsicOp::create(b, operand.getType(), b.getStringAttr(intrinsic), operand)
        .getResults();
  return vector::FromElementsOp::create(
      b, vector, llvm::map_to_vector(llvm::seq(vector.getNumElements()), [&](int64_t lane) {
        return callByLane(b, intrinsic, vector::ExtractOp::create(b, operand, lane));
      }));
}

} // namespace

Value emitFastExp2(ImplicitLocOpBuilder &b, Value exponent) {
  return callByLane(b, "llvm.nvvm.ex2.approx.ftz", exponent);
}

Value emitActivation(ImplicitLocOpBuilder &b, Operation *op, ValueRange operands) {
  if (!op->getResult(0).getType().isF32() ||
      !isa<math::ExpOp, math::ErfOp, math::TanhOp, arith::DivFOp>(op))
    return {};
  Value x = operands[0];
  auto constant = [&](double value) {
    return createConstant(b, x.getType(), b.getFloatAttr(b.getF32Type(), value));
  };
  auto multiply = [&](Value lhs, Value rhs) -> Value {
    return arith::MulFOp::create(b, lhs, rhs, arith::FastMathFlags::contract);
  };
  auto add = [&](Value lhs, double rhs) -> Value {
    return arith::AddFOp::create(b, lhs, constant(rhs), arith::FastMathFlags::contract);
  };
  auto invert = [&](Value divisor) { return callByLane(b, "llvm.nvvm.rcp.approx.ftz.f", divisor); };

  bool isAllowed = arith::bitEnumContainsAll(
      cast<arith::ArithFastMathInterface>(op).getFastMathFlagsAttr().getValue(),
      arith::FastMathFlags::afn);
  if (isa<math::ExpOp>(op))
    return isAllowed || isLogistic(op) ? emitFastExp2(b, multiply(x, constant(std::numbers::log2e)))
                                       : Value();
  if (auto division = dyn_cast<arith::DivFOp>(op)) {
    auto sum = division.getRhs().getDefiningOp<arith::AddFOp>();
    return isAllowed || (sum && llvm::any_of(sum.getOperands(),
                                             [](Value v) { return isLogistic(v.getDefiningOp()); }))
               ? multiply(x, invert(operands[1]))
               : Value();
  }
  if (Value increment = getIncrement(op->getResult(0));
      !isAllowed && !(increment && isOnlyRounded(increment)))
    return {};
  if (isa<math::TanhOp>(op)) {
    Value power = emitFastExp2(b, multiply(x, constant(2 * std::numbers::log2e)));
    return add(multiply(invert(add(power, 1)), constant(-2)), 1);
  }
  // A minimax fit of log2(erfc(x)) / x up to 4, where erf reaches 1 in f32. The highest power is
  // first.
  constexpr std::array coefficients{6.0224026e-05, -0.000228178076, -0.00281259905, 0.0299768026,
                                    -0.149222646,  -0.918272984,    -1.62791748};
  Value size = arith::MinimumFOp::create(b, math::AbsFOp::create(b, x), constant(4));
  Value sum = constant(coefficients[0]);
  for (double coefficient : llvm::drop_begin(coefficients))
    sum = add(multiply(sum, size), coefficient);
  return math::CopySignOp::create(
      b, arith::SubFOp::create(b, constant(1), emitFastExp2(b, multiply(sum, size))), x);
}

} // namespace cg
