#include "cg/Analysis/NormalForm.h"
#include "cg/Dialect/TMTensor/TMTensorOps.h"
#include "cg/Passes.h"
#include "cg/Support/Limits.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/Verifier.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_SPECIALIZESHAPES
#include "cg/Passes.h.inc"

namespace {

using Shape = SmallVector<int64_t>;
ArrayRef<int64_t> getPlainShape(Value v) { return cast<ShapedType>(v.getType()).getShape(); }
int64_t getNumElements(ArrayRef<int64_t> s) { return cg::getNumElements(asSizes(s)).hint(); }

bool isDynamic(Type type) {
  auto tensor = dyn_cast<TensorType>(type);
  return tensor && !isSizedTensor(tensor);
}

/// Moves the operands of a mixed list that are constants into its attribute.
void foldConstants(Operation *op, MutableOperandRange operands, StringAttr attribute) {
  SmallVector<OpFoldResult> mixed = getMixedValues(op->getAttrOfType<DenseI64ArrayAttr>(attribute),
                                                   ValueRange(operands), op->getContext());
  (void)foldDynamicIndexList(mixed);
  auto [constants, others] = decomposeMixedValues(mixed);
  operands.assign(others);
  op->setAttr(attribute, DenseI64ArrayAttr::get(op->getContext(), constants));
}

template <typename Op>
void foldSlice(Op op) {
  foldConstants(op, op.getOffsetsMutable(), op.getStaticOffsetsAttrName());
  foldConstants(op, op.getSizesMutable(), op.getStaticSizesAttrName());
  foldConstants(op, op.getStridesMutable(), op.getStaticStridesAttrName());
}

/// The sizes of a result, for an op that has an operand for each `?` in it.
Shape takeSizes(Operation *op, MutableOperandRange operands) {
  Shape shape(getPlainShape(op->getResult(0)));
  ValueRange sizes(operands);
  for (int64_t &size : shape)
    if (ShapedType::isDynamic(size))
      size = getConstantIntValue(*std::exchange(sizes, sizes.drop_front()).begin()).value_or(size);
  operands.clear();
  return shape;
}

Shape inferPad(tensor::PadOp op) {
  foldConstants(op, op.getLowMutable(), op.getStaticLowAttrName());
  foldConstants(op, op.getHighMutable(), op.getStaticHighAttrName());
  return Shape(tensor::PadOp::inferResultType(op.getSourceType(), op.getStaticLow(),
                                              op.getStaticHigh(), op.getResultType().getShape())
                   .getShape());
}

Shape inferSlice(tensor::ExtractSliceOp op) {
  llvm::SmallBitVector dropped = op.getDroppedDims();
  foldSlice(op);
  Shape shape;
  for (auto [dimension, size] : llvm::enumerate(op.getStaticSizes()))
    if (!dropped[dimension])
      shape.push_back(size);
  return shape;
}

Shape inferReshape(tensor::ReshapeOp op) {
  Shape shape(getPlainShape(op.getShape())[0], ShapedType::kDynamic);
  DenseIntElementsAttr constant;
  if (auto elements = op.getShape().getDefiningOp<tensor::FromElementsOp>())
    shape = llvm::map_to_vector(elements.getElements(), [](Value size) {
      return getConstantIntValue(size).value_or(ShapedType::kDynamic);
    });
  else if (matchPattern(op.getShape(), m_Constant(&constant)))
    shape = llvm::map_to_vector(constant, [](const APInt &size) { return size.getSExtValue(); });
  return shape;
}

/// The shape of an op's one result, from its static operands. Empty if the op does not tell.
std::optional<Shape> inferShape(Operation *op) {
  return TypeSwitch<Operation *, std::optional<Shape>>(op)
      .Case<tensor::EmptyOp, tensor::SplatOp>(
          [](auto op) { return takeSizes(op, op.getDynamicSizesMutable()); })
      .Case([](tensor::GenerateOp op) { return takeSizes(op, op.getDynamicExtentsMutable()); })
      .Case([](tensor::PadOp op) { return inferPad(op); })
      .Case([](tensor::ExtractSliceOp op) { return inferSlice(op); })
      .Case([](tensor::ReshapeOp op) { return inferReshape(op); })
      .Case([](tensor::ExpandShapeOp op) {
        foldConstants(op, op.getOutputShapeMutable(), op.getStaticOutputShapeAttrName());
        return Shape(op.getStaticOutputShape());
      })
      .Case([](tensor::CollapseShapeOp op) {
        return llvm::map_to_vector(op.getReassociationIndices(), [&](ArrayRef<int64_t> group) {
          return getNumElements(getPlainShape(op.getSrc()).slice(group.front(), group.size()));
        });
      })
      .Case([](tensor::ConcatOp op) {
        Shape shape(getPlainShape(op.getOperand(0)));
        for (Value input : op.getInputs().drop_front())
          shape[op.getDim()] += getPlainShape(input)[op.getDim()];
        return shape;
      })
      .Default([](Operation *op) -> std::optional<Shape> {
        if (op->hasTrait<OpTrait::Elementwise>() || isa<tensor::CastOp>(op))
          return Shape(getPlainShape(op->getOperands().back()));
        return std::nullopt;
      });
}

/// The values whose types the results of `op` have, if there are any.
ValueRange getModels(Operation *op) {
  if (auto writer = dyn_cast<DestinationStyleOpInterface>(op))
    return writer.getDpsInits();
  if (isa_and_present<tm_tensor::TMTensorDialect>(op->getDialect()))
    return op->getOperands().take_back(op->getNumResults());
  if (isa<scf::IfOp>(op))
    return op->getRegion(0).front().getTerminator()->getOperands();
  if (auto loop = dyn_cast<scf::WhileOp>(op))
    return loop.getConditionOp().getArgs();
  if (auto loop = dyn_cast<scf::ForOp>(op))
    return loop.getInitArgs();
  return {};
}

LogicalResult setShape(Value tensor, ArrayRef<int64_t> shape) {
  if (llvm::is_contained(shape, ShapedType::kDynamic))
    return emitError(tensor.getLoc(), "the size of this tensor depends on data, and a graph needs "
                                      "sizes that follow from those of its inputs");
  auto type = cast<TensorType>(tensor.getType());
  if (llvm::any_of(shape, [](int64_t size) { return size < 0; }) ||
      failed(verifyCompatibleShape(type, type.clone(shape))))
    return emitError(tensor.getLoc(), "with these inputs, a ")
           << type << " would have the shape [" << shape << "]";
  tensor.setType(type.clone(shape));
  return success();
}

LogicalResult copyShapes(ValueRange models, ValueRange values) {
  for (auto [model, value] : llvm::zip(models, values))
    if (isa<TensorType>(value.getType()) && failed(setShape(value, getPlainShape(model))))
      return failure();
  return success();
}

LogicalResult specialize(Block &block);

/// Only the branch that is taken need make sense for these shapes.
LogicalResult inlineBranch(scf::IfOp op, Region &taken) {
  IRRewriter rewriter(op);
  if (taken.empty()) {
    rewriter.eraseOp(op);
    return success();
  }
  if (failed(specialize(taken.front())))
    return failure();
  Operation *yield = taken.front().getTerminator();
  rewriter.inlineBlockBefore(&taken.front(), op);
  rewriter.replaceOp(op, yield->getOperands());
  rewriter.eraseOp(yield);
  return success();
}

/// Whether some size in the body follows from the number of the trip.
bool changesShapes(scf::ForOp loop) {
  DenseSet<Value> varying{loop.getInductionVar()};
  auto varies = [&](ValueRange values) {
    return llvm::any_of(values, [&](Value value) { return varying.contains(value); });
  };
  return loop.getBody()
      ->walk([&](Operation *op) {
        auto slice = dyn_cast<tensor::ExtractSliceOp>(op);
        if (llvm::any_of(op->getResultTypes(), isDynamic) && getModels(op).empty() &&
            varies(slice ? slice.getSizes() : op->getOperands()))
          return WalkResult::interrupt();
        if (varies(op->getOperands()) &&
            llvm::none_of(op->getResultTypes(), llvm::IsaPred<TensorType>))
          varying.insert_range(op->getResults());
        return WalkResult::advance();
      })
      .wasInterrupted();
}

LogicalResult unroll(scf::ForOp loop, int64_t trips) {
  if (trips > limits::ops / std::ssize(loop.getBody()->getOperations()))
    return loop.emitOpError("has sizes that change from trip to trip, and is too long to unroll");
  IRRewriter rewriter(loop);
  SmallVector<Value> carried(loop.getInitArgs());
  Value counter = loop.getLowerBound();
  for ([[maybe_unused]] int64_t trip : llvm::seq(trips)) {
    auto copy = cast<scf::ForOp>(rewriter.clone(*loop));
    copy.getInductionVar().replaceAllUsesWith(counter);
    rewriter.replaceAllUsesWith(copy.getRegionIterArgs(), carried);
    if (failed(specialize(*copy.getBody())))
      return failure();
    carried = copy.getYieldedValues();
    rewriter.eraseOp(copy.getBody()->getTerminator());
    loop->getBlock()->getOperations().splice(loop->getIterator(), copy.getBody()->getOperations());
    rewriter.eraseOp(copy);
    counter = rewriter.createOrFold<arith::AddIOp>(loop.getLoc(), counter, loop.getStep());
  }
  rewriter.replaceOp(loop, carried);
  return success();
}

LogicalResult specializeRegions(Operation *op) {
  auto loop = dyn_cast<scf::WhileOp>(op);
  for (Region &region : op->getRegions()) {
    if (!region.hasOneBlock())
      continue;
    ValueRange first =
        loop && region.getRegionNumber() == 1 ? loop.getConditionOp().getArgs() : op->getOperands();
    size_t count = isa<scf::ForOp>(op) ? op->getNumResults() : loop ? first.size() : 0;
    if (failed(copyShapes(first.take_back(count), region.getArguments().take_back(count))) ||
        failed(specialize(region.front())))
      return failure();
  }
  return success();
}

/// The operands of `op` are static already, and its sizes are folded as far as they can be.
LogicalResult specialize(Operation *op) {
  IRRewriter rewriter(op);
  if (auto branch = dyn_cast<scf::IfOp>(op))
    if (std::optional<int64_t> condition = getConstantIntValue(branch.getCondition()))
      return inlineBranch(branch, op->getRegion(*condition ? 0 : 1));
  if (auto loop = dyn_cast<scf::ForOp>(op); loop && changesShapes(loop))
    if (std::optional<APInt> trips = loop.getStaticTripCount())
      return unroll(loop, static_cast<int64_t>(trips->getLimitedValue(limits::ops)));
  if (auto assertion = dyn_cast<cf::AssertOp>(op); assertion &&
                                                   isa<func::FuncOp>(op->getParentOp()) &&
                                                   matchPattern(assertion.getArg(), m_Zero()))
    return op->emitError("the model does not take inputs of these shapes: ") << assertion.getMsg();
  if (auto size = dyn_cast<tensor::DimOp>(op)) {
    std::optional<int64_t> dimension = size.getConstantIndex();
    if (!dimension || *dimension < 0 || *dimension >= std::ssize(getPlainShape(size.getSource())))
      return op->emitOpError("needs a constant dimension of its tensor");
    rewriter.replaceOpWithNewOp<arith::ConstantIndexOp>(
        op, getPlainShape(size.getSource())[*dimension]);
    return success();
  }
  if (failed(specializeRegions(op)))
    return failure();
  if (auto insertion = dyn_cast<tensor::InsertSliceOp>(op))
    foldSlice(insertion);
  if (ValueRange models = getModels(op); !models.empty()) {
    if (failed(copyShapes(models, op->getResults())))
      return failure();
  } else if (op->getNumResults() == 1 && isa<TensorType>(op->getResult(0).getType())) {
    if (std::optional<Shape> shape = inferShape(op);
        shape && failed(setShape(op->getResult(0), *shape)))
      return failure();
  } else if (SmallVector<Value> folded;
             op->getNumRegions() == 0 && op->getNumOperands() > 0 && op->getNumResults() > 0 &&
             succeeded(rewriter.tryFold(op, folded)) && !folded.empty()) {
    rewriter.replaceOp(op, folded);
    return success();
  }
  if (llvm::any_of(op->getResultTypes(), isDynamic))
    return op->emitOpError("gives a tensor whose shape cg cannot tell");
  return op->hasTrait<OpTrait::IsTerminator>() ? success() : verify(op);
}

LogicalResult specialize(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(block))
    if (failed(specialize(&op)))
      return failure();
  return success();
}

