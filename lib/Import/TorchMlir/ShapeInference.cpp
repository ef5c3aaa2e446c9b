#include "ShapeInference.h"
#include "Importers.h"
#include "Symbols.h"
#include "cg/Dialect/Aten/ResultShapes.h"
#include "cg/Dialect/Torch/TorchDialect.h"
#include "cg/Support/Limits.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/Verifier.h"

using namespace mlir;

namespace cg {

void ShapeInference::reject(Operation *op, const Twine &rule) {
  if (!std::exchange(isFailed, true))
    op->emitError(solver.getSymbols().empty() ? "the model does not take inputs of these shapes: "
                                              : "no sizes of the inputs meet this op's rule: ")
        << rule;
}

void ShapeInference::rejectUnknownSize(Operation *op) {
  if (std::exchange(isFailed, true))
    return;
  if (solver.getSymbols().empty())
    op->emitError("the size of this tensor depends on data, and a graph needs sizes that follow "
                  "from those of its inputs");
  else
    op->emitError("the size of this tensor depends on data, or cannot stay symbolic")
        << torch::shapesAdvice;
}

void ShapeInference::requireAtMost(Operation *op, Size a, Size b, const Twine &rule) {
  if (failed(solver.requireAtMost(a, b, rule)))
    reject(op, rule + ", but " + a.str() + " exceeds " + b.str());
}

void ShapeInference::requireEqual(Operation *op, Size a, Size b, const Twine &rule) {
  if (failed(solver.requireEqual(a, b, rule)))
    reject(op, rule + ", but " + a.str() + " is not " + b.str());
}

static std::string describe(Operation *op) {
  auto call = dyn_cast<aten::CallOp>(op);
  return ("'" + (call ? call.getCallee() : op->getName().getStringRef()) + "'").str();
}

void ShapeInference::coerce(OpOperand &operand, ArrayRef<Size> shape) {
  Operation *op = operand.getOwner();
  Value tensor = operand.get();
  if (getShape(tensor) == shape)
    return;
  if (getShape(tensor).size() != shape.size())
    return reject(op, "the operands of " + describe(op) + " must agree in rank");
  for (auto [own, wanted] : llvm::zip_equal(getShape(tensor), shape))
    requireEqual(op, own, wanted, "the operands of " + describe(op) + " must agree");
  OpBuilder builder(op);
  if (!isFailed)
    operand.set(
        tensor::CastOp::create(builder, op->getLoc(), getTensorType(shape, tensor), tensor));
}

void ShapeInference::setShape(Value tensor, ArrayRef<Size> shape) {
  auto type = cast<TensorType>(tensor.getType());
  Operation *op = tensor.getDefiningOp();
  op = op ? op : tensor.getParentBlock()->getParentOp();
  if (type.hasRank() && type.getRank() != std::ssize(shape))
    return reject(op, "the result of " + describe(op) + " would have the shape " + toString(shape));
  if (!isTractable(shape))
    return rejectUnknownSize(op);
  Shape declared(shape);
  for (auto [dimension, size] : llvm::enumerate(declared)) {
    if (!isKnownNonNegative(size))
      requireAtMost(op, 0, size, "no size of the result of " + describe(op) + " may be negative");
    if (!type.hasRank() || type.isDynamicDim(dimension) || size == getShape(type)[dimension])
      continue;
    requireEqual(op, size, getShape(type)[dimension],
                 "the result of " + describe(op) + " must have its declared size");
    size = getShape(type)[dimension];
  }
  if (isFailed)
    return;
  // A call takes any form of its result's sizes.
  tensor.setType(getTensorType(isa<aten::CallOp>(op) ? ArrayRef(declared) : shape, tensor));
  if (getShape(tensor) == ArrayRef(declared))
    return;
  OpBuilder builder(op->getContext());
  builder.setInsertionPointAfterValue(tensor);
  auto cast =
      tensor::CastOp::create(builder, op->getLoc(), getTensorType(declared, tensor), tensor);
  tensor.replaceAllUsesExcept(cast, cast);
}

/// A size that is cast to a narrower integer may wrap.
static bool isWideInteger(Value value) {
  return value.getType().isIndex() || value.getType().isInteger(64);
}

std::optional<Number> ShapeInference::getNumber(Value value) const {
  if (auto found = numbers.find(value); found != numbers.end()) {
    auto resolve = [&](std::optional<Size> size) { return size ? solver.resolve(*size) : size; };
    const Number &known = found->second;
    return Number{solver.resolve(known.numerator), solver.resolve(known.denominator),
                  resolve(known.isZero), resolve(known.isNonNegative),
                  solver.resolve(known.largestSingle)};
  }
  if (Attribute constant; matchPattern(value, m_Constant(&constant)))
    return Number::of(constant);
  std::optional<Size> size = isWideInteger(value) ? getKnownSize(value) : std::nullopt;
  return size ? std::optional(Number{solver.resolve(*size)}) : std::nullopt;
}

std::optional<Size> ShapeInference::getSize(OpFoldResult integer) const {
  if (std::optional<int64_t> constant = getConstantIntValue(integer))
    return *constant;
  std::optional<Number> number = getNumber(cast<Value>(integer));
  return number ? std::optional(number->numerator) : std::nullopt;
}

Value ShapeInference::createSize(Operation *op, Size size, Type type) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  if (size.isConstant())
    return arith::ConstantOp::create(b, b.getIntegerAttr(type, size.hint()));
  Value value = SizeOp::create(b, b.getI64Type(), size);
  return type.isIndex() ? arith::IndexCastOp::create(b, type, value) : value;
}

