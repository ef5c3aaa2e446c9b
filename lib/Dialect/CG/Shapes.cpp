#include "cg/Dialect/CG/CGOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace cg;

/// The shape as MLIR has it, with `?` for each symbolic size.
static SmallVector<int64_t> hideSymbols(ArrayRef<Size> sizes) {
  return llvm::map_to_vector(
      sizes, [](Size size) { return size.getConstant().value_or(ShapedType::kDynamic); });
}

ArrayRef<Size> cg::getShape(Type shaped) {
  ArrayRef<int64_t> plain = cast<ShapedType>(shaped).getShape();
  if (auto buffer = dyn_cast<MemRefType>(shaped)) {
    auto layout = dyn_cast<LayoutAttr>(buffer.getLayout());
    return layout ? layout.getShape() : asSizes(plain);
  }
  auto tensor = dyn_cast<RankedTensorType>(shaped);
  auto encoding = tensor ? dyn_cast_if_present<SizesAttr>(tensor.getEncoding()) : nullptr;
  if (!encoding)
    return asSizes(plain);
  const Size *next = encoding.getSizes().begin();
  return internSizes(shaped.getContext(), llvm::map_to_vector(plain, [&](int64_t size) {
                       return ShapedType::isDynamic(size) ? *next++ : Size(size);
                     }));
}

bool cg::isSizedTensor(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && (tensor.hasStaticShape() || isa_and_present<SizesAttr>(tensor.getEncoding()));
}

RankedTensorType cg::getTensorType(ArrayRef<Size> shape, Type element) {
  Shape symbolic = llvm::filter_to_vector(shape, [](Size size) { return !size.isConstant(); });
  return RankedTensorType::get(hideSymbols(shape), element,
                               symbolic.empty() ? Attribute()
                                                : SizesAttr::get(element.getContext(), symbolic));
}

RankedTensorType cg::getTensorType(ArrayRef<Size> shape, Value like) {
  return getTensorType(shape, getElementTypeOrSelf(like));
}

LogicalResult SizesAttr::verifyEncoding(ArrayRef<int64_t> shape, Type /*element*/,
                                        function_ref<InFlightDiagnostic()> emitError) const {
  if (llvm::count(shape, ShapedType::kDynamic) != std::ssize(getSizes()) || getSizes().empty())
    return emitError() << "#cg.sizes needs an expression for each `?` of its tensor";
  return success();
}

AffineMap LayoutAttr::getAffineMap() const {
  return makeStridedLinearLayoutMap(hideSymbols(getStrides()), /*offset=*/0, getContext());
}

LogicalResult LayoutAttr::verifyLayout(ArrayRef<int64_t> shape,
                                       function_ref<InFlightDiagnostic()> emitError) const {
  if (shape != ArrayRef(hideSymbols(getShape())) || getStrides().size() != shape.size())
    return emitError() << "#cg.layout needs the sizes of its buffer, and a stride for each";
  return success();
}

bool cg::isBufferType(Type type) {
  auto buffer = dyn_cast<MemRefType>(type);
  if (!buffer || !buffer.getElementType().isIntOrIndexOrFloat() ||
      (buffer.getMemorySpace() && !isHostBuffer(type)))
    return false;
  if (!isa<LayoutAttr>(buffer.getLayout())) {
    SmallVector<int64_t> strides;
    int64_t offset = 0;
    if (!buffer.hasStaticShape() || buffer.getLayout().isIdentity())
      return buffer.hasStaticShape() && getNumElements(getShape(type)).hint() <= maxSpan;
    if (failed(buffer.getStridesAndOffset(strides, offset)) || offset != 0)
      return false;
  }
  Strides strides = getStrides(buffer);
  return getNumElements(getShape(type)).hint() <= maxSpan &&
         llvm::all_of(strides, [](Size stride) { return stride.hint() >= 0; }) &&
         getSpan(getShape(type), strides).hint() <= maxSpan;
}

bool cg::isHostBuffer(Type type) {
  auto buffer = dyn_cast<MemRefType>(type);
  return buffer && isa_and_present<HostAttr>(buffer.getMemorySpace());
}

MemRefType cg::getBufferType(ShapedType shape, ArrayRef<Size> strides, bool onHost) {
  MLIRContext *context = shape.getContext();
  ArrayRef<Size> sizes = getShape(shape);
  Strides rowMajor = getRowMajorStrides(sizes);
  bool isRowMajor = isSameLayout(sizes, strides, rowMajor);
  MemRefLayoutAttrInterface layout;
  if (!areConstant(sizes) || (!isRowMajor && !areConstant(strides)))
    layout = LayoutAttr::get(context, sizes, isRowMajor ? rowMajor : strides);
  else if (!isRowMajor)
    layout = StridedLayoutAttr::get(context, 0, getHints(strides));
  return MemRefType::get(shape.getShape(), shape.getElementType(), layout,
                         onHost ? HostAttr::get(context) : Attribute());
}

MemRefType cg::getByteBufferType(MLIRContext *context, Size bytes, bool onHost) {
  return getBufferType(getTensorType(bytes, IntegerType::get(context, 8)), Size(1), onHost);
}

Strides cg::getStrides(MemRefType type) {
  if (auto layout = dyn_cast<LayoutAttr>(type.getLayout()))
    return Strides(layout.getStrides());
  if (type.getLayout().isIdentity())
    return getRowMajorStrides(getShape(type));
  SmallVector<int64_t> strides = type.getStridesAndOffset().first;
  return {strides.begin(), strides.end()};
}

Size cg::getSpanBytes(MemRefType type) {
  return getSpan(getShape(type), getStrides(type)) * getElementBytes(type.getElementType());
}

int64_t cg::getFlatLength(MemRefType type) {
  return std::clamp<int64_t>(getSpan(getShape(type), getStrides(type)).max(), 0, maxSpan);
}

bool cg::isSizeAttr(Attribute attribute) {
  auto number = dyn_cast<IntegerAttr>(attribute);
  return isa<SizeAttr, SymbolAttr>(attribute) || (number && number.getType().isSignlessInteger(64));
}

Size cg::getSize(Attribute attribute) {
  if (auto symbol = dyn_cast<SymbolAttr>(attribute))
    return symbol.getValue();
  auto size = dyn_cast<SizeAttr>(attribute);
  return size ? size.getValue() : cast<IntegerAttr>(attribute).getInt();
}

Attribute cg::getSizeAttr(MLIRContext *context, Size size) {
  if (size.isConstant())
    return IntegerAttr::get(IntegerType::get(context, 64), size.hint());
  return SizeAttr::get(context, size);
}

bool cg::isSizesAttr(Attribute attribute) {
  if (auto numbers = dyn_cast<DenseI64ArrayAttr>(attribute))
    return llvm::all_of(numbers.asArrayRef(), [](int64_t each) { return each >= Size::lowest; });
  auto list = dyn_cast<ArrayAttr>(attribute);
  return list && llvm::all_of(list, isSizeAttr);
}

ArrayRef<Size> cg::getSizes(Attribute attribute) {
  if (auto numbers = dyn_cast<DenseI64ArrayAttr>(attribute))
    return asSizes(numbers.asArrayRef());
  return internSizes(attribute.getContext(),
                     llvm::map_to_vector(cast<ArrayAttr>(attribute), getSize));
}

Attribute cg::getSizesAttr(MLIRContext *context, ArrayRef<Size> sizes) {
  if (areConstant(sizes))
    return DenseI64ArrayAttr::get(context, getHints(sizes));
  return ArrayAttr::get(
      context, llvm::map_to_vector(sizes, [&](Size size) { return getSizeAttr(context, size); }));
}
