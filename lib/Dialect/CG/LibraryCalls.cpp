// The shapes and element types that each library call accepts, on tensors and on buffers alike.

#include "cg/Dialect/CG/CGOps.h"

using namespace mlir;
using namespace cg;

using EmitError = function_ref<InFlightDiagnostic()>;

static LogicalResult verifyRanksAndElements(ArrayRef<ShapedType> inputs, ShapedType result,
                                            int64_t rank, EmitError emitError) {
  for (ShapedType type : inputs)
    if (type.getRank() != rank || type.getElementType() != inputs[0].getElementType())
      return emitError() << "needs inputs of rank " << rank << " with one element type";
  Type element = inputs[0].getElementType();
  if (!isa<FloatType>(element))
    return emitError() << "needs floating-point inputs";
  if (result.getElementType() != element && !(isHalf(element) && result.getElementType().isF32()))
    return emitError() << "cannot give " << result.getElementType() << " for inputs of " << element;
  return success();
}

static LogicalResult verifyShape(StringRef name, ShapedType type, ArrayRef<Size> expected,
                                 EmitError emitError) {
  if (getShape(type) == expected)
    return success();
  return emitError() << "needs a " << name << " of shape " << toString(expected) << ", not "
                     << toString(getShape(type));
}

LogicalResult MatmulAttr::verifyTypes(ArrayRef<ShapedType> inputs, ArrayRef<ShapedType> results,
                                      EmitError emitError) const {
  if (results.size() != 1)
    return emitError() << "gives one result";
  ShapedType result = results.front();
  if (inputs.size() != 2 && inputs.size() != 3)
    return emitError() << "needs two inputs, and an optional bias";
  if (failed(verifyRanksAndElements(inputs, result, 3, emitError)))
    return failure();
  ArrayRef<Size> lhs = getShape(inputs[0]);
  Size columns = getShape(inputs[1])[2];
  if (inputs.size() == 3 && (!isHalf(result.getElementType()) || lhs[2].min() < 1))
    return emitError() << "takes a bias only for a half result of non-empty inputs";
  if (inputs.size() == 3 && failed(verifyShape("bias", inputs[2], {1, 1, columns}, emitError)))
    return failure();
  return success(
      succeeded(verifyShape("second input", inputs[1], {lhs[0], lhs[2], columns}, emitError)) &&
      succeeded(verifyShape("result", result, {lhs[0], lhs[1], columns}, emitError)));
}

LogicalResult ConvolutionAttr::verifyTypes(ArrayRef<ShapedType> inputs,
                                           ArrayRef<ShapedType> results,
                                           EmitError emitError) const {
  if (results.size() != 1)
    return emitError() << "gives one result";
  ShapedType result = results.front();
  int64_t spatial = getStrides().size();
  if (inputs.size() != 2 || spatial < 2 || spatial > 3 || getPadding().size() != spatial ||
      getDilations().size() != spatial)
    return emitError() << "needs two inputs, and two or three strides, paddings and dilations";
  if (failed(verifyRanksAndElements(inputs, result, spatial + 2, emitError)))
    return failure();
  ArrayRef<Size> input = getShape(inputs[0]), filter = getShape(inputs[1]);
  if (getGroups() < 1 || filter[0] % getGroups() != 0 || filter[1] * getGroups() != input[1])
    return emitError() << "cannot apply " << filter[0] << " filters of " << filter[1]
                       << " channels to " << input[1] << " channels in " << getGroups()
                       << " groups";
  Shape expected{input[0], filter[0]};
  for (int64_t i = 0; i < spatial; ++i) {
    Size slack = input[i + 2] + 2 * getPadding()[i] - getDilations()[i] * (filter[i + 2] - 1);
    if (getStrides()[i] < 1 || getDilations()[i] < 1 || getPadding()[i] < 0 || slack.max() < 1)
      return emitError() << "has a window that does not fit spatial dimension " << i;
    expected.push_back((slack - 1) / getStrides()[i] + 1);
  }
  return verifyShape("result", result, expected, emitError);
}