/// A size is stated anew in each block, so that it is still known when the block is outlined.
void ShapeInference::refreshOperands(Operation *op) {
  for (OpOperand &operand : op->getOpOperands()) {
    Value value = operand.get();
    if (auto type = dyn_cast<RankedTensorType>(value.getType());
        type && type.getEncoding() && isTrial)
      value.setType(getTensorType(solver.resolve(getShape(type)), value));
    // An affine op takes only symbols that are defined at the top level.
    if (value.getParentBlock() == op->getBlock() || !isWideInteger(value) ||
        isa_and_present<affine::AffineDialect>(op->getDialect()))
      continue;
    if (std::optional<Size> size = getKnownSize(value); size && !size->isConstant())
      operand.set(createSize(op, *size, value.getType()));
  }
}

/// An assertion on sizes becomes a requirement, unless it is in a branch or a loop.
bool ShapeInference::tryAssertion(Operation *op, Value condition, StringRef message) {
  std::optional<Number> truth = getNumber(condition);
  if (!truth || !isa<func::FuncOp>(op->getParentOp()))
    return false;
  if (auto both = condition.getDefiningOp<arith::AndIOp>();
      both && getNumber(both.getLhs()) && getNumber(both.getRhs()))
    return tryAssertion(op, both.getLhs(), message) && tryAssertion(op, both.getRhs(), message);
  if (failed(truth->isZero ? solver.requireEqual(*truth->isZero, 0, message)
                           : solver.requireAtMost(
                                 0, truth->isNonNegative.value_or(truth->numerator - 1), message)))
    reject(op, message);
  return true;
}

/// torch-mlir reads a `?` dimension of size n at `n == 1 ? 0 : i`, in case it is broadcast. As in
/// torch.export, a symbolic size is not: it must equal that of the loop, and the read is a view.
bool ShapeInference::tryUnbroadcasting(arith::SelectOp op) {
  auto loops = dyn_cast<linalg::LinalgOp>(op->getParentOp());
  auto index = op.getFalseValue().getDefiningOp<linalg::IndexOp>();
  std::optional<Number> condition = getNumber(op.getCondition());
  if (!loops || !index || !condition || !condition->isZero || !op->hasOneUse() ||
      !matchPattern(op.getTrueValue(), m_Zero()))
    return false;
  OpOperand &use = *op->use_begin();
  auto read = dyn_cast<tensor::ExtractOp>(use.getOwner());
  if (!read || !isSizedTensor(read.getTensor().getType()))
    return false;
  Size size = solver.resolve(getShape(read.getTensor())[use.getOperandNumber() - 1]),
       trips = solver.resolve(getLoopSizes(loops)[index.getDim()]);
  if (size.isConstant() || trips.isConstant() || *condition->isZero != size - 1)
    return false;
  requireEqual(op, size, trips, "a `?` size cannot be broadcast");
  use.set(index);
  return true;
}

