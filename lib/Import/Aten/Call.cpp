#include "Call.h"
#include "cg/Analysis/Constants.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg::aten {

Kind getProductKind(Type dtype) { return isa<FloatType>(dtype) ? Kind::mulf : Kind::muli; }

Kind getExtremumKind(Type dtype, bool isMaximum) {
  if (isa<FloatType>(dtype))
    return isMaximum ? Kind::maximumf : Kind::minimumf;
  if (dtype.isInteger(1))
    return isMaximum ? Kind::ori : Kind::andi;
  if (dtype.isUnsignedInteger())
    return isMaximum ? Kind::maxu : Kind::minu;
  return isMaximum ? Kind::maxs : Kind::mins;
}

bool Call::fits(Attribute argument, char letter) {
  auto operand = dyn_cast<OperandAttr>(argument);
  auto integer = dyn_cast<IntegerAttr>(argument);
  auto list = dyn_cast<ArrayAttr>(argument);
  auto all = [&](char each) {
    return list && llvm::all_of(list, [&](Attribute item) {
             return fits(item, each) || (each == 't' && isa<UnitAttr>(item));
           });
  };
  switch (letter) {
  case 't':
    return operand && !operand.getIsScalar();
  case 'o':
  case 'c':
    return operand || fits(argument, 'f');
  case 'f':
    return fits(argument, 'i') || (integer && integer.getType().isUnsignedInteger(64)) ||
           (isa<FloatAttr>(argument) && cast<FloatAttr>(argument).getType().isF64());
  case 'i':
    return integer && (integer.getType().isSignlessInteger(64) || isa<BoolAttr>(argument));
  case 'd': {
    int64_t rank = tensors.empty() ? 0 : std::max<int64_t>(tensors.front().getRank(), 1);
    return fits(argument, 'i') && integer.getInt() >= -rank && integer.getInt() < rank;
  }
  case 's':
    return isa<StringAttr>(argument);
  case 'I':
    return all('i');
  case 'D':
    return all('d') || fits(argument, 'd');
  case 'T':
    return all('t');
  default:
    return true;
  }
}

bool Call::check(StringRef signature) {
  for (auto [number, argument] : llvm::enumerate(op.getArguments())) {
    if (signature == "*")
      break;
    if (signature.empty()) {
      refuse("it has too many arguments");
      break;
    }
    char letter = signature.front();
    signature = signature.drop_front();
    bool isOmitted = signature.consume_front("?") && isa<UnitAttr>(argument);
    if (!isOmitted && !fits(argument, letter))
      refuse("argument " + Twine(number) + " is of a kind that cg does not take there");
  }
  if (!signature.empty() && signature != "*")
    refuse("it has too few arguments");
  return refusal.empty();
}

Results Call::refuse(const Twine &reason) {
  if (refusal.empty())
    refusal = reason.str();
  return {};
}

bool Call::has(size_t argument) {
  return argument < size() && !isa<UnitAttr>(op.getArguments()[argument]);
}

Tensor Call::toTensor(Attribute argument) {
  if (auto number = dyn_cast<TypedAttr>(argument)) {
    Type dtype = number.getType();
    if (auto integer = dyn_cast<IntegerAttr>(number))
      number = b.getIntegerAttr(getSignless(dtype), integer.getValue());
    return {createSplat(b, b.getLoc(), RankedTensorType::get({}, number.getType()), number), dtype,
            true, true};
  }
  auto operand = dyn_cast<OperandAttr>(argument);
  if (!operand)
    return {};
  Tensor tensor = tensors[operand.getNumber()];
  tensor.isNumber = operand.getIsScalar();
  tensor.isCpuScalar |= tensor.isNumber || (tensor.getRank() == 0 && isOnCpu());
  return tensor;
}

Tensor Call::tensor(size_t argument) {
  return has(argument) ? toTensor(op.getArguments()[argument]) : Tensor();
}

SmallVector<Tensor> Call::list(size_t argument) {
  return llvm::map_to_vector(cast<ArrayAttr>(op.getArguments()[argument]),
                             [&](Attribute item) { return toTensor(item); });
}

static int64_t toInteger(Attribute number) {
  return static_cast<int64_t>(cast<IntegerAttr>(number).getValue().getZExtValue());
}

int64_t Call::integer(size_t argument) {
  return has(argument) ? toInteger(op.getArguments()[argument]) : 0;
}

double Call::number(size_t argument) {
  Attribute given = op.getArguments()[argument];
  if (auto number = dyn_cast<FloatAttr>(given))
    return number.getValueAsDouble();
  auto whole = dyn_cast<IntegerAttr>(given);
  return whole ? whole.getValue().roundToDouble(whole.getType().isSignlessInteger(64)) : 0;
}

Type Call::getDefaultDtype() {
  auto dtype = op->getParentOfType<func::FuncOp>()->getAttrOfType<TypeAttr>("aten.default_dtype");
  return dtype && isa<FloatType>(dtype.getValue()) ? dtype.getValue() : b.getF32Type();
}

StringRef Call::text(size_t argument) {
  return has(argument) ? cast<StringAttr>(op.getArguments()[argument]).getValue() : "";
}

Shape Call::integers(size_t argument) {
  if (!has(argument))
    return {};
  auto list = dyn_cast<ArrayAttr>(op.getArguments()[argument]);
  return list ? Shape(llvm::map_range(list, toInteger)) : Shape{integer(argument)};
}

