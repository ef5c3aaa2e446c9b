#include "cg/Dialect/Torch/TorchDialect.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;
using namespace cg::torch;

MLIR_DEFINE_EXPLICIT_TYPE_ID(cg::torch::TorchDialect)

using Operands = SmallVector<OpAsmParser::UnresolvedOperand>;

TorchDialect::TorchDialect(MLIRContext *context)
    : Dialect(getDialectNamespace(), context, TypeID::get<TorchDialect>()) {
  allowUnknownOperations();
  allowUnknownTypes();
}

Type TorchDialect::parseType(DialectAsmParser &parser) const {
  SMLoc start = parser.getCurrentLocation();
  if (parser.parseOptionalKeyword("vtensor"))
    return OpaqueType::get(StringAttr::get(getContext(), getNamespace()),
                           parser.getFullSymbolSpec());
  SmallVector<int64_t> shape;
  Type element;
  auto parseSize = [&] {
    int64_t &size = shape.emplace_back(ShapedType::kDynamic);
    return failure(parser.parseOptionalQuestion() && (parser.parseInteger(size) || size < 0));
  };
  StringRef text = parser.getFullSymbolSpec();
  if (text.find_first_of("*!") != StringRef::npos || text.ends_with("unk>") || text == "vtensor") {
    parser.emitError(start, "cg reads the torch dialect only with known ranks and plain dtypes")
        << linalgAdvice;
    return {};
  }
  if (parser.parseLess() ||
      parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, parseSize) ||
      parser.parseComma() || parser.parseType(element) || parser.parseGreater()) {
    parser.emitError(start, "malformed !torch.vtensor");
    return {};
  }
  if (element.isSignedInteger())
    element = IntegerType::get(getContext(), element.getIntOrFloatBitWidth());
  return parser.getChecked<RankedTensorType>(start, shape, element, Attribute());
}

/// Parses `: types -> types`, `: type to type` or `: (types) -> types`. Any part may be missing.
static ParseResult parseSignature(OpAsmParser &parser, OperationState &state, Operands &operands) {
  SmallVector<Type> types;
  if (parser.parseOptionalAttrDict(state.attributes) || parser.parseOptionalColonTypeList(types))
    return failure();
  if (auto function = types.size() == 1 ? dyn_cast<FunctionType>(types[0]) : nullptr) {
    types.assign(function.getInputs());
    state.addTypes(function.getResults());
  } else if ((succeeded(parser.parseOptionalArrow()) ||
              succeeded(parser.parseOptionalKeyword("to"))) &&
             parser.parseTypeList(state.types)) {
    return failure();
  }
  return parser.resolveOperands(operands, types, parser.getNameLoc(), state.operands);
}

static ParseResult parseCall(OpAsmParser &parser, OperationState &state) {
  Operands operands;
  return failure(parser.parseOperandList(operands) || parseSignature(parser, state, operands));
}

static Type getOpaque(OpAsmParser &parser, StringRef name) {
  return OpaqueType::get(parser.getBuilder().getStringAttr("torch"), name);
}

static ParseResult parseConstant(OpAsmParser &parser, OperationState &state) {
  StringRef kind = state.name.getStringRef().rsplit('.').second;
  Attribute value = parser.getBuilder().getUnitAttr();
  if (kind == "float") {
    double number = 0;
    if (parser.parseFloat(number))
      return failure();
    value = parser.getBuilder().getF64FloatAttr(number);
  } else if (kind != "none" && parser.parseAttribute(value)) {
    return failure();
  }
  state.addAttribute(valueAttrName, value);
  state.addTypes(getOpaque(parser, kind == "device" ? "Device" : kind));
  return parser.parseOptionalAttrDict(state.attributes);
}

static ParseResult parseLiteral(OpAsmParser &parser, OperationState &state) {
  ElementsAttr value;
  return failure(parser.parseLParen() ||
                 parser.parseAttribute(value, valueAttrName, state.attributes) ||
                 parser.parseRParen() || parser.parseOptionalAttrDict(state.attributes) ||
                 parser.parseColonType(state.types.emplace_back()));
}