void ShapeInference::inferScalar(Operation *op) {
  IRRewriter rewriter(op);
  if (auto size = dyn_cast<tensor::DimOp>(op)) {
    std::optional<int64_t> dimension = size.getConstantIndex();
    ArrayRef<Size> shape = getShape(size.getSource());
    if (dimension && *dimension >= 0 && *dimension < std::ssize(shape))
      return rewriter.replaceOp(op, createSize(op, shape[*dimension], size.getType()));
    return fail(op->emitOpError("needs a constant dimension of its tensor"));
  }
  if (SmallVector<Value> folded; succeeded(rewriter.tryFold(op, folded)) && !folded.empty())
    return rewriter.replaceOp(op, folded);
  if (auto choice = dyn_cast<arith::SelectOp>(op); choice && tryUnbroadcasting(choice))
    return;
  std::optional<Number> number = evaluateNumber(op, [&](Value value) { return getNumber(value); });
  if (!number)
    return;
  Type type = op->getResult(0).getType();
  if (!isa<FloatType>(type))
    requireAtMost(op, std::exchange(number->largestSingle, 0), largestExactSingle,
                  "a size that is computed in f32 must be exact");
  // A division stays if its divisor may be 0, since a kernel that needs it must then fail.
  bool mayFail = !isSpeculatable(op) && getSize(op->getOperands().back()).value_or(0).min() < 1;
  if (isa<FloatType>(type) || mayFail || (type.isInteger(1) && !number->numerator.isConstant()))
    numbers[op->getResult(0)] = *number;
  else
    rewriter.replaceOp(op, createSize(op, number->numerator, type));
}

/// Puts sizes in place of the Python integers that are known.
static void inlineSizes(aten::CallOp op, function_ref<std::optional<Size>(Value)> getSize) {
  SmallVector<Value> kept;
  auto convert = [&](auto &self, Attribute argument) -> Attribute {
    if (auto list = dyn_cast<ArrayAttr>(argument))
      return ArrayAttr::get(op.getContext(), llvm::map_to_vector(list, [&](Attribute each) {
                              return self(self, each);
                            }));
    auto operand = dyn_cast<aten::OperandAttr>(argument);
    if (!operand)
      return argument;
    Value tensor = op.getTensors()[operand.getNumber()];
    bool isInteger = operand.getIsScalar() && getElementTypeOrSelf(tensor).isSignlessInteger(64);
    if (std::optional<Size> size = isInteger ? getSize(tensor) : std::nullopt)
      return getSizeAttr(op.getContext(), *size);
    kept.push_back(tensor);
    return aten::OperandAttr::get(op.getContext(), kept.size() - 1, operand.getIsScalar());
  };
  op.setArgumentsAttr(cast<ArrayAttr>(convert(convert, op.getArguments())));
  op.getTensorsMutable().assign(kept);
}

