#include "Call.h"
#include "cg/Analysis/Constants.h"
#include "cg/Builders/Tensors.h"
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

bool Call::fits(Attribute argument, ParameterKind kind) {
  using K = ParameterKind;
  auto operand = dyn_cast<OperandAttr>(argument);
  auto integer = dyn_cast<IntegerAttr>(argument);
  auto list = dyn_cast<ArrayAttr>(argument);
  auto isListOf = [&](K each) {
    return list && llvm::all_of(list, [&](Attribute item) {
             return fits(item, each) || (each == K::Tensor && isa<UnitAttr>(item));
           });
  };
  switch (kind) {
  case K::Tensor:
    return operand && !operand.getIsScalar();
  case K::Tensors:
    return isListOf(K::Tensor);
  case K::Operand:
  case K::Condition:
    return operand || fits(argument, K::Number);
  case K::Integer:
    return integer && (integer.getType().isSignlessInteger(64) || isa<BoolAttr>(argument));
  case K::Integers:
    return isListOf(K::Integer);
  case K::Number:
    return fits(argument, K::Integer) || (integer && integer.getType().isUnsignedInteger(64)) ||
           (isa<FloatAttr>(argument) && cast<FloatAttr>(argument).getType().isF64());
  case K::String:
    return isa<StringAttr>(argument);
  case K::Dimension: {
    int64_t rank = tensors.empty() ? 0 : std::max<int64_t>(tensors.front().getRank(), 1);
    return fits(argument, K::Integer) && integer.getInt() >= -rank && integer.getInt() < rank;
  }
  case K::Dimensions:
    return isListOf(K::Dimension) || fits(argument, K::Dimension);
  case K::Ignored:
    return true;
  }
}

bool Call::bind(const Signature &given) {
  signature = &given;
  for (auto [parameter, argument] : llvm::zip(given.parameters, op.getArguments()))
    if (!(parameter.isOptional && isa<UnitAttr>(argument)) && !fits(argument, parameter.kind))
      refuse("its argument `" + parameter.name + "` is of a kind that cg does not take there");
  if (op.getArguments().size() < given.parameters.size())
    refuse("it has too few arguments");
  if (op.getArguments().size() > given.parameters.size() && !given.allowsMore)
    refuse("it has too many arguments");
  return refusal.empty();
}

Results Call::refuse(const Twine &reason) {
  if (refusal.empty())
    refusal = reason.str();
  return {};
}

Attribute Call::getArgument(StringRef name) {
  std::optional<size_t> position = signature->find(name);
  if (!position)
    llvm::reportFatalInternalError("the lowering of " + op.getCallee() + " has no parameter " +
                                   name);
  return op.getArguments()[*position];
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

Tensor Call::tensor(StringRef name) { return toTensor(getArgument(name)); }

SmallVector<Tensor> Call::list(StringRef name) {
  return llvm::map_to_vector(cast<ArrayAttr>(getArgument(name)),
                             [&](Attribute item) { return toTensor(item); });
}

static int64_t toInteger(Attribute number) {
  return static_cast<int64_t>(cast<IntegerAttr>(number).getValue().getZExtValue());
}

int64_t Call::integer(StringRef name) { return has(name) ? toInteger(getArgument(name)) : 0; }

double Call::number(StringRef name) {
  Attribute given = getArgument(name);
  if (auto number = dyn_cast<FloatAttr>(given))
    return number.getValueAsDouble();
  auto whole = dyn_cast<IntegerAttr>(given);
  return whole ? whole.getValue().roundToDouble(whole.getType().isSignlessInteger(64)) : 0;
}

Type Call::getDefaultDtype() {
  auto dtype = op->getParentOfType<func::FuncOp>()->getAttrOfType<TypeAttr>("aten.default_dtype");
  return dtype && isa<FloatType>(dtype.getValue()) ? dtype.getValue() : b.getF32Type();
}

StringRef Call::text(StringRef name) {
  return has(name) ? cast<StringAttr>(getArgument(name)).getValue() : "";
}

Shape Call::integers(StringRef name) {
  if (!has(name))
    return {};
  auto list = dyn_cast<ArrayAttr>(getArgument(name));
  return list ? Shape(llvm::map_range(list, toInteger)) : Shape{integer(name)};
}

Shape Call::integers(StringRef name, size_t count) {
  Shape values = integers(name);
  if (values.size() != 1 && values.size() != count)
    refuse("its argument `" + name + "` needs " + Twine(count) + " entries");
  values.resize(count, values.empty() ? 1 : values.front());
  return values;
}

int64_t Call::dimension(StringRef name) {
  return llvm::mod(integer(name), std::max<int64_t>(tensors.front().getRank(), 1));
}

Shape Call::dimensions(StringRef name) {
  Shape given = integers(name);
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