static ParseResult parseOperator(OpAsmParser &parser, OperationState &state) {
  StringAttr name;
  Operands operands;
  return failure(parser.parseAttribute(name, valueAttrName, state.attributes) ||
                 parser.parseOperandList(operands, AsmParser::Delimiter::Paren) ||
                 parseSignature(parser, state, operands));
}

static ParseResult parseCondition(OpAsmParser &parser, OperationState &state) {
  OpAsmParser::UnresolvedOperand condition;
  return failure(parser.parseOperand(condition) ||
                 parser.resolveOperand(condition, getOpaque(parser, "bool"), state.operands));
}

static ParseResult parseAssertion(OpAsmParser &parser, OperationState &state) {
  StringAttr message;
  return failure(parseCondition(parser, state) || parser.parseComma() ||
                 parser.parseAttribute(message, valueAttrName, state.attributes));
}

static ParseResult parseIf(OpAsmParser &parser, OperationState &state) {
  return failure(parseCondition(parser, state) || parser.parseArrowTypeList(state.types) ||
                 parser.parseRegion(*state.addRegion()) || parser.parseKeyword("else") ||
                 parser.parseRegion(*state.addRegion()));
}

static ParseResult parseLoop(OpAsmParser &parser, OperationState &state) {
  Operands operands(2);
  return failure(parser.parseOperand(operands[0]) || parser.parseComma() ||
                 parser.parseOperand(operands[1]) || parser.parseComma() ||
                 parser.parseKeyword("init") ||
                 parser.parseOperandList(operands, AsmParser::Delimiter::Paren) ||
                 parser.parseRegion(*state.addRegion()) || parseSignature(parser, state, operands));
}

static ParseResult parseLoopEnd(OpAsmParser &parser, OperationState &state) {
  return failure(parseCondition(parser, state) || parser.parseComma() ||
                 parser.parseKeyword("iter") || parser.parseLParen() || parseCall(parser, state) ||
                 parser.parseRParen());
}

static ParseResult parseSymbol(OpAsmParser &parser, OperationState &state) {
  StringAttr name;
  return failure(parser.parseAttribute(name, parser.getBuilder().getNoneType(), valueAttrName,
                                       state.attributes) ||
                 parser.parseOptionalAttrDict(state.attributes) ||
                 parser.parseColonType(state.types.emplace_back()));
}

static ParseResult parseBinding(OpAsmParser &parser, OperationState &state) {
  OpAsmParser::UnresolvedOperand tensor;
  Operands symbols;
  AffineMapAttr sizes;
  Type type;
  return failure(parser.parseOperand(tensor) || parser.parseComma() ||
                 parser.parseOperandList(symbols, AsmParser::Delimiter::Square) ||
                 parser.parseComma() ||
                 parser.parseAttribute(sizes, valueAttrName, state.attributes) ||
                 parser.parseOptionalAttrDict(state.attributes) || parser.parseColonType(type) ||
                 parser.resolveOperand(tensor, type, state.operands) ||
                 parser.resolveOperands(symbols, getOpaque(parser, "int"), state.operands));
}

std::optional<Dialect::ParseOpHook> TorchDialect::getParseOperationHook(StringRef name) const {
  return ParseOpHook(*StringSwitch<decltype(&parseCall)>(name)
                          .StartsWith("torch.constant.", parseConstant)
                          .Case("torch.vtensor.literal", parseLiteral)
                          .Case("torch.operator", parseOperator)
                          .Case("torch.runtime.assert", parseAssertion)
                          .Case("torch.prim.If", parseIf)
                          .Case("torch.prim.Loop", parseLoop)
                          .Case("torch.prim.Loop.condition", parseLoopEnd)
                          .Case("torch.symbolic_int", parseSymbol)
                          .Case("torch.bind_symbolic_shape", parseBinding)
                          .Default(parseCall));
}
