#include "IndexEmitter.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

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

AffineExpr IndexEmitter::bind(Value value, int64_t size) {
  AffineExpr variable = addVariable(size);
  bindings[variable] = value;
  return simplify(variable);
}

ClampedIndex IndexEmitter::clamp(AffineExpr expr, int64_t size) {
  expr = simplify(expr);
  if (getInterval(expr).max < size)
    return {expr, nullptr};
  Value value = emitNarrowest(expr), last = createInteger(b, value.getType(), size - 1);
  Value isValid = arith::CmpIOp::create(b, arith::CmpIPredicate::ule, value, last);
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
  int64_t divisor = cast<AffineConstantExpr>(division.getRHS()).getValue();
  int64_t raise =
      llvm::divideCeilSigned(std::max<int64_t>(-getInterval(division.getLHS()).min, 0), divisor);
  Value dividend = emitNarrowest(division.getLHS() + raise * divisor);
  if (!llvm::isInt<32>(divisor))
    dividend = resize(dividend, 64);
  Value constant = createInteger(b, dividend.getType(), divisor);
  if (atom.getKind() == AffineExprKind::Mod)
    return b.createOrFold<arith::RemUIOp>(dividend, constant);
  Value quotient = b.createOrFold<arith::DivUIOp>(dividend, constant);
  return raise == 0
             ? quotient
             : arith::SubIOp::create(b, quotient, createInteger(b, quotient.getType(), raise));
}

Value IndexEmitter::emitNarrowest(AffineExpr expr) {
  LinearForm form = getLinearForm(expr);
  int64_t magnitude = std::abs(form.constant);
  for (auto [atom, coefficient] : form.terms) {
    Interval bounds = getInterval(atom);
    magnitude += std::abs(coefficient) * std::max(std::abs(bounds.min), std::abs(bounds.max));
  }
  unsigned bits = magnitude <= INT32_MAX ? 32 : 64;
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
      term = b.createOrFold<arith::MulIOp>(term, createInteger(b, term.getType(), coefficient),
                                           arith::IntegerOverflowFlags::nsw);
    add(term);
  }
  if (!sum || form.constant != 0)
    add(createInteger(b, b.getIntegerType(bits), form.constant));
  return sum;
}

Value IndexEmitter::emit(AffineExpr expr, unsigned bits) {
  return resize(emitNarrowest(expr), bits);
}

Value IndexEmitter::emitOffset(AffineExpr expr) {
  // Add the constant term last, so that LLVM folds it into the immediate offset of the access.
  int64_t constant = getLinearForm(expr).constant;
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

SmallVector<Value> IndexEmitter::emitLoop(int64_t count, ValueRange inits, LoopBody body) {
  Type type = b.getIntegerType(count <= INT32_MAX ? 32 : 64);
  Value first = createInteger(b, type, 0), end = createInteger(b, type, count);
  auto loop = scf::ForOp::create(b, first, end, createInteger(b, type, 1), inits,
                                 [](OpBuilder &, Location, Value, ValueRange) {});
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  scf::YieldOp::create(b, body(bind(loop.getInductionVar(), count), loop.getRegionIterArgs()));
  return loop.getResults();
}

} // namespace cg
