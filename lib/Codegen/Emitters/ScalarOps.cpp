#include "ScalarOps.h"
#include "Activations.h"
#include "IndexEmitter.h"
#include "cg/Analysis/Checks.h"
#include "cg/Analysis/NormalForm.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/FunctionCallUtils.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace cg {

Type getComputeType(Type element) {
  return element.isIndex() ? getStorageType(element) : getAccumulatorType(element);
}

static Value convertFloat(ImplicitLocOpBuilder &b, Value value, Type element) {
  unsigned from = getElementTypeOrSelf(value).getIntOrFloatBitWidth();
  Type type = getTypeLike(value, element);
  if (type == value.getType())
    return value;
  return from < element.getIntOrFloatBitWidth() ? b.createOrFold<arith::ExtFOp>(type, value)
                                                : b.createOrFold<arith::TruncFOp>(type, value);
}

static Value convertInteger(ImplicitLocOpBuilder &b, Value value, Type element, bool isSigned) {
  Type type = getTypeLike(value, element);
  if (type == value.getType())
    return value;
  if (getElementTypeOrSelf(value).getIntOrFloatBitWidth() > element.getIntOrFloatBitWidth())
    return arith::TruncIOp::create(b, type, value);
  return isSigned ? b.createOrFold<arith::ExtSIOp>(type, value)
                  : b.createOrFold<arith::ExtUIOp>(type, value);
}

static Value compare(ImplicitLocOpBuilder &b, arith::CmpIPredicate predicate, Value value,
                     int64_t constant) {
  return arith::CmpIOp::create(b, predicate, value, createInteger(b, value.getType(), constant));
}

Value fromStorage(ImplicitLocOpBuilder &b, Value stored, Type element) {
  if (element.isInteger(1))
    return compare(b, arith::CmpIPredicate::ne, stored, 0);
  return isHalf(element) ? convertFloat(b, stored, b.getF32Type()) : stored;
}

Value toStorage(ImplicitLocOpBuilder &b, Value carried, Type element) {
  if (element.isInteger(1))
    return convertInteger(b, carried, b.getI8Type(), /*isSigned=*/false);
  return isHalf(element) ? convertFloat(b, carried, element) : carried;
}

Value roundAsStored(ImplicitLocOpBuilder &b, Value carried, Type element) {
  return isHalf(element) ? fromStorage(b, toStorage(b, carried, element), element) : carried;
}

Value emitConstant(ImplicitLocOpBuilder &b, TypedAttr value) {
  Type type = getComputeType(value.getType());
  if (isHalf(value.getType()))
    value = b.getFloatAttr(type, cast<FloatAttr>(value).getValueAsDouble());
  else if (value.getType().isIndex())
    value = b.getIntegerAttr(type, cast<IntegerAttr>(value).getInt());
  return arith::ConstantOp::create(b, value);
}

Value emitCheck(ImplicitLocOpBuilder &b, Value condition, const Twine &message) {
  if (isa<VectorType>(condition.getType()))
    condition = vector::ReductionOp::create(b, vector::CombiningKind::AND, condition);
  auto assertion = cf::AssertOp::create(b, condition, b.getStringAttr(message));
  // After a failed check the thread continues with placeholder values, except in a while loop,
  // which might then never end.
  if (!assertion->getParentOfType<scf::WhileOp>())
    assertion->setDiscardableAttr(continuesAttrName, b.getUnitAttr());
  return condition;
}

static Value createOne(ImplicitLocOpBuilder &b, Type type) {
  return createConstant(b, type, b.getOneAttr(getElementTypeOrSelf(type)));
}

static Value emitFloatPower(ImplicitLocOpBuilder &b, Operation *op, Value base, Value exponent) {
  APInt constant;
  if (!matchPattern(op->getOperand(1), m_ConstantInt(&constant)) || constant.abs().ugt(16))
    return math::PowFOp::create(b, base, arith::SIToFPOp::create(b, base.getType(), exponent));
  Value power = createOne(b, base.getType());
  for (uint64_t rest = constant.abs().getZExtValue(); rest != 0; rest >>= 1) {
    if (rest & 1)
      power = b.createOrFold<arith::MulFOp>(base, power);
    base = arith::MulFOp::create(b, base, base);
  }
  return constant.isNegative() ? arith::DivFOp::create(b, createOne(b, base.getType()), power)
                               : power;
}

/// As in PyTorch, a negative exponent gives 0 unless the base is 1 or -1.
static Value emitIntegerPower(ImplicitLocOpBuilder &b, Value base, Value exponent) {
  using enum arith::CmpIPredicate;
  Type type = base.getType();
  Value one = createOne(b, type), power = one, square = base;
  for (unsigned bit : llvm::seq(getElementTypeOrSelf(type).getIntOrFloatBitWidth() - 1)) {
    Value digit = arith::AndIOp::create(b, exponent, createInteger(b, type, int64_t(1) << bit));
    power = arith::MulIOp::create(
        b, power, arith::SelectOp::create(b, compare(b, ne, digit, 0), square, one));
    square = arith::MulIOp::create(b, square, square);
  }
  Value isNegative = compare(b, slt, exponent, 0);
  Value vanishes =
      arith::AndIOp::create(b, isNegative, compare(b, ne, math::AbsIOp::create(b, base), 1));
  return arith::SelectOp::create(b, vanishes, createInteger(b, type, 0), power);
}