void ShapeInference::inferCall(Operation *op) {
  auto call = cast<aten::CallOp>(op);
  inlineSizes(call, [&](Value tensor) { return getSize(tensor); });
  if (std::optional<Size> size = aten::getQueriedSize(call)) {
    call.setCallee("scalar_tensor");
    call.setArgumentsAttr(ArrayAttr::get(op->getContext(), getSizeAttr(op->getContext(), *size)));
    call.getTensorsMutable().clear();
  }
  if (auto number = evaluateNumber(op, [&](Value value) { return getNumber(value); }))
    numbers[op->getResult(0)] = *number;
  ArrayRef<Attribute> arguments = call.getArguments().getValue();
  if (call.getCallee() == "_assert_async.msg" && arguments.size() == 2 &&
      isa<StringAttr>(arguments[1]) && call.getTensors().size() == 1 && op->use_empty() &&
      getElementTypeOrSelf(op->getOperand(0)).isInteger(1) &&
      tryAssertion(op, op->getOperand(0), cast<StringAttr>(arguments[1])))
    return op->erase();

  std::optional<aten::ResultShapes> found = aten::inferResultShapes(call);
  if (!found) {
    if (llvm::any_of(op->getResultTypes(), hasUnknownSizes))
      fail(op->emitError("cg cannot tell the sizes of the result of ")
           << describe(op) << torch::linalgAdvice);
    return;
  }
  for (auto [a, b] : found->equal)
    requireEqual(op, a, b, "the sizes of " + describe(op) + " must agree");
  for (auto [a, b] : found->atMost)
    requireAtMost(op, a, b, describe(op) + " must stay within its operand");
  for (auto [result, shape] : llvm::zip_equal(op->getResults(), found->shapes))
    setShape(result, shape);
}

/// Only the branch that is taken need make sense for these shapes.
void ShapeInference::inlineBranch(scf::IfOp op, Region &taken) {
  IRRewriter rewriter(op);
  if (taken.empty())
    return rewriter.eraseOp(op);
  if (failed(infer(taken.front())))
    return;
  Operation *yield = taken.front().getTerminator();
  rewriter.inlineBlockBefore(&taken.front(), op);
  rewriter.replaceOp(op, yield->getOperands());
  rewriter.eraseOp(yield);
}

/// Whether some size in the body follows from the number of the trip.
static bool changesShapes(scf::ForOp loop) {
  DenseSet<Value> varying{loop.getInductionVar()};
  auto varies = [&](ValueRange values) {
    return llvm::any_of(values, [&](Value value) { return varying.contains(value); });
  };
  return loop.getBody()
      ->walk([&](Operation *op) {
        auto slice = dyn_cast<tensor::ExtractSliceOp>(op);
        if (llvm::any_of(op->getResultTypes(), hasUnknownSizes) &&
            !isa<DestinationStyleOpInterface, scf::IfOp, LoopLikeOpInterface>(op) &&
            varies(slice ? slice.getSizes() : op->getOperands()))
          return WalkResult::interrupt();
        if (varies(op->getOperands()) &&
            llvm::none_of(op->getResultTypes(), llvm::IsaPred<TensorType>))
          varying.insert_range(op->getResults());
        return WalkResult::advance();
      })
      .wasInterrupted();
}

void ShapeInference::unroll(scf::ForOp loop, int64_t trips) {
  if (trips > limits::ops / std::ssize(loop.getBody()->getOperations()))
    return fail(
        loop.emitOpError("has sizes that change from trip to trip, and is too long to unroll"));
  IRRewriter rewriter(loop);
  SmallVector<Value> carried(loop.getInitArgs());
  Value counter = loop.getLowerBound();
  for ([[maybe_unused]] int64_t trip : llvm::seq(trips)) {
    auto copy = cast<scf::ForOp>(rewriter.clone(*loop));
    copy.getInductionVar().replaceAllUsesWith(counter);
    rewriter.replaceAllUsesWith(copy.getRegionIterArgs(), carried);
    if (failed(infer(*copy.getBody())))
      return;
    carried = copy.getYieldedValues();
    rewriter.eraseOp(copy.getBody()->getTerminator());
    loop->getBlock()->getOperations().splice(loop->getIterator(), copy.getBody()->getOperations());
    rewriter.eraseOp(copy);
    counter = rewriter.createOrFold<arith::AddIOp>(loop.getLoc(), counter, loop.getStep());
  }
  rewriter.replaceOp(loop, carried);
}