LogicalResult AttentionAttr::verifyTypes(ArrayRef<ShapedType> inputs, ArrayRef<ShapedType> results,
                                         EmitError emitError) const {
  if (results.size() != 1)
    return emitError() << "gives one result";
  ShapedType result = results.front();
  if (inputs.size() != 3 && inputs.size() != 4)
    return emitError() << "needs a query, a key, a value and an optional bias";
  if (failed(verifyRanksAndElements(inputs.take_front(3), result, 4, emitError)))
    return failure();
  Type element = inputs[0].getElementType();
  if (result.getElementType() != element)
    return emitError() << "must give " << element;
  ArrayRef<Size> query = getShape(inputs[0]);
  Size groups = getShape(inputs[1])[1], keys = getShape(inputs[1])[2];
  Size width = getShape(inputs[2])[3];
  if (groups == 0 || query[1] % groups != 0)
    return emitError() << "cannot share " << groups << " key heads among " << query[1] << " heads";
  if (inputs.size() == 4) {
    Type bias = inputs[3].getElementType();
    if (bias != element && !(isHalf(element) && bias.isF32()))
      return emitError() << "cannot add a bias of " << bias << " to scores of " << element;
    if (failed(verifyShape("bias", inputs[3], {query[0], query[1], query[2], keys}, emitError)))
      return failure();
  }
  return success(
      succeeded(verifyShape("key", inputs[1], {query[0], groups, keys, query[3]}, emitError)) &&
      succeeded(verifyShape("value", inputs[2], {query[0], groups, keys, width}, emitError)) &&
      succeeded(verifyShape("result", result, {query[0], query[1], query[2], width}, emitError)));
}

LogicalResult ConvolutionGradientAttr::verifyTypes(ArrayRef<ShapedType> inputs,
                                                   ArrayRef<ShapedType> results,
                                                   EmitError emitError) const {
  if (inputs.size() != 2 || results.size() != 1 ||
      inputs[0].getElementType() != results[0].getElementType())
    return emitError() << "needs two inputs and one result, of one element type";
  if (getFilter())
    return getConvolution().verifyTypes({inputs[1], results[0]}, inputs[0], emitError);
  return getConvolution().verifyTypes({results[0], inputs[1]}, inputs[0], emitError);
}

LogicalResult FusedConvolutionAttr::verifyTypes(ArrayRef<ShapedType> inputs,
                                                ArrayRef<ShapedType> results,
                                                EmitError emitError) const {
  size_t required = getScales() ? 4 : 3;
  if (inputs.size() != required && inputs.size() != required + 1)
    return emitError() << "needs " << required << " inputs, and an optional residual";
  if (failed(getConvolution().verifyTypes(inputs.take_front(2), results, emitError)))
    return failure();
  Type element = results[0].getElementType();
  if (results[0].getRank() != 4 || !isHalf(element) ||
      getNumElements(getShape(inputs[0])).min() < 1)
    return emitError() << "needs a half picture of two dimensions, which is not empty";
  for (auto [number, type] : llvm::drop_begin(llvm::enumerate(inputs), 2)) {
    bool isResidual = number == required;
    if (type.getElementType() != element && (isResidual || !type.getElementType().isF32()))
      return emitError() << "cannot apply " << type.getElementType() << " to " << element;
    Shape expected =
        isResidual ? Shape(getShape(results[0])) : Shape{1, getShape(results[0])[1], 1, 1};
    if (failed(verifyShape(isResidual ? "residual" : "scale or bias", type, expected, emitError)))
      return failure();
  }
  return success();
}

LogicalResult AttentionPassAttr::verifyTypes(ArrayRef<ShapedType> inputs,
                                             ArrayRef<ShapedType> results,
                                             EmitError emitError) const {
  double dropout = getDropout().getValueAsDouble();
  bool isProbability = dropout >= 0 && dropout < 1;
  if (!isProbability || (!hasBias(inputs.size()) && !hasBias(inputs.size() + 1)) || results.empty())
    return emitError() << "has a dropout outside [0, 1), or the wrong number of inputs or results";
  ArrayRef<ShapedType> attended = inputs.take_front(hasBias(inputs.size()) ? 4 : 3);
  ShapedType mixed = getBackward() ? inputs.back() : results.front();
  if (failed(getAttention().verifyTypes(attended, mixed, emitError)))
    return failure();
  Shape rows(getShape(mixed));
  rows.back() = 1;
  Builder builder(getContext());
  ShapedType sums = getTensorType(rows, builder.getF32Type());
  SmallVector<ShapedType> expected(attended);
  if (dropout > 0)
    expected.push_back(getTensorType({1, 1, 1, 4}, builder.getI64Type()));
  expected.append({mixed, sums});
  if (getBackward()) {
    expected.push_back(mixed);
    llvm::append_range(expected, attended.take_front(std::max<size_t>(results.size(), 3)));
  }
  auto isAlike = [](ShapedType a, ShapedType b) {
    return getShape(a) == getShape(b) && a.getElementType() == b.getElementType();
  };
  if (!llvm::equal(llvm::concat<const ShapedType>(inputs, results), expected, isAlike))
    return emitError() << "has a seed, a result or a gradient of the wrong type";
  return success();
}
