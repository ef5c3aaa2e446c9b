#include "cg/Builders/Scalar.h"
#include "cg/Analysis/Constants.h"
#include "cg/Dialect/CG/CGOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using F = arith::CmpFPredicate;
using I = arith::CmpIPredicate;

namespace cg {

Type getSignless(Type dtype) {
  return dtype.isUnsignedInteger()
             ? IntegerType::get(dtype.getContext(), dtype.getIntOrFloatBitWidth())
             : dtype;
}

std::optional<double> Scalar::getConstant() const {
  if (APFloat number(0.0); matchPattern(value, m_ConstantFloat(&number)))
    return number.convertToDouble();
  if (APInt number; matchPattern(value, m_ConstantInt(&number)))
    return number.roundToDouble(isSigned());
  return std::nullopt;
}

Scalar Scalar::like(double number) const {
  TypedAttr constant =
      isFloat()
          ? TypedAttr(b->getFloatAttr(dtype, number))
          : b->getIntegerAttr(value.getType(),
                              APInt(dtype.getIntOrFloatBitWidth(), static_cast<int64_t>(number),
                                    /*isSigned=*/true, /*implicitTrunc=*/true));
  return {b, arith::ConstantOp::create(*b, constant), dtype};
}

template <typename Op>
static Scalar convert(Scalar x, Type target) {
  Value result = Op::create(*x.b, getSignless(target), x.value);
  if (Attribute constant; matchPattern(x.value, m_Constant(&constant)))
    if (TypedAttr folded = foldScalarOp(result.getDefiningOp(), constant))
      result = arith::ConstantOp::create(*x.b, folded);
  return {x.b, result, target};
}

Scalar Scalar::to(Type target) const {
  if (getSignless(target) == value.getType())
    return {b, value, target};
  if (target.isInteger(1))
    return *this != 0;
  bool toFloat = isa<FloatType>(target);
  bool widens = target.getIntOrFloatBitWidth() > dtype.getIntOrFloatBitWidth();
  if ((isHalf(target) && !dtype.isF32()) || (isHalf(dtype) && !target.isF32()))
    return to(b->getF32Type()).to(target);
  if (isFloat() && toFloat)
    return widens ? convert<arith::ExtFOp>(*this, target) : convert<arith::TruncFOp>(*this, target);
  if (isFloat())
    return convert<arith::FPToSIOp>(*this, target.isInteger(32) ? target : b->getI64Type())
        .to(target);
  if (toFloat)
    return isSigned() ? convert<arith::SIToFPOp>(*this, target)
                      : convert<arith::UIToFPOp>(*this, target);
  if (!widens)
    return convert<arith::TruncIOp>(*this, target);
  return isSigned() ? convert<arith::ExtSIOp>(*this, target)
                    : convert<arith::ExtUIOp>(*this, target);
}

Scalar getInteger(ImplicitLocOpBuilder &b, int64_t value) {
  return {&b, arith::ConstantOp::create(b, b.getI64IntegerAttr(value)), b.getI64Type()};
}

Scalar getInteger(ImplicitLocOpBuilder &b, Size value) {
  return value.isConstant() ? getInteger(b, value.hint())
                            : Scalar{&b, SizeOp::create(b, b.getI64Type(), value), b.getI64Type()};
}

Scalar getPosition(ImplicitLocOpBuilder &b, int64_t dimension) {
  return {&b, arith::IndexCastOp::create(b, b.getI64Type(), linalg::IndexOp::create(b, dimension)),
          b.getI64Type()};
}

Scalar getFlatPosition(ImplicitLocOpBuilder &b, ArrayRef<Size> shape, size_t first) {
  Scalar position = getInteger(b, 0);
  for (int64_t dimension : llvm::seq(static_cast<int64_t>(first), std::ssize(shape)))
    position = position * getInteger(b, shape[dimension]) + getPosition(b, dimension);
  return position;
}

Scalar select(Scalar condition, Scalar ifTrue, Scalar ifFalse) {
  return {ifTrue.b,
          arith::SelectOp::create(*ifTrue.b, condition.value, ifTrue.value, ifFalse.value),
          ifTrue.dtype};
}

template <typename OnFloats, typename OnSigned, typename OnUnsigned = OnSigned,
          typename OnBools = OnUnsigned>
static Scalar combine(Scalar x, Scalar y) {
  if (x.isFloat())
    return x.apply<OnFloats>(y);
  if (x.isBool())
    return x.apply<OnBools>(y);
  return x.isSigned() ? x.apply<OnSigned>(y) : x.apply<OnUnsigned>(y);
}

static Scalar compare(Scalar x, Scalar y, F onFloats, I onSigned, I onUnsigned) {
  Value result = x.isFloat() ? arith::CmpFOp::create(*x.b, onFloats, x.value, y.value).getResult()
                             : arith::CmpIOp::create(*x.b, x.isSigned() ? onSigned : onUnsigned,
                                                     x.value, y.value);
  return {x.b, result, result.getType()};
}

Scalar maximum(Scalar x, Scalar y) {
  return combine<arith::MaximumFOp, arith::MaxSIOp, arith::MaxUIOp>(x, y);
}
Scalar minimum(Scalar x, Scalar y) {
  return combine<arith::MinimumFOp, arith::MinSIOp, arith::MinUIOp>(x, y);
}

Scalar operator-(Scalar x) { return x.isFloat() ? x.apply<arith::NegFOp>() : 0 - x; }
Scalar operator~(Scalar x) { return x ^ -1; }
Scalar operator+(Scalar x, Scalar y) {
  return combine<arith::AddFOp, arith::AddIOp, arith::AddIOp, arith::OrIOp>(x, y);
}
Scalar operator-(Scalar x, Scalar y) { return combine<arith::SubFOp, arith::SubIOp>(x, y); }
Scalar operator*(Scalar x, Scalar y) {
  if (y.getConstant() == 1.0)
    return x;
  return combine<arith::MulFOp, arith::MulIOp>(x, y);
}
Scalar operator/(Scalar x, Scalar y) {
  return combine<arith::DivFOp, arith::DivSIOp, arith::DivUIOp>(x, y);
}
Scalar operator%(Scalar x, Scalar y) {
  return combine<arith::RemFOp, arith::RemSIOp, arith::RemUIOp>(x, y);
}
Scalar operator&(Scalar x, Scalar y) { return x.apply<arith::AndIOp>(y); }
Scalar operator|(Scalar x, Scalar y) { return x.apply<arith::OrIOp>(y); }
Scalar operator^(Scalar x, Scalar y) { return x.apply<arith::XOrIOp>(y); }
Scalar operator==(Scalar x, Scalar y) { return compare(x, y, F::OEQ, I::eq, I::eq); }
Scalar operator!=(Scalar x, Scalar y) { return compare(x, y, F::UNE, I::ne, I::ne); }
Scalar operator<(Scalar x, Scalar y) { return compare(x, y, F::OLT, I::slt, I::ult); }
Scalar operator<=(Scalar x, Scalar y) { return compare(x, y, F::OLE, I::sle, I::ule); }
Scalar operator>(Scalar x, Scalar y) { return compare(x, y, F::OGT, I::sgt, I::ugt); }
Scalar operator>=(Scalar x, Scalar y) { return compare(x, y, F::OGE, I::sge, I::uge); }

} // namespace cg
