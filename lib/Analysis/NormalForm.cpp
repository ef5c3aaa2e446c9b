#include "cg/Analysis/NormalForm.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg {

bool isOnBuffers(func::FuncOp function) {
  auto givesTensor = [](Operation &op) {
    return llvm::any_of(op.getResultTypes(), llvm::IsaPred<TensorType>);
  };
  return function.isExternal() ||
         (llvm::all_of(
              llvm::concat<const Type>(function.getArgumentTypes(), function.getResultTypes()),
              llvm::IsaPred<MemRefType>) &&
          llvm::none_of(function.getOps(), givesTensor));
}

Value createElementwise(OpBuilder &builder, Location loc, RankedTensorType type, ValueRange inputs,
                        ScalarBuilder body) {
  Value empty = tensor::EmptyOp::create(builder, loc, type, ValueRange());
  SmallVector<AffineMap> maps(inputs.size() + 1, builder.getMultiDimIdentityMap(type.getRank()));
  SmallVector<utils::IteratorType> loops(type.getRank(), utils::IteratorType::parallel);
  auto buildBody = [&](OpBuilder &nested, Location, ValueRange arguments) {
    linalg::YieldOp::create(nested, loc, body(nested, arguments.drop_back()));
  };
  return linalg::GenericOp::create(builder, loc, type, inputs, empty, maps, loops, buildBody)
      .getResult(0);
}

Value createFloatCast(OpBuilder &builder, Location loc, Value tensor, Type element) {
  RankedTensorType type = getTensorType(tensor);
  if (type.getElementType() == element)
    return tensor;
  return createElementwise(builder, loc, type.clone(element), tensor,
                           [&](OpBuilder &nested, ValueRange in) {
                             return convertScalarToDtype(nested, loc, in[0], element, false);
                           });
}

Value createSplat(OpBuilder &builder, Location loc, RankedTensorType type, Attribute value) {
  return arith::ConstantOp::create(builder, loc, DenseElementsAttr::get(type, value));
}

Value createZeros(OpBuilder &builder, Location loc, RankedTensorType type) {
  return createSplat(builder, loc, type, builder.getZeroAttr(type.getElementType()));
}

Value createReduce(OpBuilder &builder, Location loc, Kind kind, Value source,
                   ArrayRef<int64_t> dimensions) {
  SmallVector<int64_t> shape(getShape(source));
  for (int64_t dimension : llvm::reverse(dimensions))
    shape.erase(shape.begin() + dimension);
  RankedTensorType type = getTensorType(source).clone(shape);
  if (getNumElements(source) == 0)
    return createSplat(builder, loc, type, getIdentity(kind, type.getElementType()));
  if (getNumElements(source) == type.getNumElements())
    return createReshape(builder, loc, source, shape);
  return ReduceOp::create(builder, loc, type, kind, source, dimensions);
}

Value createBroadcast(OpBuilder &builder, Location loc, Value source, ArrayRef<int64_t> shape,
                      ArrayRef<int64_t> dimensions) {
  Index index;
  for (int64_t dimension : llvm::seq<int64_t>(shape.size()))
    if (!llvm::is_contained(dimensions, dimension))
      index.push_back(builder.getAffineDimExpr(dimension));
  return createView(builder, loc, source, shape, index);
}

Value createPad(OpBuilder &builder, Location loc, Value source, ArrayRef<int64_t> low,
                ArrayRef<int64_t> high, Attribute value) {
  SmallVector<int64_t> shape(getShape(source));
  for (auto [size, before, after] : llvm::zip_equal(shape, low, high))
    size += before + after;
  if (ArrayRef(shape) == getShape(source))
    return source;
  Value background = createSplat(builder, loc, getTensorType(source).clone(shape), value);
  if (getNumElements(source) == 0)
    return background;
  return tensor::InsertSliceOp::create(builder, loc, background.getType(), source, background,
                                       ValueRange(), ValueRange(), ValueRange(), low,
                                       getShape(source), SmallVector<int64_t>(shape.size(), 1));
}

TypedAttr getIdentity(Kind kind, Type element) {
  OpBuilder builder(element.getContext());
  return arith::getIdentityValueAttr(kind, element, builder, builder.getUnknownLoc());
}

