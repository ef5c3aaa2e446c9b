#include "cg/Analysis/Constants.h"
#include "cg/Dialect/CG/CGOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/OwningOpRef.h"

using namespace mlir;

namespace cg {

std::optional<ConstantData> ConstantData::get(ElementsAttr value) {
  ConstantData data;
  data.element = value.getElementType();
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(value)) {
    data.borrowed = resource.getData();
    size_t size = value.getNumElements() * getElementBytes(data.element);
    return data.borrowed.size() == size ? std::optional(data) : std::nullopt;
  }
  auto dense = dyn_cast<DenseIntOrFPElementsAttr>(value);
  if (!dense)
    return std::nullopt;
  if (dense.empty())
    return data;
  if (!data.element.isInteger(1))
    data.borrowed = dense.getRawData();
  else if (dense.isSplat())
    data.owned = {static_cast<char>(dense.getSplatValue<bool>())};
  else
    llvm::append_range(data.owned, dense.getValues<bool>());
  return data;
}

std::optional<ConstantData> ConstantData::get(Value tensor) {
  ElementsAttr value;
  return matchPattern(tensor, m_Constant(&value)) ? get(value) : std::nullopt;
}

ConstantData ConstantData::borrow(Type element, ArrayRef<char> bytes) {
  ConstantData data;
  data.element = element;
  data.borrowed = bytes;
  return data;
}

bool ConstantData::isSplat() const {
  return static_cast<int64_t>(getBytes().size()) == getElementBytes(element);
}

TypedAttr ConstantData::getElement(int64_t position) const {
  int64_t size = getElementBytes(element);
  uint64_t word = 0;
  std::memcpy(&word, getBytes().data() + (isSplat() ? 0 : position * size), size);
  APInt bits(element.isIndex() ? 64 : element.getIntOrFloatBitWidth(), word, /*isSigned=*/false,
             /*implicitTrunc=*/true);
  if (auto type = dyn_cast<FloatType>(element))
    return FloatAttr::get(type, APFloat(type.getFloatSemantics(), bits));
  return IntegerAttr::get(element, bits);
}

TypedAttr getSplatValue(Value tensor) {
  if (auto splat = tensor.getDefiningOp<SplatOp>())
    return splat.getValue();
  ElementsAttr value;
  if (!matchPattern(tensor, m_Constant(&value)) ||
      (!value.isSplat() && value.getNumElements() != 1))
    return {};
  std::optional<ConstantData> data = ConstantData::get(value);
  return data && data->isSplat() ? data->getElement(0) : TypedAttr();
}

TypedAttr foldScalarOp(Operation *op, ArrayRef<Attribute> operands) {
  if (op->getNumResults() != 1 || llvm::is_contained(operands, nullptr))
    return {};
  // Upstream folds only exact truncations, and torch-mlir truncates every Python float.
  if (auto truncation = dyn_cast<arith::TruncFOp>(op);
      truncation && !truncation.getRoundingmode()) {
    auto type = cast<FloatType>(truncation.getType());
    APFloat value = cast<FloatAttr>(operands[0]).getValue();
    bool inexact = false;
    value.convert(type.getFloatSemantics(), APFloat::rmNearestTiesToEven, &inexact);
    return FloatAttr::get(type, value);
  }
  // An op's folder may modify it in place, so a copy is folded.
  OwningOpRef<Operation *> copy = op->clone();
  SmallVector<OpFoldResult> results;
  if (failed(copy->fold(operands, results)) || results.empty())
    return {};
  auto folded = dyn_cast<Attribute>(results[0]);
  for (auto [operand, value] : llvm::zip_equal(op->getOperands(), operands))
    if (results[0] == OpFoldResult(operand))
      folded = value;
  return isa_and_present<IntegerAttr, FloatAttr>(folded) ? cast<TypedAttr>(folded) : TypedAttr();
}

} // namespace cg