LogicalResult specializeArguments(func::FuncOp function, ArrayRef<std::string> shapes) {
  if (llvm::none_of(function.getArgumentTypes(), isDynamic))
    return success();
  if (shapes.size() != function.getNumArguments())
    return function.emitError("the model has `?` sizes, and needs the shapes of its ")
           << function.getNumArguments() << " input(s), but got " << shapes.size()
           << "; give them as in shapes=2x3,scalar";
  for (auto [text, argument] : llvm::zip_equal(shapes, function.getArguments())) {
    Shape shape;
    for (StringRef size : llvm::split(text, 'x'))
      if (text != "scalar" && (size.getAsInteger(10, shape.emplace_back()) || shape.back() < 0))
        return function.emitError("'") << text << "' is no shape; write it as 2x3, or as scalar";
    auto type = cast<TensorType>(argument.getType());
    if (failed(verifyCompatibleShape(type, type.clone(shape))) || getNumElements(shape) > maxSpan)
      return emitError(argument.getLoc(), "input ") << argument.getArgNumber() << " has shape "
                                                    << text << ", and the model needs " << type;
    argument.setType(type.clone(shape));
  }
  return success();
}

bool isScalar(Type type) { return type.isIntOrIndexOrFloat() || isa<ComplexType>(type); }

