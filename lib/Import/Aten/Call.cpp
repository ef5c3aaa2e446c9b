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
    return isSizeAttr(argument) || isa<BoolAttr>(argument);
  case K::Integers:
    return isListOf(K::Integer);
  case K::Number:
    return fits(argument, K::Integer) || (integer && integer.getType().isUnsignedInteger(64)) ||
           (isa<FloatAttr>(argument) && cast<FloatAttr>(argument).getType().isF64());
  case K::String:
    return isa<StringAttr>(argument);
  case K::Dimension: {
    int64_t rank = tensors.empty() ? 0 : std::max<int64_t>(tensors.front().getRank(), 1);
    return integer && fits(argument, K::Integer) && integer.getInt() >= -rank &&
           integer.getInt() < rank;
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

void Call::require(Size holds, const Twine &reason) {
  if (holds.hint() < 0)
    refuse(reason);
  else if (!isKnownNonNegative(holds))
    guards.emplace_back(holds, ("'" + op.getCallee() + "' fails if " + reason).str());
}

void Call::requireEqual(Size a, Size b, const Twine &reason) {
  if (a == b)
    return;
  require(a - b, reason);
  require(b - a, reason);
}

int64_t Call::fix(Size size) {
  if (!size.isConstant())
    unfixed.insert_range(findSymbols(size));
  return size.hint();
}

Attribute Call::getArgument(StringRef name) {
  std::optional<size_t> position = signature->find(name);
  if (!position)
    llvm::reportFatalInternalError("the lowering of " + op.getCallee() + " has no parameter " +
                                   name);
  return op.getArguments()[*position];
}

Tensor Call::toTensor(Attribute argument) {
  if (isa<SizeAttr, SymbolAttr>(argument)) {
    auto read = [&](ImplicitLocOpBuilder &nested, Scalars) {
      return getInteger(nested, getSize(argument));
    };
    return {map({}, {}, read).value, b.getI64Type(), true, true};
  }
  if (auto number = dyn_cast<TypedAttr>(argument)) {
    Type dtype = number.getType();
    if (auto integer = dyn_cast<IntegerAttr>(number))
      number = b.getIntegerAttr(getSignless(dtype), integer.getValue());
    return {createSplat(b, b.getLoc(), getTensorType({}, number.getType()), number), dtype, true,
            true};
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

static Size readSize(Attribute number) {
  auto flag = dyn_cast<BoolAttr>(number);
  return flag ? Size(flag.getValue()) : getSize(number);
}

Size Call::size(StringRef name) { return has(name) ? readSize(getArgument(name)) : 0; }

double Call::number(StringRef name) {
  Attribute given = getArgument(name);
  if (auto number = dyn_cast<FloatAttr>(given))
    return number.getValueAsDouble();
  if (auto whole = dyn_cast<IntegerAttr>(given))
    return whole.getValue().roundToDouble(whole.getType().isSignlessInteger(64));
  return static_cast<double>(integer(name));
}

Type Call::getDefaultDtype() {
  auto dtype = op->getParentOfType<func::FuncOp>()->getAttrOfType<TypeAttr>("aten.default_dtype");
  return dtype && isa<FloatType>(dtype.getValue()) ? dtype.getValue() : b.getF32Type();
}

StringRef Call::text(StringRef name) {
  return has(name) ? cast<StringAttr>(getArgument(name)).getValue() : "";
}

Shape Call::sizes(StringRef name) {
  if (!has(name))
    return {};
  auto list = dyn_cast<ArrayAttr>(getArgument(name));
  return list ? Shape(llvm::map_range(list, readSize)) : Shape{size(name)};
}

Shape Call::sizes(StringRef name, size_t count) {
  Shape values = sizes(name);
  if (values.size() != 1 && values.size() != count)
    refuse("its argument `" + name + "` needs " + Twine(count) + " entries");
  values.resize(count, values.empty() ? 1 : values.front());
  return values;
}

Integers Call::integers(StringRef name, std::optional<size_t> count) {
  return llvm::map_to_vector(count ? sizes(name, *count) : sizes(name),
                             [&](Size each) { return fix(each); });
}

int64_t Call::dimension(StringRef name) {
  return llvm::mod(integer(name), std::max<int64_t>(tensors.front().getRank(), 1));
}

Integers Call::dimensions(StringRef name) {
  Integers given = integers(name);
  int64_t rank = tensors.front().getRank();
  return Integers(llvm::make_filter_range(llvm::seq(rank), [&](int64_t dimension) {
    return given.empty() || llvm::is_contained(given, dimension) ||
           llvm::is_contained(given, dimension - rank);
  }));
}

Tensor Call::map(Sizes shape, ArrayRef<Tensor> inputs,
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
  auto type = getTensorType(shape, result.value.getType());
  if (getNumElements(shape) == 0)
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

Tensor Call::full(Sizes shape, Type dtype, double value) {
  auto type = getTensorType(shape, getSignless(dtype));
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

Tensor Call::view(Tensor x, Sizes shape, ArrayRef<AffineExpr> index) {
  if (getNumElements(shape) == 0 || !refusal.empty())
    return full(shape, x.dtype, 0);
  return x.with(createView(b, b.getLoc(), x.value, shape, index));
}

Tensor Call::reshape(Tensor x, Sizes shape) {
  requireEqual(x.getSize(), getNumElements(shape));
  if (x.getSize() == 0 || !refusal.empty())
    return full(shape, x.dtype, 0);
  if (x.getShape() == shape)
    return x;
  // If only one size has another form, it has the same value, and no index need be divided.
  auto differs = [](auto pair) { return std::get<0>(pair) != std::get<1>(pair); };
  if (x.getShape().size() == shape.size() &&
      llvm::count_if(llvm::zip(x.getShape(), shape), differs) == 1)
    return view(x, shape, getVariables(shape.size()));
  return x.with(createReshape(b, b.getLoc(), x.value, shape));
}

Tensor Call::coerce(Tensor x, Sizes shape) {
  if (x.getShape() == shape)
    return x;
  if (x.getShape().size() != shape.size())
    refuse("its ranks do not agree");
  for (auto [own, wanted] : llvm::zip(x.getShape(), shape))
    requireEqual(own, wanted);
  return view(x, shape, getVariables(shape.size()));
}

Tensor Call::permute(Tensor x, Dimensions order) {
  return view(x, applyPermutation(x.getShape(), order),
              applyPermutation(getVariables(order.size()), invertPermutationVector(order)));
}

Tensor Call::broadcast(Tensor x, Sizes shape) {
  if (x.getShape() == shape)
    return x;
  Index index;
  for (auto [dimension, size] : llvm::enumerate(x.getShape())) {
    auto target = static_cast<int64_t>(dimension + shape.size()) - x.getRank();
    bool repeats = size == 1 || target < 0 || (size.hint() == 1 && shape[target].hint() != 1);
    requireEqual(size, repeats ? 1 : shape[target], "its sizes do not broadcast");
    index.push_back(repeats ? b.getAffineConstantExpr(0) : b.getAffineDimExpr(target));
  }
  return view(x, shape, index);
}

Tensor Call::insert(Tensor part, Tensor whole, Sizes offsets, Sizes steps) {
  return whole.with(
      InsertSliceOp::create(b, whole.value.getType(), part.value, whole.value, offsets, steps));
}

Tensor Call::reduce(Kind kind, Tensor x, Dimensions dimensions) {
  Shape kept(x.getShape());
  for (int64_t dimension : dimensions)
    kept[dimension] = 1;
  return reshape(x.with(createReduce(b, b.getLoc(), kind, x.value, dimensions)), kept);
}

Index Call::getVariables(size_t rank) { return Index(b.getMultiDimIdentityMap(rank).getResults()); }

} // namespace cg::aten
