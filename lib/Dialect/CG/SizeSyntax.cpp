// Parses and prints sizes, and the attributes that hold them.

#include "cg/Dialect/CG/CGOps.h"
#include "cg/Support/Limits.h"

using namespace mlir;
using namespace cg;

namespace {

/// Expressions have the operators and the precedence of affine ones, and `min` and `max`.
class SizeParser {
public:
  explicit SizeParser(AsmParser &parser) : parser(parser) {}

  ParseResult parseSum(Size &sum) {
    if (parseProduct(sum))
      return failure();
    while (true) {
      bool adds = succeeded(parser.parseOptionalPlus());
      if (!adds && failed(parser.parseOptionalMinus()))
        return success();
      Size term;
      if (parseProduct(term))
        return failure();
      sum += adds ? term : -term;
      if (check(sum))
        return failure();
    }
  }

  ParseResult parseList(AsmParser::Delimiter delimiter, Shape &sizes) {
    return parser.parseCommaSeparatedList(delimiter,
                                          [&] { return parseSum(sizes.emplace_back()); });
  }

private:
  ParseResult parseProduct(Size &product) {
    if (parseFactor(product))
      return failure();
    while (true) {
      StringRef division;
      if (failed(parser.parseOptionalStar()) &&
          failed(parser.parseOptionalKeyword(&division, {"floordiv", "mod"})))
        return success();
      Size factor;
      if (parseFactor(factor))
        return failure();
      if (!division.empty() && factor.max() < 1)
        return parser.emitError(parser.getCurrentLocation(), "a divisor must be positive");
      product = division.empty()    ? product * factor
                : division == "mod" ? product % factor
                                    : product / factor;
      if (check(product))
        return failure();
    }
  }

  ParseResult parseFactor(Size &factor) {
    bool isNegated = false;
    while (succeeded(parser.parseOptionalMinus()))
      isNegated = !isNegated;
    if (parseOperand(factor))
      return failure();
    factor = isNegated ? -factor : factor;
    return success();
  }

  ParseResult parseOperand(Size &operand) {
    int64_t number = 0;
    if (OptionalParseResult parsed = parser.parseOptionalInteger(number); parsed.has_value()) {
      operand = number;
      return *parsed;
    }
    if (succeeded(parser.parseOptionalLParen()))
      return failure(parseSum(operand) || parser.parseRParen());
    StringRef function;
    if (failed(parser.parseOptionalKeyword(&function, {"min", "max", "reciprocal"}))) {
      SymbolAttr symbol;
      if (parser.parseAttribute(symbol))
        return failure();
      operand = symbol.getValue();
      return success();
    }
    Shape arguments;
    if (parseList(AsmParser::Delimiter::Paren, arguments))
      return failure();
    if (arguments.size() != (function == "reciprocal" ? 1 : 2))
      return parser.emitError(parser.getCurrentLocation(), "wrong number of operands");
    operand = function == "min"   ? minimum(arguments[0], arguments[1])
              : function == "max" ? maximum(arguments[0], arguments[1])
                                  : getReciprocal(arguments[0]);
    return check(operand);
  }

  /// A product of sums is multiplied out, so a short text could otherwise take very long.
  ParseResult check(Size size) {
    int64_t nodes = 0;
    bool isTooLong = false;
    for (Shape pending{size}; !pending.empty() && !isTooLong;) {
      Size next = pending.pop_back_val();
      isTooLong =
          ++nodes > limits::sizeNodes || (next.getKind() == Size::Kind::Product &&
                                          next.getOperands().size() > limits::sizeDegree + 1);
      llvm::append_range(pending, next.getOperands());
    }
    if (isTooLong)
      return parser.emitError(parser.getCurrentLocation(), "this size is too long an expression");
    return success();
  }

  AsmParser &parser;
};

void printExpression(AsmPrinter &printer, Size size) {
  size.print(printer.getStream(),
             [&](Size symbol) { printer << SymbolAttr::get(symbol.getContext(), symbol); });
}

void printExpressions(AsmPrinter &printer, ArrayRef<Size> sizes) {
  llvm::interleaveComma(sizes, printer, [&](Size size) { printExpression(printer, size); });
}

} // namespace

ParseResult cg::parseSizes(AsmParser &parser, Attribute &sizes) {
  Shape parsed;
  if (SizeParser(parser).parseList(AsmParser::Delimiter::Square, parsed))
    return failure();
  sizes = getSizesAttr(parser.getContext(), parsed);
  return success();
}

void cg::printSizes(AsmPrinter &printer, Operation * /*op*/, Attribute sizes) {
  printer << '[';
  printExpressions(printer, getSizes(sizes));
  printer << ']';
}

ParseResult cg::parseSize(AsmParser &parser, Attribute &size) {
  Size parsed;
  if (SizeParser(parser).parseSum(parsed))
    return failure();
  size = getSizeAttr(parser.getContext(), parsed);
  return success();
}

void cg::printSize(AsmPrinter &printer, Operation * /*op*/, Attribute size) {
  printExpression(printer, getSize(size));
}

Attribute SymbolAttr::parse(AsmParser &parser, Type /*type*/) {
  std::string name;
  int64_t min = 0, max = 0, hint = Size::defaultHint;
  SMLoc loc = parser.getCurrentLocation();
  if (parser.parseLess() || parser.parseString(&name) || parser.parseComma() ||
      parser.parseInteger(min) || parser.parseKeyword("to") || parser.parseInteger(max) ||
      (succeeded(parser.parseOptionalComma()) &&
       (parser.parseKeyword("hint") || parser.parseInteger(hint))) ||
      parser.parseGreater())
    return {};
  if (min < -maxSpan || min > max || max > maxSpan) {
    parser.emitError(loc, "a symbol needs a range that is not empty, and ends by ") << maxSpan;
    return {};
  }
  return get(parser.getContext(), Size::getSymbol(parser.getContext(), name, min, max, hint));
}

void SymbolAttr::print(AsmPrinter &printer) const {
  printer << '<';
  printer.printString(getValue().getName());
  printer << ", " << getValue().min() << " to " << getValue().max() << ", hint "
          << getValue().hint() << '>';
}

Attribute SizeAttr::parse(AsmParser &parser, Type /*type*/) {
  Attribute size;
  return parser.parseLess() || parseSize(parser, size) || parser.parseGreater() ? nullptr : size;
}

void SizeAttr::print(AsmPrinter &printer) const {
  printer << '<';
  printExpression(printer, getValue());
  printer << '>';
}

Attribute SizesAttr::parse(AsmParser &parser, Type /*type*/) {
  Shape sizes;
  if (SizeParser(parser).parseList(AsmParser::Delimiter::LessGreater, sizes))
    return {};
  return get(parser.getContext(), sizes);
}

void SizesAttr::print(AsmPrinter &printer) const {
  printer << '<';
  printExpressions(printer, getSizes());
  printer << '>';
}

Attribute LayoutAttr::parse(AsmParser &parser, Type /*type*/) {
  Attribute shape, strides;
  if (parser.parseLess() || parseSizes(parser, shape) || parser.parseComma() ||
      parseSizes(parser, strides) || parser.parseGreater())
    return {};
  return get(parser.getContext(), getSizes(shape), getSizes(strides));
}

void LayoutAttr::print(AsmPrinter &printer) const {
  printer << "<[";
  printExpressions(printer, getShape());
  printer << "], [";
  printExpressions(printer, getStrides());
  printer << "]>";
}
