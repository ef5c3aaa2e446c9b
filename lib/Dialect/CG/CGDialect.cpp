// The dialect's generated code, its attributes on functions, and buffer types.

#include "cg/Dialect/CG/CGOps.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace cg;

static ParseResult parseBufferList(OpAsmParser &parser,
                                   SmallVectorImpl<OpAsmParser::UnresolvedOperand> &buffers,
                                   SmallVectorImpl<Type> &types, DenseI32ArrayAttr &accesses) {
  SmallVector<int32_t> values;
  auto parseBuffer = [&]() -> ParseResult {
    FailureOr<Access> access = FieldParser<Access>::parse(parser);
    if (failed(access))
      return failure();
    values.push_back(static_cast<int32_t>(*access));
    return failure(parser.parseOperand(buffers.emplace_back()) ||
                   parser.parseColonType(types.emplace_back()));
  };
  if (parser.parseCommaSeparatedList(OpAsmParser::Delimiter::Paren, parseBuffer))
    return failure();
  accesses = parser.getBuilder().getDenseI32ArrayAttr(values);
  return success();
}

static void printBufferList(OpAsmPrinter &printer, Operation * /*op*/, OperandRange buffers,
                            TypeRange /*types*/, DenseI32ArrayAttr accesses) {
  printer << '(';
  llvm::interleaveComma(llvm::zip(buffers, accesses.asArrayRef()), printer, [&](auto use) {
    auto [buffer, access] = use;
    printer << stringifyAccess(static_cast<Access>(access)) << ' ' << buffer << " : "
            << buffer.getType();
  });
  printer << ')';
}

#include "cg/Dialect/CG/CGAttrInterfaces.cpp.inc"
#include "cg/Dialect/CG/CGDialect.cpp.inc"
#include "cg/Dialect/CG/CGEnums.cpp.inc"
#include "cg/Dialect/CG/CGOpInterfaces.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "cg/Dialect/CG/CGTypes.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "cg/Dialect/CG/CGAttrs.cpp.inc"
#define GET_OP_CLASSES
#include "cg/Dialect/CG/CGOps.cpp.inc"

void CGDialect::initialize() {
  addTypes<
#define GET_TYPEDEF_LIST
#include "cg/Dialect/CG/CGTypes.cpp.inc"
      >();
  addAttributes<
#define GET_ATTRDEF_LIST
#include "cg/Dialect/CG/CGAttrs.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "cg/Dialect/CG/CGOps.cpp.inc"
      >();
}

Operation *CGDialect::materializeConstant(OpBuilder &builder, Attribute value, Type type,
                                          Location loc) {
  return arith::ConstantOp::materialize(builder, value, type, loc);
}