/// A loop keeps the shapes of what it carries, and the two branches of a condition give the same.
void ShapeInference::inferRegions(Operation *op) {
  auto copyShapes = [&](ValueRange models, ValueRange values) {
    for (auto [model, value] : llvm::zip(models, values))
      if (isa<TensorType>(value.getType()) && !isFailed)
        setShape(value, getShape(model));
  };
  auto keepShapes = [&](ValueRange models, Operation *yield) {
    for (auto [model, operand] : llvm::zip(models, yield->getOpOperands()))
      if (isa<TensorType>(model.getType()) && !isFailed)
        coerce(operand, getShape(model));
  };
  auto inferRegion = [&](Region &region) {
    return !isFailed && region.hasOneBlock() && succeeded(infer(region.front()));
  };
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    copyShapes(loop.getInitArgs(), loop.getRegionIterArgs());
    inferRegion(loop.getRegion());
    keepShapes(loop.getInitArgs(), loop.getBody()->getTerminator());
    return copyShapes(loop.getInitArgs(), loop.getResults());
  }
  if (auto loop = dyn_cast<scf::WhileOp>(op)) {
    copyShapes(loop.getInits(), loop.getBeforeArguments());
    inferRegion(loop.getBefore());
    copyShapes(loop.getConditionOp().getArgs(), loop.getAfterArguments());
    inferRegion(loop.getAfter());
    keepShapes(loop.getInits(), loop.getYieldOp());
    return copyShapes(loop.getConditionOp().getArgs(), loop.getResults());
  }
  llvm::for_each(op->getRegions(), inferRegion);
  auto branch = dyn_cast<scf::IfOp>(op);
  if (!branch || op->getNumResults() == 0)
    return;
  keepShapes(branch.thenYield().getOperands(), branch.elseYield());
  copyShapes(branch.thenYield().getOperands(), op->getResults());
  std::optional<Number> condition = getNumber(branch.getCondition());
  for (auto [result, first, second] : llvm::zip_equal(
           op->getResults(), branch.thenYield().getOperands(), branch.elseYield().getOperands())) {
    std::optional<Number> x = getNumber(first), y = getNumber(second);
    if (auto chosen = condition && x && y && result.getType().isIntOrIndex()
                          ? selectNumber(*condition, *x, *y)
                          : std::nullopt)
      numbers[result] = *chosen;
  }
}

void ShapeInference::infer(Operation *op) {
  if (llvm::any_of(op->getOperandTypes(), hasUnknownSizes))
    return fail(op->emitOpError("takes a tensor whose shape cg cannot tell"));
  refreshOperands(op);
  if (auto branch = dyn_cast<scf::IfOp>(op))
    if (std::optional<int64_t> condition = getConstantIntValue(branch.getCondition()))
      return inlineBranch(branch, op->getRegion(*condition ? 0 : 1));
  if (auto loop = dyn_cast<scf::ForOp>(op); loop && changesShapes(loop))
    if (std::optional<APInt> trips = loop.getStaticTripCount())
      return unroll(loop, static_cast<int64_t>(trips->getLimitedValue(limits::ops)));
  if (auto assertion = dyn_cast<cf::AssertOp>(op);
      assertion && tryAssertion(op, assertion.getArg(), assertion.getMsg()))
    return op->erase();
  if (isa<aten::CallOp>(op))
    return inferCall(op);
  bool givesTensors = llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>);
  if (!givesTensors && op->getNumRegions() == 0) {
    if (op->getNumOperands() > 0 && op->getNumResults() > 0)
      inferScalar(op);
    return;
  }
  if (givesTensors)
    op = inferTensorOp(*this, op);
  inferRegions(op);
  if (isFailed)
    return;
  if (llvm::any_of(op->getResultTypes(), hasUnknownSizes))
    return fail(op->emitOpError("gives a tensor whose shape cg cannot tell"));
  isFailed = !isTrial && failed(verify(op));
}

LogicalResult ShapeInference::infer(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(block)) {
    infer(&op);
    if (isFailed)
      return failure();
  }
  return success();
}

} // namespace cg
