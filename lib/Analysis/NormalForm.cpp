#include "cg/Analysis/NormalForm.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"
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

TypedAttr getIdentity(Kind kind, Type element) {
  OpBuilder builder(element.getContext());
  return arith::getIdentityValueAttr(kind, element, builder, builder.getUnknownLoc());
}

Kind getSumKind(Type element) {
  return isa<FloatType>(element) ? Kind::addf : element.isInteger(1) ? Kind::ori : Kind::addi;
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

bool isReshape(Operation *op) {
  auto view = dyn_cast_if_present<ViewOp>(op);
  if (!view || getNumElements(view) != getNumElements(view.getSource()))
    return false;
  IndexSpace space(op->getContext());
  Index index = space.addVariables(getShape(view));
  return space.flatten(space.apply(view.getMap(), index), getShape(view.getSource())) ==
         space.flatten(index, getShape(view));
}

bool isFusible(Operation *op) {
  return isa<ViewOp, RelayoutOp, ReduceOp, ScatterOp, ParameterOp, linalg::GenericOp,
             tensor::ConcatOp, tensor::InsertSliceOp>(op);
}

static bool isNormalScalarOp(Operation &op) {
  return llvm::none_of(op.getResultTypes(), llvm::IsaPred<ShapedType>) &&
         (isa<linalg::IndexOp, linalg::YieldOp, tensor::ExtractOp, cf::AssertOp, SpecialOp,
              scf::IfOp, scf::WhileOp, scf::ConditionOp, scf::YieldOp>(op) ||
          (isa_and_present<arith::ArithDialect, math::MathDialect>(op.getDialect()) &&
           op.getNumResults() == 1));
}

LogicalResult verifyNormalForm(Operation *op) {
  auto reject = [](Operation &op) {
    return op.emitError("unsupported op '") << op.getName() << "'";
  };
  if (!isFusible(op) && !isConstantLike(op) &&
      !isa<RoutineOpInterface, IfOp, WhileOp, ToDeviceOp, ToHostOp, StageOp, UpdateOp>(op))
    return reject(*op);
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic)
    return success();
  for (OpOperand *input : generic.getDpsInputOperands())
    if (!generic.getMatchingIndexingMap(input).isIdentity())
      return op->emitOpError("reindexes an input; run --cg-import-linalg");
  LogicalResult result = success();
  generic.getBody()->walk([&](Operation *nested) {
    if (!isNormalScalarOp(*nested))
      result = reject(*nested);
  });
  return result;
}

SetVector<Value> getUsedValues(Operation *op) {
  SetVector<Value> used(llvm::from_range, op->getOperands());
  getUsedValuesDefinedAbove(op->getRegions(), used);
  return used;
}

SmallVector<Value> getGathered(linalg::GenericOp op) {
  SmallVector<Value> tensors;
  op.walk([&](tensor::ExtractOp gather) { tensors.push_back(gather.getTensor()); });
  return tensors;
}

SmallVector<Value> getTensorInputs(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic)
    return op->getOperands();
  SmallVector<Value> inputs = generic.getInputs();
  if (generic.getNumReductionLoops() > 0)
    llvm::append_range(inputs, generic.getOutputs());
  inputs.append(getGathered(generic));
  return inputs;
}

bool mayDivideByZero(Operation *op) {
  return isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp, arith::CeilDivSIOp,
             arith::CeilDivUIOp, arith::FloorDivSIOp>(op) &&
         !matchPattern(op->getOperand(1), m_NonZero());
}

bool computesInHalf(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  return generic && llvm::any_of(*generic.getBody(), [](Operation &scalar) {
           return !isa<CastOpInterface, arith::ConstantOp, arith::SelectOp, arith::NegFOp,
                       tensor::ExtractOp>(scalar) &&
                  llvm::any_of(scalar.getResultTypes(), isHalf);
         });
}

bool isRepeatableReduction(Operation *op) {
  constexpr int64_t maxElements = 1 << 14;
  auto reduce = dyn_cast<ReduceOp>(op);
  return reduce && !reduce.getProduct() && getNumElements(reduce.getResult()) == 1 &&
         getNumElements(reduce.getSource()) <= maxElements;
}

bool isAlwaysStored(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  return isa<ReduceOp, RelayoutOp, ScatterOp>(op) ||
         (generic && generic.getNumReductionLoops() > 0);
}

bool hasChecks(Operation *op) {
  if (auto scatter = dyn_cast<ScatterOp>(op))
    return !scatter.getIndices().empty();
  auto generic = dyn_cast<linalg::GenericOp>(op);
  auto stopAtCheck = [](Operation *nested) {
    bool checks = isa<cf::AssertOp>(nested) || mayDivideByZero(nested) ||
                  (isa<tensor::ExtractOp>(nested) && nested->getNumOperands() > 1);
    return checks ? WalkResult::interrupt() : WalkResult::advance();
  };
  return generic && generic.getBody()->walk(stopAtCheck).wasInterrupted();
}

void eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isOpTriviallyDead(&op))
      op.erase();
}

void sortByDependencies(Block &block, const ExtraEdges &edges) {
  DenseSet<Operation *> opened, placed;
  SmallVector<Operation *> pending(llvm::make_pointer_range(llvm::reverse(block)));
  while (!pending.empty()) {
    Operation *op = pending.back();
    if (!opened.insert(op).second) {
      if (placed.insert(pending.pop_back_val()).second)
        op->moveBefore(&block, block.end());
      continue;
    }
    SmallVector<Operation *> earlier;
    for (Value operand : op->getOperands())
      if (Operation *producer = operand.getDefiningOp(); producer && producer->getBlock() == &block)
        earlier.push_back(producer);
    earlier.append(edges.lookup(op));
    llvm::append_range(pending, llvm::reverse(earlier));
  }
}

Index Piece::getIndex(IndexSpace &space, ArrayRef<AffineExpr> index) const {
  Index local;
  for (auto [expr, offset, step] : llvm::zip_equal(index, offsets, steps))
    local.push_back(space.simplify((expr - offset).floorDiv(step)));
  return local;
}

std::optional<SmallVector<AffineExpr>> Piece::getMargins(IndexSpace &space,
                                                         ArrayRef<AffineExpr> index) const {
  SmallVector<AffineExpr> margins;
  for (auto [expr, offset, step, size] : llvm::zip_equal(index, offsets, steps, getShape(tensor))) {
    for (AffineExpr margin :
         {expr - offset, (size - 1) * step + offset - expr, -((expr - offset) % step)}) {
      margin = space.simplify(margin);
      if (space.getInterval(margin).max < 0)
        return std::nullopt;
      if (space.getInterval(margin).min < 0)
        margins.push_back(margin);
    }
  }
  return margins;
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
