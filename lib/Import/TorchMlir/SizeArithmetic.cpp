#include "SizeArithmetic.h"
#include "Symbols.h"
#include "cg/Dialect/Aten/AtenOps.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringSwitch.h"

#include <cmath>

using namespace mlir;

namespace cg {
namespace {

using Result = std::optional<Number>;
using Operands = ArrayRef<Number>;

/// Floats are followed only while they are exact: as multiples of this fraction, or as a quotient
/// that is next rounded to an integer.
constexpr int64_t finestFraction = 1024;

bool isExact(const Number &x) {
  std::optional<int64_t> denominator = x.denominator.getConstant();
  return denominator && finestFraction % *denominator == 0;
}

/// Sizes saturate where machine integers wrap, so sums and products of huge constants are left out.
bool isModest(const Number &x) {
  return isExact(x) && std::abs(x.numerator.getConstant().value_or(0)) <= maxSpan;
}

Number testNonNegative(Size size) {
  Size truth = isKnownNonNegative(size) ? 1 : minimum(maximum(size + 1, 0), 1);
  return {.numerator = truth, .isNonNegative = size};
}

Number testZero(Size size) {
  Size both = minimum(testNonNegative(size).numerator, testNonNegative(-size).numerator);
  return {.numerator = both, .isZero = size};
}

Number negateTruth(const Number &x) {
  return x.isNonNegative ? testNonNegative(-*x.isNonNegative - 1) : Number{1 - x.numerator};
}

/// `x - y`, times a positive factor.
Size getDifference(Operands in) {
  return in[0].numerator * in[1].denominator - in[1].numerator * in[0].denominator;
}

Result add(Operands in, int sign) {
  if (!llvm::all_of(in, isModest))
    return std::nullopt;
  Size denominator = maximum(in[0].denominator, in[1].denominator);
  return Number{in[0].numerator * (denominator / in[0].denominator) +
                    in[1].numerator * (denominator / in[1].denominator) * sign,
                denominator};
}

Result multiply(Operands in) {
  if (!llvm::all_of(in, isModest) || !isTractable({in[0].numerator, in[1].numerator}))
    return std::nullopt;
  return Number{in[0].numerator * in[1].numerator, in[0].denominator * in[1].denominator};
}

/// A division by 0 has no value, so any will do for it.
Result divide(Operands in) {
  Size dividend = in[0].numerator * in[1].denominator,
       divisor = in[1].numerator * in[0].denominator;
  if (!llvm::all_of(in, isModest) || divisor == 0)
    return std::nullopt;
  if (isKnownMultiple(dividend, divisor))
    return Number{dividend / divisor};
  if (isKnownLess(divisor, 0))
    return Number{-dividend, -divisor};
  return isKnownNonNegative(divisor) ? Result({dividend, maximum(divisor, 1)}) : std::nullopt;
}

Result takeFloor(Result x) { return x ? Result({x->numerator / x->denominator}) : x; }
Result takeCeiling(Result x) { return x ? Result({ceilDiv(x->numerator, x->denominator)}) : x; }
Result truncate(Result x) {
  if (!x || x->denominator == 1)
    return x;
  return Number{maximum(x->numerator, 0) / x->denominator -
                maximum(-x->numerator, 0) / x->denominator};
}

Result getRemainder(Operands in, Result quotient) {
  Result taken = quotient ? multiply({*quotient, in[1]}) : std::nullopt;
  return taken ? add({in[0], *taken}, -1) : std::nullopt;
}

template <Size (*Choose)(Size, Size)>
Result getExtreme(Operands in) {
  if (in[0].denominator != in[1].denominator)
    return std::nullopt;
  return Number{Choose(in[0].numerator, in[1].numerator), in[0].denominator};
}

Result compare(StringRef predicate, Operands in) {
  if (in.size() != 2 || !llvm::all_of(in, isExact))
    return std::nullopt;
  Size difference = getDifference(in);
  if (predicate == "eq" || predicate == "ne")
    return predicate == "eq" ? testZero(difference) : negateTruth(testZero(difference));
  if (predicate == "lt" || predicate == "ge")
    return testNonNegative(predicate == "ge" ? difference : -difference - 1);
  if (predicate == "gt" || predicate == "le")
    return testNonNegative(predicate == "le" ? -difference : difference - 1);
  return std::nullopt;
}

using Formula = Result (*)(Operands);

/// `name` is that of an op, or the callee of an ATen call. The result is then converted to its
/// type.
Formula findUnary(StringRef name) {
  return StringSwitch<Formula>(name)
      .Cases({"arith.index_cast", "arith.index_castui", "arith.extui", "arith.sitofp",
              "arith.uitofp", "arith.fptosi", "arith.fptoui", "arith.extf", "tensor.extract",
              "clone", "view", "scalar_tensor"},
             [](Operands in) -> Result { return in[0]; })
      .Case("math.floor", [](Operands in) { return takeFloor(in[0]); })
      .Cases({"math.ceil", "cg.ceil"}, [](Operands in) { return takeCeiling(in[0]); })
      .Cases({"arith.negf", "neg"}, [](Operands in) { return multiply({in[0], {-1}}); })
      .Case(
          "math.absi",
          [](Operands in) -> Result { return Number{maximum(in[0].numerator, -in[0].numerator)}; })
      .Default(nullptr);
}

Formula findBinary(StringRef name) {
  return StringSwitch<Formula>(name)
      .Cases({"arith.addi", "arith.addf", "prims.add"}, [](Operands in) { return add(in, 1); })
      .Cases({"arith.subi", "arith.subf", "prims.sub"}, [](Operands in) { return add(in, -1); })
      .Cases({"arith.muli", "arith.mulf", "prims.mul"}, multiply)
      .Cases({"arith.divsi", "arith.divui", "arith.divf", "cg.divide"}, divide)
      .Cases({"arith.floordivsi", "floor_divide"},
             [](Operands in) { return takeFloor(divide(in)); })
      .Cases({"arith.ceildivsi", "arith.ceildivui"},
             [](Operands in) { return takeCeiling(divide(in)); })
      .Cases({"arith.remsi", "arith.remui"},
             [](Operands in) { return getRemainder(in, truncate(divide(in))); })
      .Case("remainder.Scalar", [](Operands in) { return getRemainder(in, takeFloor(divide(in))); })
      .Cases({"arith.minsi", "arith.minui", "minimum"}, getExtreme<minimum>)
      .Cases({"arith.maxsi", "arith.maxui", "maximum"}, getExtreme<maximum>)
      .Default(nullptr);
}

Result evaluateLogic(StringRef name, Operands in) {
  if (name == "logical_not")
    return negateTruth(in[0]);
  if (in.size() != 2)
    return std::nullopt;
  // A constant goes second. If it leaves the other operand as it is, that keeps its comparison.
  bool swaps = in[0].numerator.isConstant();
  const Number &x = in[swaps], &y = in[!swaps];
  if (name == "arith.andi" || name == "logical_and")
    return y.numerator == 1 ? x : Number{minimum(x.numerator, y.numerator)};
  if (name == "arith.ori" || name == "logical_or")
    return y.numerator == 0 ? x : Number{maximum(x.numerator, y.numerator)};
  if (name == "arith.xori")
    return y.numerator == 1 ? negateTruth(x) : negateTruth(testZero(getDifference(in)));
  return std::nullopt;
}

Result apply(StringRef name, Operands in) {
  Formula formula = in.size() == 1 ? findUnary(name) : in.size() == 2 ? findBinary(name) : nullptr;
  return formula ? formula(in) : std::nullopt;
}

bool isBoolean(Type type) { return getElementTypeOrSelf(type).isInteger(1); }

Result evaluateCall(aten::CallOp op, NumberLookup lookUp) {
  StringRef callee = op.getCallee();
  SmallVector<Number> in;
  // The further arguments of a conversion name its dtype and its device.
  for (Attribute argument : op.getArguments().getValue().take_front(findUnary(callee) ? 1 : 2)) {
    auto operand = dyn_cast<aten::OperandAttr>(argument);
    Result number = operand ? lookUp(op.getTensors()[operand.getNumber()]) : Number::of(argument);
    if (!number)
      return std::nullopt;
    in.push_back(*number);
  }
  if (in.empty())
    return std::nullopt;
  if (callee.starts_with("logical_"))
    return llvm::all_of(op.getTensors().getTypes(), isBoolean) ? evaluateLogic(callee, in)
                                                               : std::nullopt;
  Result result = apply(callee, in);
  return result ? result : compare(callee.split('.').first, in);
}

Result evaluateAffine(AffineExpr expr, Operands dimensions, Operands symbols) {
  if (auto dimension = dyn_cast<AffineDimExpr>(expr))
    return dimensions[dimension.getPosition()];
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return symbols[symbol.getPosition()];
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return Number{toSize(expr)};
  Result x = evaluateAffine(binary.getLHS(), dimensions, symbols),
         y = evaluateAffine(binary.getRHS(), dimensions, symbols);
  if (!x || !y)
    return std::nullopt;
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return add({*x, *y}, 1);
  case AffineExprKind::Mul:
    return multiply({*x, *y});
  case AffineExprKind::Mod:
    return getRemainder({*x, *y}, takeFloor(divide({*x, *y})));
  case AffineExprKind::FloorDiv:
    return takeFloor(divide({*x, *y}));
  default:
    return takeCeiling(divide({*x, *y}));
  }
}

/// For `affine.apply`, `affine.min` and `affine.max`.
Result evaluateAffine(Operation *op, Operands in) {
  AffineMap map = op->getAttrOfType<AffineMapAttr>("map").getValue();
  Formula choose = isa<affine::AffineMinOp>(op) ? getExtreme<minimum> : getExtreme<maximum>;
  Result chosen;
  for (AffineExpr expr : map.getResults()) {
    Result next =
        evaluateAffine(expr, in.take_front(map.getNumDims()), in.drop_front(map.getNumDims()));
    if (!next)
      return std::nullopt;
    chosen = chosen ? choose({*chosen, *next}) : next;
  }
  return chosen;
}

Result evaluateScalarOp(Operation *op, NumberLookup lookUp) {
  SmallVector<Number> in;
  for (Value operand : op->getOperands()) {
    Result number = lookUp(operand);
    if (!number)
      return std::nullopt;
    in.push_back(*number);
  }
  StringRef name = op->getName().getStringRef();
  if (isa<affine::AffineApplyOp, affine::AffineMinOp, affine::AffineMaxOp>(op))
    return evaluateAffine(op, in);
  if (isa<arith::SelectOp>(op))
    return selectNumber(in[0], in[1], in[2]);
  // Other ops than these would take a boolean as signed.
  if (llvm::any_of(op->getOperandTypes(), isBoolean) &&
      !isa<arith::ExtUIOp, arith::UIToFPOp, tensor::ExtractOp>(op))
    return evaluateLogic(name, in);
  auto integers = dyn_cast<arith::CmpIOp>(op);
  // Without a sign, a negative number exceeds every size.
  if (integers && stringifyEnum(integers.getPredicate()).starts_with("u")) {
    if (!llvm::all_of(in, isModest))
      return std::nullopt;
    for (Number &x : in)
      x.numerator += testNonNegative(-x.numerator - 1).numerator * (4 * maxSpan);
  }
  bool isUnsigned = name.ends_with("ui") || isa<arith::UIToFPOp>(op);
  if (isUnsigned && !llvm::all_of(in, [](Number x) { return isKnownNonNegative(x.numerator); }))
    return std::nullopt;
  if (integers)
    return compare(stringifyEnum(integers.getPredicate()).take_back(2), in);
  if (auto floats = dyn_cast<arith::CmpFOp>(op))
    return compare(stringifyEnum(floats.getPredicate()).drop_front(), in);
  return isBoolean(op->getResult(0).getType()) && !isa<tensor::ExtractOp>(op) ? std::nullopt
                                                                              : apply(name, in);
}

Result convert(Result x, Type type) {
  if (!x || isa<FloatType>(type))
    return x;
  bool isTruth = x->denominator == 1 && x->numerator.min() >= 0 && x->numerator.max() <= 1;
  return type.isInteger(1) && !isTruth ? negateTruth(testZero(x->numerator)) : truncate(x);
}

bool isFollowed(Type type) {
  return type.isIndex() || type.isSignlessInteger(64) || type.isF64() || type.isInteger(1);
}

} // namespace

