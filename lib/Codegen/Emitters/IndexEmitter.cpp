#include "IndexEmitter.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numeric>

using namespace mlir;

namespace cg {

Type getTypeLike(Value like, Type element) {
  auto vector = dyn_cast<VectorType>(like.getType());
  return vector ? vector.clone(element) : element;
}

Value createConstant(ImplicitLocOpBuilder &b, Type type, TypedAttr value) {
  if (auto vector = dyn_cast<VectorType>(type))
    value = DenseElementsAttr::get(vector, ArrayRef<Attribute>(value));
  return arith::ConstantOp::create(b, value);
}

Value createInteger(ImplicitLocOpBuilder &b, Type type, int64_t value) {
  return createConstant(b, type, b.getIntegerAttr(getElementTypeOrSelf(type), value));
}

Value IndexEmitter::getParameter(Size size) {
  Value &parameter = parameters[size];
  if (!parameter) {
    unsigned position = function.getNumArguments();
    (void)function.insertArgument(position, b.getI64Type(), /*argAttrs=*/nullptr,
                                  function.getLoc());
    parameter = function.getArgument(position);
  }
  return parameter;
}

Value IndexEmitter::emitSize(Size size, Type type) {
  if (size.isConstant())
    return createInteger(b, type, size.hint());
  Value value = resize(getParameter(size), getElementTypeOrSelf(type).getIntOrFloatBitWidth());
  return isa<VectorType>(type) ? vector::BroadcastOp::create(b, type, value) : value;
}

AffineExpr IndexEmitter::beginLanes(int64_t count) {
  width = count;
  lane = addVariable(count);
  return simplify(lane);
}

void IndexEmitter::resumeLanes(AffineExpr variable, int64_t count) {
  width = count;
  lane = variable;
}

void IndexEmitter::forEachLane(function_ref<void()> body) {
  for (int64_t number : llvm::seq(width)) {
    activeLane = number;
    body();
  }
  activeLane.reset();
}

Value IndexEmitter::inActiveLane(Value value) {
  if (!activeLane || !isa<VectorType>(value.getType()))
    return value;
  return b.createOrFold<vector::ExtractOp>(value, *activeLane);
}

Value IndexEmitter::broadcast(Value value) {
  if (getWidth() == 1 || isa<VectorType>(value.getType()))
    return value;
  return b.createOrFold<vector::BroadcastOp>(VectorType::get(width, value.getType()), value);
}

SmallVector<Value> IndexEmitter::splitLanes(Value value) {
  SmallVector<Value> lanes;
  forEachLane([&] { lanes.push_back(inActiveLane(value)); });
  return lanes;
}

Value IndexEmitter::joinLanes(ArrayRef<Value> lanes) {
  if (lanes.size() == 1)
    return lanes.front();
  return vector::FromElementsOp::create(
      b, VectorType::get(std::ssize(lanes), lanes.front().getType()), lanes);
}

int64_t IndexEmitter::getKnownDivisor(AffineExpr expr) {
  int64_t divisor = expr.getLargestKnownDivisor();
  for (auto [multiple, factor] : multiples)
    divisor =
        std::lcm(divisor, std::gcd(factor, simplify(expr - multiple).getLargestKnownDivisor()));
  return divisor;
}

AffineExpr IndexEmitter::bind(Value value, Size size) {
  AffineExpr variable = addVariable(size);
  bindings[variable] = value;
  return simplify(variable);
}

ClampedIndex IndexEmitter::clamp(AffineExpr expr, Size size) {
  expr = simplify(expr);
  if (isKnownLess(getInterval(expr).max, size))
    return {expr, nullptr};
  Value value = size.max() > INT32_MAX ? emit(expr, 64) : emitNarrowest(expr);
  Value last = emitSize(size - 1, value.getType());
  Value isValid = arith::CmpIOp::create(
      b, size.min() > 0 ? arith::CmpIPredicate::ule : arith::CmpIPredicate::sle, value, last);
  return {bind(arith::MinUIOp::create(b, value, last), size), isValid};
}

bool IndexEmitter::varies(AffineExpr expr) const {
  auto visit = [&](AffineExpr part) {
    Value bound = bindings.lookup(part);
    bool isVector = part == lane || (bound && isa<VectorType>(bound.getType()));
    return isVector ? WalkResult::interrupt() : WalkResult::advance();
  };
  return getWidth() > 1 && expr.walk(visit).wasInterrupted();
}

AffineExpr IndexEmitter::getConsecutiveBase(AffineExpr expr) {
  AffineExpr base = simplify(expr - lane);
  return getWidth() > 1 && !varies(base) ? base : AffineExpr();
}

Value IndexEmitter::resize(Value value, unsigned bits) {
  unsigned present = getElementTypeOrSelf(value).getIntOrFloatBitWidth();
  Type type = getTypeLike(value, b.getIntegerType(bits));
  if (present == bits)
    return value;
  return present < bits ? b.createOrFold<arith::ExtSIOp>(type, value)
                        : b.createOrFold<arith::TruncIOp>(type, value);
}

/// A GPU has no instruction that divides. LLVM turns a constant divisor into a multiplication and a
/// shift, and for a symbolic one the host finds those.
Value IndexEmitter::emitQuotient(Value dividend, Size divisor) {
  Type type = dividend.getType(), wide = getTypeLike(dividend, b.getI64Type());
  if (divisor.isConstant() || type == wide)
    return b.createOrFold<arith::DivUIOp>(dividend, emitSize(maximum(divisor, 1), type));
  Size reciprocal = getReciprocal(divisor);
  Value multiplier = arith::ExtUIOp::create(b, wide, emitSize(reciprocal, type));
  Value shift = arith::ShRUIOp::create(b, emitSize(reciprocal, wide), createInteger(b, wide, 32));
  Value product = arith::MulIOp::create(b, arith::ExtUIOp::create(b, wide, dividend), multiplier);
  return arith::TruncIOp::create(b, type, arith::ShRUIOp::create(b, product, shift));
}

Value IndexEmitter::emitAtom(AffineExpr atom) {
  if (atom == lane) {
    if (activeLane)
      return createInteger(b, b.getI32Type(), *activeLane);
    return arith::ConstantOp::create(
        b, b.getI32VectorAttr(llvm::to_vector(llvm::seq<int32_t>(width))));
  }
  if (isa<AffineDimExpr>(atom))
    return inActiveLane(bindings.at(atom));
  // Unsigned division is cheaper than floor division. A dividend that may be negative is first made
  // non-negative by adding a multiple of the divisor, and the quotient is corrected afterwards.
  auto division = cast<AffineBinaryOpExpr>(atom);
  Size divisor = getDivisor(atom), lowest = getInterval(division.getLHS()).min;
  Size raise = isKnownNonNegative(lowest) ? 0 : ceilDiv(maximum(-lowest, 0), divisor);
  Value dividend = emitNarrowest(division.getLHS() + raise * divisor);
  if (divisor.max() > INT32_MAX)
    dividend = resize(dividend, 64);
  Type type = dividend.getType();
  if (atom.getKind() == AffineExprKind::Mod && divisor.isConstant())
    return b.createOrFold<arith::RemUIOp>(dividend, emitSize(divisor, type));
  Value quotient = emitQuotient(dividend, divisor);
  if (atom.getKind() == AffineExprKind::Mod)
    return arith::SubIOp::create(b, dividend,
                                 arith::MulIOp::create(b, quotient, emitSize(divisor, type)));
  return raise == 0 ? quotient : arith::SubIOp::create(b, quotient, emitSize(raise, type));
}

Value IndexEmitter::emitNarrowest(AffineExpr expr) {
  LinearForm form = getLinearForm(expr);
  Size magnitude = Interval{form.constant, form.constant}.getMagnitude();
  for (auto [atom, coefficient] : form.terms)
    magnitude +=
        Size(Interval{coefficient, coefficient}.getMagnitude()) * getInterval(atom).getMagnitude();
  unsigned bits = magnitude.max() <= INT32_MAX ? 32 : 64;
  Value sum;
  auto add = [&](Value term) {
    if (sum && sum.getType() != term.getType()) {
      sum = broadcast(sum);
      term = broadcast(term);
    }
    sum = sum ? b.createOrFold<arith::AddIOp>(sum, term, arith::IntegerOverflowFlags::nsw) : term;
  };
  for (auto [atom, coefficient] : form.terms) {
    Value term = resize(emitAtom(atom), bits);
    if (coefficient != 1)
      term = b.createOrFold<arith::MulIOp>(term, emitSize(coefficient, term.getType()),
                                           arith::IntegerOverflowFlags::nsw);
    add(term);
  }
  if (!sum || form.constant != 0)
    add(emitSize(form.constant, b.getIntegerType(bits)));
  return sum;
}

Value IndexEmitter::emit(AffineExpr expr, unsigned bits) {
  return resize(emitNarrowest(expr), bits);
}

Value IndexEmitter::emitOffset(AffineExpr expr) {
  // Add the constant term last, so that LLVM folds it into the immediate offset of the access.
  int64_t constant = getLinearForm(expr).constant.getConstant().value_or(0);
  Value offset =
      b.createOrFold<arith::IndexCastOp>(b.getIndexType(), emitNarrowest(expr - constant));
  if (constant == 0)
    return offset;
  return b.createOrFold<arith::AddIOp>(offset, arith::ConstantIndexOp::create(b, constant));
}

Value IndexEmitter::emitIsNonNegative(AffineExpr expr) {
  Value value = emitNarrowest(expr);
  return b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::sge, value,
                                       createInteger(b, value.getType(), 0));
}

SmallVector<Value> IndexEmitter::emitLoop(Size count, ValueRange inits, LoopBody body) {
  Type type = b.getIntegerType(count.max() <= INT32_MAX ? 32 : 64);
  Value first = createInteger(b, type, 0), end = emitSize(count, type);
  return emitLoop(first, end, count, inits, body);
}

SmallVector<Value> IndexEmitter::emitLoop(Value first, Value end, Size limit, ValueRange inits,
                                          LoopBody body) {
  auto loop = scf::ForOp::create(b, first, end, createInteger(b, first.getType(), 1), inits,
                                 [](OpBuilder &, Location, Value, ValueRange) {});
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  scf::YieldOp::create(b, body(bind(loop.getInductionVar(), limit), loop.getRegionIterArgs()));
  return loop.getResults();
}

} // namespace cg
