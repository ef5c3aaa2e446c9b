#include "cg/Analysis/NormalForm.h"
#include "cg/Builders/Tensors.h"
#include "cg/Passes.h"
#include "mlir/Conversion/ComplexToStandard/ComplexToStandard.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_SPLITCOMPLEX
#include "cg/Passes.h.inc"

namespace {

bool isComplex(Type type) { return isa<ComplexType>(getElementTypeOrSelf(type)); }

bool touchesComplex(Operation *op) {
  return llvm::any_of(op->getOperandTypes(), isComplex) ||
         llvm::any_of(op->getResultTypes(), isComplex);
}

Type getPartType(Type type) {
  Type element = cast<ComplexType>(getElementTypeOrSelf(type)).getElementType();
  auto tensor = dyn_cast<ShapedType>(type);
  return tensor ? tensor.clone(element) : element;
}

/// The parts side by side, in a last dimension of `size`.
RankedTensorType getPairType(Type type, int64_t size = 2) {
  Shape shape(getShape(type));
  shape.push_back(size);
  return getTensorType(shape, getElementTypeOrSelf(getPartType(type)));
}

/// Which parts an op is built for: 0 the real, 1 the imaginary.
using Parts = ArrayRef<unsigned>;
constexpr std::array<unsigned, 2> bothParts{0, 1};

/// Builds a function's body anew. Arithmetic has been reduced to taking and joining parts.
class Splitter {
public:
  explicit Splitter(func::FuncOp function)
      : function(function), b(function.getLoc(), function.getContext()) {}

  LogicalResult run() {
    Region original;
    original.takeBody(function.getBody());
    Block *body = b.createBlock(&function.getBody());
    for (BlockArgument argument : original.getArguments()) {
      Type type = argument.getType();
      Value value =
          body->addArgument(isComplex(type) ? getPairType(type) : type, argument.getLoc());
      if (isComplex(type))
        function.setArgAttr(argument.getArgNumber(), complexAttrName, b.getUnitAttr());
      define(argument, isComplex(type) ? unpack(value) : SmallVector{value}, bothParts);
    }
    for (Operation &op : original.front().without_terminator())
      if (failed(convert(&op)))
        return failure();
    SmallVector<Value> results;
    for (auto [number, result] : llvm::enumerate(original.front().back().getOperands())) {
      if (isComplex(result.getType()))
        function.setResultAttr(number, complexAttrName, b.getUnitAttr());
      results.push_back(isComplex(result.getType()) ? pack(result) : values[0].lookup(result));
    }
    func::ReturnOp::create(b, results);
    function.setType(b.getFunctionType(body->getArgumentTypes(), ValueRange(results).getTypes()));
    return success();
  }

private:
  SmallVector<Value> unpack(Value pairs) {
    ArrayRef<Size> shape = getShape(pairs).drop_back();
    return llvm::map_to_vector(bothParts, [&](unsigned part) {
      Index index(b.getMultiDimIdentityMap(shape.size()).getResults());
      index.push_back(b.getAffineConstantExpr(part));
      return createView(b, b.getLoc(), pairs, shape, index);
    });
  }

  Value pack(Value tensor) {
    if (getNumElements(tensor) == 0)
      return createZeros(b, b.getLoc(), getPairType(tensor.getType()));
    auto columns = llvm::map_to_vector(getParts(tensor, bothParts), [&](Value part) {
      return createReshape(b, b.getLoc(), part, getShape(getPairType(tensor.getType(), 1)));
    });
    return createConcat(b, b.getLoc(), getShape(tensor).size(), columns);
  }

  SmallVector<Value> getParts(ValueRange originals, Parts parts) {
    SmallVector<Value> found;
    for (Value original : originals)
      for (unsigned part : isComplex(original.getType()) ? parts : Parts(bothParts).take_front())
        found.push_back(values[part].lookup(original));
    return found;
  }

  static SmallVector<Type> getPartTypes(TypeRange originals, Parts parts) {
    SmallVector<Type> types;
    for (Type type : originals)
      types.append(isComplex(type) ? parts.size() : 1, isComplex(type) ? getPartType(type) : type);
    return types;
  }

  void define(ValueRange originals, ValueRange replacements, Parts parts) {
    auto next = replacements.begin();
    for (Value original : originals)
      for (unsigned part : isComplex(original.getType()) ? parts : Parts(bothParts).take_front())
        values[part][original] = *next++;
  }

  /// A part of a tensor op's result comes from that part of what its region yields.
  LogicalResult convert(Region &original, Region &region, Parts parts) {
    if (original.empty())
      return success();
    OpBuilder::InsertionGuard guard(b);
    SmallVector<Type> types = getPartTypes(original.getArgumentTypes(), bothParts);
    Block *block =
        b.createBlock(&region, {}, types, SmallVector<Location>(types.size(), b.getLoc()));
    define(original.getArguments(), block->getArguments(), bothParts);
    for (Operation &op : original.front())
      if (failed(op.hasTrait<OpTrait::IsTerminator>() ? rebuild(&op, parts) : convert(&op)))
        return failure();
    return success();
  }