/// Replaces the divisor by 1 in the two cases where integer division is undefined and a CPU traps:
/// division by zero, which also fails a check, and the most negative value divided by -1.
static void guardDivision(ImplicitLocOpBuilder &b, Operation *op, MutableArrayRef<Value> operands) {
  using enum arith::CmpIPredicate;
  Value isDivisor = compare(b, ne, operands[1], 0), one = createOne(b, operands[1].getType());
  emitCheck(b, isDivisor, "integer division by zero");
  operands[1] = arith::SelectOp::create(b, isDivisor, operands[1], one);
  if (isa<arith::DivUIOp, arith::RemUIOp, arith::CeilDivUIOp>(op))
    return;
  int64_t lowest = llvm::minIntN(getElementTypeOrSelf(operands[0]).getIntOrFloatBitWidth());
  Value isLowest = compare(b, eq, operands[0], lowest);
  Value overflows = arith::AndIOp::create(b, isLowest, compare(b, eq, operands[1], -1));
  operands[1] = arith::SelectOp::create(b, overflows, one, operands[1]);
}

/// Whether a division by a constant may become a multiplication by its reciprocal. That can change
/// the last bit, so it is allowed only if the quotient feeds just `erf` or `tanh`, as in a GELU.
static bool toleratesReciprocal(arith::DivFOp op, Value divisor) {
  APFloat value(0.0);
  return matchPattern(divisor, m_ConstantFloat(&value)) && value.isNormal() &&
         std::abs(ilogb(value)) < 64 &&
         llvm::all_of(op->getUsers(), llvm::IsaPred<math::ErfOp, math::TanhOp>);
}

static Value emitSpecial(ImplicitLocOpBuilder &b, SpecialOp op, ValueRange operands) {
  auto vector = dyn_cast<VectorType>(operands[0].getType());
  if (vector) {
    auto lanes = llvm::map_to_vector(llvm::seq(vector.getNumElements()), [&](int64_t lane) {
      return emitSpecial(b, op, llvm::map_to_vector(operands, [&](Value operand) {
                           return b.createOrFold<vector::ExtractOp>(operand, lane);
                         }));
    });
    return vector::FromElementsOp::create(b, vector, lanes);
  }
  FailureOr<LLVM::LLVMFuncOp> function =
      LLVM::lookupOrCreateFn(b, b.getBlock()->getParent()->getParentOfType<gpu::GPUModuleOp>(),
                             ("__nv_" + op.getFunction() + (op.getType().isF32() ? "f" : "")).str(),
                             llvm::to_vector(op->getOperandTypes()), op.getType());
  return LLVM::CallOp::create(b, *function, operands).getResult();
}

/// Whether `op` can tell an unrounded f32 from the half value that it stands for, so that its
/// operands must be rounded first.
static bool seesRounding(Operation *op) {
  return isa<arith::CmpFOp, arith::ExtFOp, arith::FPToSIOp, arith::FPToUIOp, arith::RemFOp,
             math::FloorOp, math::CeilOp, math::RoundOp, math::RoundEvenOp, math::TruncOp,
             math::IsInfOp, math::IsFiniteOp, math::IsNormalOp>(op);
}

Value emitScalarOp(ImplicitLocOpBuilder &b, Operation *op, SmallVector<Value> operands) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return emitConstant(b, constant.getValue());
  Type element = op->getResult(0).getType(), carried = getComputeType(element);
  if (seesRounding(op))
    for (auto [operand, type] : llvm::zip_equal(operands, op->getOperandTypes()))
      operand = roundAsStored(b, operand, type);
  if (mayDivideByZero(op))
    guardDivision(b, op, operands);

  if (Value activation = emitActivation(b, op, operands))
    return activation;
  Value x = operands[0];
  if (isa<arith::ExtFOp, arith::TruncFOp>(op))
    return roundAsStored(b, convertFloat(b, x, carried), element);
  if (isa<arith::IndexCastOp, arith::IndexCastUIOp>(op))
    return convertInteger(b, x, carried, isa<arith::IndexCastOp>(op));
  // torch-mlir writes a cast to uint8 as `fptosi` to i8, and expects values over 127 to wrap. They
  // would be poison, so convert to i32 and truncate.
  if (isa<arith::FPToSIOp>(op) && element.isInteger(8))
    return convertInteger(b, arith::FPToSIOp::create(b, getTypeLike(x, b.getI32Type()), x), element,
                          /*isSigned=*/true);
  if (isa<arith::BitcastOp>(op)) {
    Value bits = toStorage(b, x, op->getOperand(0).getType());
    Type stored = getTypeLike(x, getStorageType(element));
    return fromStorage(b, b.createOrFold<arith::BitcastOp>(stored, bits), element);
  }
  if (auto special = dyn_cast<SpecialOp>(op))
    return emitSpecial(b, special, operands);
  if (isa<math::FPowIOp>(op))
    return emitFloatPower(b, op, x, operands[1]);
  if (isa<math::IPowIOp>(op))
    return emitIntegerPower(b, x, operands[1]);
  if (isa<math::ClampFOp>(op))
    return arith::MinimumFOp::create(b, arith::MaximumFOp::create(b, x, operands[1]), operands[2]);
  if (auto division = dyn_cast<arith::DivFOp>(op);
      division && toleratesReciprocal(division, operands[1]))
    return arith::MulFOp::create(
        b, x, b.createOrFold<arith::DivFOp>(createOne(b, x.getType()), operands[1]));

  Operation *copy = b.insert(op->clone());
  copy->setOperands(operands);
  copy->getResult(0).setType(getTypeLike(x, carried));
  SmallVector<Value> folded;
  Value result = copy->getResult(0);
  if (succeeded(b.tryFold(copy, folded)) && !folded.empty()) {
    result = folded.front();
    copy->erase();
  }
  return isa<arith::SIToFPOp, arith::UIToFPOp>(op) ? roundAsStored(b, result, element) : result;
}

} // namespace cg
