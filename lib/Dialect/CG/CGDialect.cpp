// The dialect's generated code, and its attributes on functions.

#include "cg/Dialect/CG/CGOps.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/StringExtras.h"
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

namespace {
/// Printed IR declares each symbol once, at its top.
struct SymbolAliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attribute, raw_ostream &out) const override {
    auto symbol = dyn_cast<SymbolAttr>(attribute);
    if (!symbol)
      return AliasResult::NoAlias;
    std::string name = symbol.getValue().getName().str();
    std::ranges::replace_if(name, std::not_fn(llvm::isAlnum), '_');
    out << (name.empty() ? "size" : name);
    return AliasResult::FinalAlias;
  }
};
} // namespace

void CGDialect::initialize() {
  registerSizes(getContext());
  addInterfaces<SymbolAliases>();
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
  if (name == scratchAttrName)
    return shaped ? success() : emitError() << "needs a tensor or a buffer";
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
  bool isList = isSizesAttr(attribute.getValue());
  ArrayRef<Size> strides = isList ? getSizes(attribute.getValue()) : ArrayRef<Size>();
  if (!isSizedTensor(type) || !isList || std::ssize(strides) != tensor.getRank() ||
      llvm::any_of(strides, [](Size stride) { return stride.hint() < 0; }))
    return emitError() << "must give a non-negative stride for each dimension of a sized tensor";
  if (getSpan(getShape(type), strides).hint() > maxSpan)
    return emitError() << "spans more than " << maxSpan << " elements";
  if (isResult && overlapsAtHints(getShape(type), strides))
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

LogicalResult CGDialect::verifyOperationAttribute(Operation *op, NamedAttribute attribute) {
  auto list = dyn_cast<ArrayAttr>(attribute.getValue());
  auto isGuard = [](Attribute entry) {
    auto fields = dyn_cast<DictionaryAttr>(entry);
    return fields && fields.getAs<StringAttr>("rule") && fields.get("holds") &&
           isSizeAttr(fields.get("holds"));
  };
  if (attribute.getName() == symbolsAttrName &&
      (!list || !llvm::all_of(list, llvm::IsaPred<SymbolAttr>)))
    return op->emitError() << symbolsAttrName << " must be a list of #cg.symbol";
  if (attribute.getName() == guardsAttrName && (!list || !llvm::all_of(list, isGuard)))
    return op->emitError() << guardsAttrName << " must be a list of {holds = size, rule = text}";
  if (attribute.getName() == stridesAttrName && !isSizesAttr(attribute.getValue()))
    return op->emitError() << stridesAttrName << " must be a list of sizes";
  return success();
}

SmallVector<Guard> cg::getGuards(Operation *function) {
  auto list = function->getAttrOfType<ArrayAttr>(guardsAttrName);
  if (!list)
    return {};
  return llvm::map_to_vector(list.getAsRange<DictionaryAttr>(), [](DictionaryAttr fields) {
    return Guard{getSize(fields.get("holds")), fields.getAs<StringAttr>("rule")};
  });
}

static void setList(Operation *function, StringRef name, ArrayRef<Attribute> entries) {
  if (entries.empty())
    function->removeAttr(name);
  else
    function->setAttr(name, ArrayAttr::get(function->getContext(), entries));
}

void cg::setGuards(Operation *function, ArrayRef<Guard> guards) {
  Builder b(function);
  setList(function, guardsAttrName, llvm::map_to_vector(guards, [&](Guard guard) -> Attribute {
            return b.getDictionaryAttr({{"holds", getSizeAttr(b.getContext(), guard.holds)},
                                        {"rule", b.getStringAttr(guard.rule)}});
          }));
}

ArrayRef<Size> cg::getSymbols(Operation *function) {
  Attribute list = function->getAttr(symbolsAttrName);
  return list ? getSizes(list) : ArrayRef<Size>();
}

void cg::setSymbols(Operation *function, ArrayRef<Size> symbols) {
  setList(function, symbolsAttrName, llvm::map_to_vector(symbols, [&](Size symbol) -> Attribute {
            return SymbolAttr::get(function->getContext(), symbol);
          }));
}