  LogicalResult rebuild(Operation *op, Parts parts) {
    OperationState state(op->getLoc(), op->getName(), getParts(op->getOperands(), parts),
                         getPartTypes(op->getResultTypes(), parts),
                         op->getAttrDictionary().getValue());
    for (Region &region : op->getRegions())
      if (failed(convert(region, *state.addRegion(), parts)))
        return failure();
    define(op->getResults(), b.create(state)->getResults(), parts);
    return success();
  }

  LogicalResult convertStructured(linalg::LinalgOp op) {
    SmallVector<AffineMap> maps;
    for (OpOperand &operand : op->getOpOperands())
      maps.append(isComplex(operand.get().getType()) ? 2 : 1, op.getMatchingIndexingMap(&operand));
    auto generic = linalg::GenericOp::create(
        b, getPartTypes(op->getResultTypes(), bothParts), getParts(op.getDpsInputs(), bothParts),
        getParts(op.getDpsInits(), bothParts), maps, op.getIteratorTypesArray());
    define(op->getResults(), generic.getResults(), bothParts);
    return convert(op->getRegion(0), generic.getRegion(), bothParts);
  }

  LogicalResult convertConstant(arith::ConstantOp op) {
    if (auto resource = dyn_cast<DenseResourceElementsAttr>(op.getValue())) {
      auto pairs =
          DenseResourceElementsAttr::get(getPairType(op.getType()), resource.getRawHandle());
      define(op.getResult(), unpack(arith::ConstantOp::create(b, pairs)), bothParts);
      return success();
    }
    auto dense = dyn_cast<DenseElementsAttr>(op.getValue());
    auto type = cast<ShapedType>(getPartType(op.getType()));
    if (!dense || !isa<FloatType>(type.getElementType()))
      return op.emitOpError("is unsupported: its value is not dense, or its parts are no floats");
    std::array<SmallVector<APFloat>, 2> numbers;
    for (auto number : dense.getValues<std::complex<APFloat>>()) {
      numbers[0].push_back(number.real());
      numbers[1].push_back(number.imag());
      if (dense.isSplat())
        break;
    }
    for (unsigned part : bothParts)
      values[part][op] = arith::ConstantOp::create(b, DenseElementsAttr::get(type, numbers[part]));
    return success();
  }

  LogicalResult convert(Operation *op) {
    b.setLoc(op->getLoc());
    if (isa<complex::CreateOp>(op)) {
      define(op->getResults(), getParts(op->getOperands(), bothParts), bothParts);
    } else if (isa<complex::ReOp, complex::ImOp>(op)) {
      values[0][op->getResult(0)] = values[isa<complex::ImOp>(op)].lookup(op->getOperand(0));
    } else if (auto constant = dyn_cast<complex::ConstantOp>(op)) {
      for (unsigned part : bothParts)
        values[part][constant] =
            arith::ConstantOp::create(b, cast<TypedAttr>(constant.getValue()[part]));
    } else if (!touchesComplex(op) || isa<scf::IfOp, scf::ForOp, scf::WhileOp>(op)) {
      return rebuild(op, bothParts);
    } else if (auto structured = dyn_cast<linalg::LinalgOp>(op)) {
      return convertStructured(structured);
    } else if (auto tensor = dyn_cast<arith::ConstantOp>(op)) {
      return convertConstant(tensor);
    } else if (isa_and_present<tensor::TensorDialect>(op->getDialect()) ||
               isa<arith::SelectOp>(op)) {
      return success(succeeded(rebuild(op, 0)) && succeeded(rebuild(op, 1)));
    } else {
      return op->emitOpError("is unsupported on complex numbers");
    }
    return success();
  }

  func::FuncOp function;
  ImplicitLocOpBuilder b;
  /// The real and the imaginary parts. A real value is in the first.
  std::array<DenseMap<Value, Value>, 2> values;
};

struct SplitComplex : impl::SplitComplexBase<SplitComplex> {
  void runOnTensors() override {
    func::FuncOp function = getOperation();
    WalkResult walk =
        function.walk([](Operation *op) { return WalkResult(success(!touchesComplex(op))); });
    if (!function.getBody().hasOneBlock() ||
        (!walk.wasInterrupted() && llvm::none_of(function.getArgumentTypes(), isComplex)))
      return markAllAnalysesPreserved();
    // Named ops become generics first, since their verifiers reject a body that computes the two
    // parts.
    IRRewriter rewriter(&getContext());
    function.walk([&](linalg::LinalgOp op) {
      rewriter.setInsertionPoint(op);
      if (touchesComplex(op))
        (void)linalg::generalizeNamedOp(rewriter, op);
    });
    OpPassManager arithmetic(func::FuncOp::getOperationName());
    arithmetic.addPass(createConvertComplexToStandardPass());
    if (failed(runPipeline(arithmetic, function)) || failed(Splitter(function).run()))
      signalPassFailure();
  }
};

} // namespace
} // namespace cg