std::optional<Kind> getReductionKind(Operation *op) {
  if (!op || op->getNumResults() != 1 || op->getResult(0).getType().isIndex())
    return std::nullopt;
  return TypeSwitch<Operation *, std::optional<Kind>>(op)
      .Case([](arith::AddFOp) { return Kind::addf; })
      .Case([](arith::MulFOp) { return Kind::mulf; })
      .Case([](arith::MaximumFOp) { return Kind::maximumf; })
      .Case([](arith::MinimumFOp) { return Kind::minimumf; })
      .Case([](arith::MaxNumFOp) { return Kind::maxnumf; })
      .Case([](arith::MinNumFOp) { return Kind::minnumf; })
      .Case([](arith::AddIOp) { return Kind::addi; })
      .Case([](arith::MulIOp) { return Kind::muli; })
      .Case([](arith::AndIOp) { return Kind::andi; })
      .Case([](arith::OrIOp) { return Kind::ori; })
      .Case([](arith::XOrIOp) { return Kind::xori; })
      .Case([](arith::MaxSIOp) { return Kind::maxs; })
      .Case([](arith::MaxUIOp) { return Kind::maxu; })
      .Case([](arith::MinSIOp) { return Kind::mins; })
      .Case([](arith::MinUIOp) { return Kind::minu; })
      .Default(std::nullopt);
}

bool isConstantLike(Operation *op) {
  return isa_and_present<arith::ConstantOp, tensor::EmptyOp>(op);
}

bool isFusible(Operation *op) {
  return isa<ViewOp, RelayoutOp, ReduceOp, ParameterOp, linalg::GenericOp, tensor::ConcatOp,
             tensor::InsertSliceOp>(op);
}

static bool isNormalScalarOp(Operation &op) {
  return isa<linalg::IndexOp, linalg::YieldOp, tensor::ExtractOp, cf::AssertOp>(op) ||
         (isa<arith::ArithDialect, math::MathDialect>(op.getDialect()) && op.getNumResults() == 1 &&
          !isa<ShapedType>(op.getResult(0).getType()));
}

LogicalResult verifyNormalForm(Operation *op) {
  auto reject = [](Operation &op) {
    return op.emitError("unsupported op '") << op.getName() << "'";
  };
  if (!isFusible(op) && !isConstantLike(op) && !isa<RoutineOpInterface, ToDeviceOp, ToHostOp>(op))
    return reject(*op);
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic)
    return success();
  for (OpOperand *input : generic.getDpsInputOperands())
    if (!generic.getMatchingIndexingMap(input).isIdentity())
      return op->emitOpError("reindexes an input; run --cg-import-linalg");
  LogicalResult result = success();
  for (Operation &nested : *generic.getBody())
    if (!isNormalScalarOp(nested))
      result = reject(nested);
  return result;
}

SmallVector<Value> getTensorInputs(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic)
    return op->getOperands();
  SmallVector<Value> inputs = generic.getInputs();
  if (generic.getNumReductionLoops() > 0)
    llvm::append_range(inputs, generic.getOutputs());
  for (auto gather : generic.getBody()->getOps<tensor::ExtractOp>())
    inputs.push_back(gather.getTensor());
  return inputs;
}

bool mayDivideByZero(Operation *op) {
  return isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp, arith::CeilDivSIOp,
             arith::CeilDivUIOp, arith::FloorDivSIOp>(op) &&
         !matchPattern(op->getOperand(1), m_NonZero());
}

bool hasChecks(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  return generic && llvm::any_of(*generic.getBody(), [](Operation &nested) {
           return isa<cf::AssertOp>(nested) || mayDivideByZero(&nested) ||
                  (isa<tensor::ExtractOp>(nested) && nested.getNumOperands() > 1);
         });
}

void eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isOpTriviallyDead(&op))
      op.erase();
}

Index Piece::getIndex(IndexSpace &space, ArrayRef<AffineExpr> index) const {
  Index local;
  for (auto [expr, offset, step] : llvm::zip_equal(index, offsets, steps))
    local.push_back(space.simplify((expr - offset).floorDiv(step)));
  return local;
}

SmallVector<Piece> getPieces(Operation *op) {
  if (!isa<tensor::InsertSliceOp, tensor::ConcatOp>(op))
    return {};
  size_t rank = getShape(op->getResult(0)).size();
  SmallVector<int64_t> offsets(rank, 0), ones(rank, 1);
  if (auto insert = dyn_cast<tensor::InsertSliceOp>(op))
    return {{insert.getSource(), to_vector(insert.getStaticOffsets()),
             to_vector(insert.getStaticStrides())},
            {insert.getDest(), offsets, ones}};
  SmallVector<Piece> pieces;
  uint64_t dimension = cast<tensor::ConcatOp>(op).getDim();
  for (Value input : op->getOperands()) {
    pieces.push_back({input, offsets, ones});
    offsets[dimension] += getShape(input)[dimension];
  }
  return pieces;
}

} // namespace cg