Result Number::of(Attribute constant) {
  if (isa<SizeAttr, SymbolAttr>(constant))
    return Number{getSize(constant)};
  if (auto flag = dyn_cast<BoolAttr>(constant))
    return Number{flag.getValue()};
  if (auto integer = dyn_cast<IntegerAttr>(constant);
      integer && isFollowed(integer.getType()) && integer.getInt() > Size::lowest)
    return Number{integer.getInt()};
  auto real = dyn_cast<FloatAttr>(constant);
  if (!real)
    return std::nullopt;
  for (int64_t denominator = 1; denominator <= finestFraction; denominator *= 2)
    if (double scaled = real.getValueAsDouble() * static_cast<double>(denominator);
        std::abs(scaled) <= INT32_MAX && scaled == std::trunc(scaled))
      return Number{static_cast<int64_t>(scaled), denominator};
  return std::nullopt;
}

Result selectNumber(const Number &condition, const Number &x, const Number &y) {
  if (condition.numerator.isConstant())
    return condition.numerator == 0 ? y : x;
  if (x.denominator != y.denominator)
    return std::nullopt;
  if (std::optional<Size> tested = condition.isNonNegative) {
    Size gain = x.numerator - y.numerator;
    if (gain == *tested || gain == *tested + 1)
      return getExtreme<maximum>({x, y});
    if (-gain == *tested || -gain == *tested + 1)
      return getExtreme<minimum>({x, y});
  }
  if (!isModest(x) || !isModest(y) ||
      !isTractable({condition.numerator, x.numerator - y.numerator}))
    return std::nullopt;
  return Number{y.numerator + condition.numerator * (x.numerator - y.numerator), x.denominator};
}

Result evaluateNumber(Operation *op, NumberLookup lookUp) {
  if (op->getNumResults() != 1 || op->getNumRegions() != 0)
    return std::nullopt;
  auto call = dyn_cast<aten::CallOp>(op);
  Type type = op->getResult(0).getType();
  if (auto tensor = dyn_cast<RankedTensorType>(type); call && tensor.getRank() == 0)
    type = tensor.getElementType();
  if (!isFollowed(type) && (call || !type.isF32()))
    return std::nullopt;
  Size largestSingle = 0;
  auto read = [&](Value operand) {
    Result number = lookUp(operand);
    largestSingle = number ? maximum(largestSingle, number->largestSingle) : largestSingle;
    return number;
  };
  Result result = convert(call ? evaluateCall(call, read) : evaluateScalarOp(op, read), type);
  if (result && type.isF32())
    largestSingle = maximum(largestSingle, maximum(result->numerator, -result->numerator));
  if (!result || largestSingle.min() > largestExactSingle || !isTractable(result->numerator) ||
      !isTractable(largestSingle))
    return std::nullopt;
  result->largestSingle = largestSingle;
  return result;
}

} // namespace cg