static LogicalResult verifyBoundaryAttribute(Operation *function, const Twine &place, Type type,
                                             NamedAttribute attribute, bool isResult) {
  auto emitError = [&] {
    return function->emitError() << attribute.getName() << " on " << place << " ";
  };
  StringRef name = attribute.getName();
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (name == hostAttrName)
    return tensor ? success() : emitError() << "needs a tensor; buffers use #cg.host";
  if (name == outputAttrName)
    return !isResult && isBufferType(type) ? success() : emitError() << "needs a buffer argument";
  auto shaped = dyn_cast<ShapedType>(type);
  if (name == stateAttrName) {
    auto start = dyn_cast<ElementsAttr>(attribute.getValue());
    if (isResult || !start || !shaped || !shaped.hasRank() || isHostBuffer(type) ||
        start.getType() != RankedTensorType::get(shaped.getShape(), shaped.getElementType()))
      return emitError() << "must give the first value of an argument on the device";
    return success();
  }
  if (name == complexAttrName) {
    if (!shaped || !shaped.hasRank() || shaped.getRank() == 0 || shaped.getShape().back() != 2 ||
        !isa<Float32Type, Float64Type>(shaped.getElementType()))
      return emitError() << "needs pairs of f32 or f64 in the last dimension";
    return success();
  }
  if (name == unsignedAttrName)
    return getElementTypeOrSelf(type).isInteger(8) ? success() : emitError() << "needs bytes";
  if (name == alignmentAttrName) {
    auto bytes = dyn_cast<IntegerAttr>(attribute.getValue());
    Type element = getElementTypeOrSelf(type);
    if (isResult || !bytes || !bytes.getValue().isPowerOf2() || !element.isIntOrIndexOrFloat() ||
        bytes.getValue().ult(getElementBytes(element)) || bytes.getValue().ugt(poolAlignment))
      return emitError() << "must be an argument's, and a power of two from its element size to "
                         << poolAlignment;
    return success();
  }
  if (name != stridesAttrName)
    return emitError() << "is unknown";
  auto strides = dyn_cast<DenseI64ArrayAttr>(attribute.getValue());
  if (!tensor || !tensor.hasStaticShape() || !strides || strides.size() != tensor.getRank() ||
      llvm::any_of(strides.asArrayRef(), [](int64_t stride) { return stride < 0; }))
    return emitError() << "must give a non-negative stride for each dimension of a static tensor";
  if (getSpan(tensor.getShape(), strides) > maxSpan)
    return emitError() << "spans more than " << maxSpan << " elements";
  if (isResult && !isNonOverlapping(tensor.getShape(), strides))
    return emitError() << "makes elements overlap";
  return success();
}

LogicalResult CGDialect::verifyRegionArgAttribute(Operation *op, unsigned /*region*/,
                                                  unsigned index, NamedAttribute attribute) {
  return verifyBoundaryAttribute(op, "argument " + Twine(index),
                                 cast<FunctionOpInterface>(op).getArgumentTypes()[index], attribute,
                                 /*isResult=*/false);
}

LogicalResult CGDialect::verifyRegionResultAttribute(Operation *op, unsigned /*region*/,
                                                     unsigned index, NamedAttribute attribute) {
  return verifyBoundaryAttribute(op, "result " + Twine(index),
                                 cast<FunctionOpInterface>(op).getResultTypes()[index], attribute,
                                 /*isResult=*/true);
}

bool cg::isBufferType(Type type) {
  auto buffer = dyn_cast<MemRefType>(type);
  Strides strides;
  int64_t offset = 0;
  return buffer && buffer.hasStaticShape() && buffer.getElementType().isIntOrIndexOrFloat() &&
         (!buffer.getMemorySpace() || isHostBuffer(type)) &&
         getNumElements(buffer.getShape()) <= maxSpan &&
         (buffer.getLayout().isIdentity() ||
          (succeeded(buffer.getStridesAndOffset(strides, offset)) && offset == 0 &&
           llvm::all_of(strides, [](int64_t stride) { return stride >= 0; }) &&
           getSpan(buffer.getShape(), strides) <= maxSpan));
}

bool cg::isHostBuffer(Type type) {
  auto buffer = dyn_cast<MemRefType>(type);
  return buffer && isa_and_present<HostAttr>(buffer.getMemorySpace());
}

MemRefType cg::getBufferType(ShapedType shape, ArrayRef<int64_t> strides, bool onHost) {
  MLIRContext *context = shape.getContext();
  MemRefLayoutAttrInterface layout;
  if (!isSameLayout(shape.getShape(), strides, getRowMajorStrides(shape.getShape())))
    layout = StridedLayoutAttr::get(context, 0, strides);
  return MemRefType::get(shape.getShape(), shape.getElementType(), layout,
                         onHost ? HostAttr::get(context) : Attribute());
}

Strides cg::getStrides(MemRefType type) {
  return type.getLayout().isIdentity() ? getRowMajorStrides(type.getShape())
                                       : type.getStridesAndOffset().first;
}

int64_t cg::getSpanBytes(MemRefType type) {
  return getSpan(type.getShape(), getStrides(type)) * getElementBytes(type.getElementType());
}