void wrapScalars(func::FuncOp function) {
  auto builder = OpBuilder::atBlockBegin(&function.front());
  for (BlockArgument argument : function.getArguments()) {
    if (!isScalar(argument.getType()))
      continue;
    argument.setType(RankedTensorType::get({}, argument.getType()));
    auto scalar = tensor::ExtractOp::create(builder, argument.getLoc(), argument, ValueRange());
    argument.replaceAllUsesExcept(scalar, scalar);
  }
  builder.setInsertionPoint(function.front().getTerminator());
  for (OpOperand &result : function.front().getTerminator()->getOpOperands())
    if (Value value = result.get(); isScalar(value.getType()))
      result.set(tensor::FromElementsOp::create(builder, value.getLoc(),
                                                RankedTensorType::get({}, value.getType()), value));
}

struct SpecializeShapes : impl::SpecializeShapesBase<SpecializeShapes> {
  using Base::Base;

  void runOnTensors() override {
    func::FuncOp function = getOperation();
    if (!function.getBody().hasOneBlock() || !isa<func::ReturnOp>(function.front().back()))
      return;
    bool hasDynamicSizes = llvm::any_of(function.getArgumentTypes(), isDynamic);
    function.walk(
        [&](Operation *op) { hasDynamicSizes |= llvm::any_of(op->getResultTypes(), isDynamic); });
    wrapScalars(function);
    Block &body = function.front();
    auto updateType = [&] {
      function.setType(
          FunctionType::get(&getContext(), body.getArgumentTypes(), body.back().getOperandTypes()));
    };
    updateType();
    if (hasDynamicSizes &&
        (failed(specializeArguments(function, *shapes)) || failed(specialize(body))))
      return signalPassFailure();
    updateType();
  }
};

} // namespace
} // namespace cg
