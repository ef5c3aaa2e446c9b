#include "Symbols.h"
#include "cg/Support/Limits.h"
#include "mlir/IR/AttrTypeSubElements.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace cg {

Size getDimensionSymbol(BlockArgument argument, size_t dimension) {
  return Size::getSymbol(argument.getContext(),
                         ("arg" + Twine(argument.getArgNumber()) + ".dim" + Twine(dimension)).str(),
                         0, largestDimension);
}

std::optional<SizeDivision> matchLinear(Size size, Size symbol) {
  SizeDivision parts = divideForms(size, symbol);
  bool isLinear = areConstant({parts.quotient, parts.remainder}) && parts.quotient.hint() > 0;
  return isLinear ? std::optional(parts) : std::nullopt;
}

static size_t getDegree(Size size) {
  if (size.getKind() == Size::Kind::Sum)
    return getDegree(size.getOperands().front());
  if (size.getKind() == Size::Kind::Product)
    return size.getOperands().size() - 1;
  return size.isConstant() ? 0 : 1;
}

bool isTractable(ArrayRef<Size> factors) {
  size_t degree = 0;
  int64_t nodes = 0, terms = 1;
  for (Size factor : factors) {
    degree += getDegree(factor);
    terms *= factor.getKind() == Size::Kind::Sum ? std::ssize(factor.getOperands()) : 1;
    for (Shape pending{factor}; !pending.empty() && nodes <= limits::sizeNodes; ++nodes)
      llvm::append_range(pending, pending.pop_back_val().getOperands());
    if (degree > limits::sizeDegree || std::max(nodes, terms) > limits::sizeNodes)
      return false;
  }
  return true;
}

FailureOr<SmallVector<Shape>> parseShapes(func::FuncOp function, ArrayRef<std::string> texts) {
  auto has = [&](BlockArgument argument, StringRef name) {
    return function.getArgAttr(argument.getArgNumber(), name) != nullptr;
  };
  auto inputs = llvm::filter_to_vector(function.getArguments(), [&](BlockArgument argument) {
    return !has(argument, stateAttrName) && !has(argument, outputAttrName);
  });
  if (texts.size() != inputs.size())
    return function.emitError("the model needs the shapes of its ")
           << inputs.size() << " input(s), but got " << texts.size()
           << "; give them as in shapes=2x3,scalar";
  SmallVector<Shape> shapes =
      llvm::map_to_vector(function.getArguments(), [&](BlockArgument argument) {
        return has(argument, stateAttrName) ? Shape(getShape(argument)) : Shape();
      });
  for (auto [text, argument] : llvm::zip_equal(texts, inputs)) {
    SmallVector<int64_t> shape;
    for (StringRef size : llvm::split(text, 'x'))
      if (text != "scalar" && (size.getAsInteger(10, shape.emplace_back()) || shape.back() < 0))
        return function.emitError("'") << text << "' is no shape; write it as 2x3, or as scalar";
    auto type = dyn_cast<ShapedType>(argument.getType());
    bool fits = !type ? shape.empty()
                      : !type.hasRank() || succeeded(verifyCompatibleShape(type.getShape(), shape));
    if (!fits || getNumElements(asSizes(shape)).hint() > maxSpan)
      return emitError(argument.getLoc(), "input ")
             << argument.getArgNumber() << " has shape " << text << ", and the model needs "
             << argument.getType();
    shapes[argument.getArgNumber()].assign(shape.begin(), shape.end());
  }
  return shapes;
}

LogicalResult replaceSizes(func::FuncOp function, function_ref<Size(Size)> getReplacement) {
  MLIRContext *context = function.getContext();
  auto replaceAll = [&](ArrayRef<Size> sizes) {
    return llvm::map_to_vector(sizes, getReplacement);
  };
  std::optional<Shape> negative;
  auto replaceShape = [&](ShapedType type) {
    Shape shape = replaceAll(getShape(type));
    if (llvm::none_of(shape, [](Size size) { return size.max() < 0; }))
      return getTensorType(shape, type.getElementType());
    negative = shape;
    return getTensorType(Shape(shape.size(), 0), type.getElementType());
  };
  AttrTypeReplacer replacer;
  replacer.addReplacement([&](Attribute attribute) -> std::optional<Attribute> {
    if (!isa<SizeAttr, SymbolAttr>(attribute))
      return std::nullopt;
    return getSizeAttr(context, getReplacement(getSize(attribute)));
  });
  replacer.addReplacement([&](RankedTensorType type) -> Type {
    return isa_and_present<SizesAttr>(type.getEncoding()) ? replaceShape(type) : type;
  });
  replacer.addReplacement([&](MemRefType type) -> Type {
    if (!isa<LayoutAttr>(type.getLayout()))
      return type;
    return getBufferType(replaceShape(type), replaceAll(getStrides(type)), isHostBuffer(type));
  });
  function->removeAttr(symbolsAttrName);
  function->removeAttr(guardsAttrName);
  WalkResult walk = function.walk([&](Operation *op) -> WalkResult {
    replacer.replaceElementsIn(op, /*replaceAttrs=*/true, /*replaceLocs=*/false,
                               /*replaceTypes=*/true);
    if (!negative)
      return success();
    return op->emitError("with these sizes, a tensor would have the shape ") << toString(*negative);
  });
  return failure(walk.wasInterrupted());
}

} // namespace cg
