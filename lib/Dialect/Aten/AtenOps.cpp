#include "cg/Dialect/Aten/AtenOps.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace cg::aten;

using Operands = SmallVectorImpl<OpAsmParser::UnresolvedOperand>;

static ParseResult parseList(OpAsmParser &parser, OpAsmParser::Delimiter delimiter,
                             Operands &operands, ArrayAttr &list) {
  SmallVector<Attribute> items;
  auto parseItem = [&]() -> ParseResult {
    Attribute &item = items.emplace_back();
    if (succeeded(parser.parseOptionalKeyword("none"))) {
      item = parser.getBuilder().getUnitAttr();
      return success();
    }
    bool isScalar = succeeded(parser.parseOptionalKeyword("scalar"));
    OpAsmParser::UnresolvedOperand operand;
    if (OptionalParseResult parsed = parser.parseOptionalOperand(operand); parsed.has_value()) {
      item = OperandAttr::get(parser.getContext(), operands.size(), isScalar);
      operands.push_back(operand);
      return *parsed;
    }
    if (isScalar)
      return parser.emitError(parser.getCurrentLocation(), "expected a tensor after 'scalar'");
    ArrayAttr nested;
    bool isList =
        delimiter == OpAsmParser::Delimiter::Paren && succeeded(parser.parseOptionalLSquare());
    if (!isList)
      return parser.parseAttribute(item);
    item = parser.getBuilder().getArrayAttr({});
    if (succeeded(parser.parseOptionalRSquare()))
      return success();
    if (parseList(parser, OpAsmParser::Delimiter::None, operands, nested))
      return failure();
    item = nested;
    return parser.parseRSquare();
  };
  if (parser.parseCommaSeparatedList(delimiter, parseItem))
    return failure();
  list = parser.getBuilder().getArrayAttr(items);
  return success();
}

static ParseResult parseArguments(OpAsmParser &parser, Operands &operands, ArrayAttr &arguments) {
  return parseList(parser, OpAsmParser::Delimiter::Paren, operands, arguments);
}

static void printList(OpAsmPrinter &printer, OperandRange operands, ArrayAttr list,
                      StringRef brackets) {
  printer << brackets[0];
  llvm::interleaveComma(list, printer, [&](Attribute item) {
    if (auto operand = dyn_cast<OperandAttr>(item))
      printer << (operand.getIsScalar() ? "scalar " : "") << operands[operand.getNumber()];
    else if (auto nested = dyn_cast<ArrayAttr>(item))
      printList(printer, operands, nested, "[]");
    else if (isa<UnitAttr>(item))
      printer << "none";
    else if (auto integer = dyn_cast<IntegerAttr>(item);
             integer && integer.getType().isSignlessInteger(64))
      printer << integer.getInt();
    else
      printer << item;
  });
  printer << brackets[1];
}

static void printArguments(OpAsmPrinter &printer, CallOp /*op*/, OperandRange operands,
                           ArrayAttr arguments) {
  printList(printer, operands, arguments, "()");
}

#include "cg/Dialect/Aten/AtenDialect.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "cg/Dialect/Aten/AtenAttrs.cpp.inc"
#define GET_OP_CLASSES
#include "cg/Dialect/Aten/AtenOps.cpp.inc"

void AtenDialect::initialize() {
  addAttributes<OperandAttr>();
  addOperations<CallOp>();
}

LogicalResult CallOp::verify() {
  WalkResult walk = getArguments().walk([&](OperandAttr operand) {
    return WalkResult(
        success(operand.getNumber() < getTensors().size() &&
                (!operand.getIsScalar() || getShape(getTensors()[operand.getNumber()]).empty())));
  });
  if (walk.wasInterrupted())
    return emitOpError("has an argument that is no operand, or a scalar of a rank other than 0");
  return success();
}