Shape Call::integers(size_t argument, size_t count) {
  Shape values = integers(argument);
  if (values.size() != 1 && values.size() != count)
    refuse("argument " + Twine(argument) + " needs " + Twine(count) + " entries");
  values.resize(count, values.empty() ? 1 : values.front());
  return values;
}

int64_t Call::dimension(size_t argument) {
  return llvm::mod(integer(argument), std::max<int64_t>(tensors.front().getRank(), 1));
}

Shape Call::dimensions(size_t argument) {
  Shape given = integers(argument);
  int64_t rank = tensors.front().getRank();
  return Shape(llvm::make_filter_range(llvm::seq(rank), [&](int64_t dimension) {
    return given.empty() || llvm::is_contained(given, dimension) ||
           llvm::is_contained(given, dimension - rank);
  }));
}

Tensor Call::map(Dimensions shape, ArrayRef<Tensor> inputs,
                 function_ref<Scalar(ImplicitLocOpBuilder &, Scalars)> body) {
  SmallVector<Value> read;
  for (Tensor input : inputs)
    if (!getSplatValue(input.value))
      read.push_back(broadcast(input, shape).value);
  // The body comes first, since it decides the dtype.
  Block block;
  ImplicitLocOpBuilder nested = b;
  nested.setInsertionPointToEnd(&block);
  auto scalars = llvm::map_to_vector(inputs, [&](Tensor input) -> Scalar {
    if (TypedAttr splat = getSplatValue(input.value))
      return {&nested, arith::ConstantOp::create(nested, splat), input.dtype};
    return {&nested, block.addArgument(getSignless(input.dtype), b.getLoc()), input.dtype};
  });
  Scalar result = body(nested, scalars);
  auto type = RankedTensorType::get(shape, result.value.getType());
  if (type.getNumElements() == 0)
    return full(shape, result.dtype, 0);
  if (Attribute constant; matchPattern(result.value, m_Constant(&constant)))
    return {createSplat(b, b.getLoc(), type, constant), result.dtype};
  auto adopt = [&](OpBuilder &inner, ValueRange arguments) {
    Value yielded = result.value;
    for (auto [own, argument] : llvm::zip_equal(block.getArguments(), arguments)) {
      own.replaceAllUsesWith(argument);
      yielded = yielded == own ? argument : yielded;
    }
    inner.getBlock()->getOperations().splice(inner.getBlock()->end(), block.getOperations());
    return yielded;
  };
  return {createElementwise(b, b.getLoc(), type, read, adopt), result.dtype};
}

Tensor Call::map(ArrayRef<Tensor> inputs, function_ref<Scalar(Scalars)> body) {
  return map(inputs.front().getShape(), inputs,
             [&](ImplicitLocOpBuilder &, Scalars in) { return body(in); });
}

Tensor Call::full(Dimensions shape, Type dtype, double value) {
  auto type = RankedTensorType::get(shape, getSignless(dtype));
  Attribute element = isa<FloatType>(dtype)
                          ? Attribute(b.getFloatAttr(dtype, value))
                          : b.getIntegerAttr(type.getElementType(), static_cast<int64_t>(value));
  return {createSplat(b, b.getLoc(), type, element), dtype};
}

Tensor Call::convert(Tensor x, Type dtype) {
  if (getSignless(x.dtype) == getSignless(dtype))
    return {x.value, dtype};
  return map(x, [&](Scalars in) { return in[0].to(dtype); });
}

Tensor Call::view(Tensor x, Dimensions shape, ArrayRef<AffineExpr> index) {
  if (getNumElements(shape) == 0 || !refusal.empty())
    return full(shape, x.dtype, 0);
  return x.with(createView(b, b.getLoc(), x.value, shape, index));
}

Tensor Call::reshape(Tensor x, Dimensions shape) {
  if (x.getSize() != getNumElements(shape))
    refuse("its sizes do not agree");
  if (x.getSize() == 0 || !refusal.empty())
    return full(shape, x.dtype, 0);
  return x.getShape() == shape ? x : x.with(createReshape(b, b.getLoc(), x.value, shape));
}

Tensor Call::permute(Tensor x, Dimensions order) {
  return view(x, applyPermutation(x.getShape(), order),
              applyPermutation(getVariables(order.size()), invertPermutationVector(order)));
}

Tensor Call::broadcast(Tensor x, Dimensions shape) {
  if (x.getShape() == shape)
    return x;
  Index index;
  for (auto [dimension, size] : llvm::enumerate(x.getShape())) {
    auto target = static_cast<int64_t>(dimension + shape.size()) - x.getRank();
    if (size != 1 && (target < 0 || shape[target] != size))
      refuse("its sizes do not broadcast");
    index.push_back(size == 1 || target < 0 ? b.getAffineConstantExpr(0)
                                            : b.getAffineDimExpr(target));
  }
  return view(x, shape, index);
}

Tensor Call::reduce(Kind kind, Tensor x, Dimensions dimensions) {
  Shape kept(x.getShape());
  for (int64_t dimension : dimensions)
    kept[dimension] = 1;
  return reshape(x.with(createReduce(b, b.getLoc(), kind, x.value, dimensions)), kept);
}

Index Call::getVariables(size_t rank) { return Index(b.getMultiDimIdentityMap(rank).getResults()); }

} // namespace cg::aten
