#include "SerialLoops.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Passes.h"
#include "cg/Support/Limits.h"
#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/SCF/Transforms/Passes.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_OUTLINECONTROLFLOW
#include "cg/Passes.h.inc"

namespace {

template <typename Predicate>
bool holdsAny(Operation *root, Predicate matches) {
  return root->walk([&](Operation *op) { return WalkResult(success(!matches(op))); })
      .wasInterrupted();
}

bool needsGraph(Operation *op) {
  return isa<scf::IfOp, scf::WhileOp>(op) &&
         (!isMemoryEffectFree(op) || holdsAny(op, [](Operation *nested) {
           return llvm::any_of(nested->getResultTypes(), llvm::IsaPred<TensorType>);
         }));
}

Value toTensor(OpBuilder &builder, Value value) {
  if (isa<TensorType>(value.getType()))
    return value;
  if (auto element = value.getDefiningOp<tensor::ExtractOp>();
      element && element.getIndices().empty())
    return element.getTensor();
  return tensor::FromElementsOp::create(builder, value.getLoc(), getTensorType({}, value.getType()),
                                        value);
}

SmallVector<Value> toTensors(OpBuilder &builder, ValueRange values) {
  return llvm::map_to_vector(values, [&](Value value) { return toTensor(builder, value); });
}

/// Each tensor, or its element where the value that it stands for is a scalar.
SmallVector<Value> fromTensors(OpBuilder &builder, ValueRange tensors, ValueRange like) {
  SmallVector<Value> values;
  for (auto [tensor, model] : llvm::zip_equal(tensors, like))
    values.push_back(
        isa<TensorType>(model.getType())
            ? tensor
            : tensor::ExtractOp::create(builder, model.getLoc(), tensor, ValueRange()));
  return values;
}

/// Gives the operands of the terminator.
SmallVector<Value> cloneRegion(OpBuilder &builder, Region &region, ValueRange arguments,
                               IRMapping mapping) {
  if (region.empty())
    return {};
  mapping.map(region.getArguments(), arguments);
  for (Operation &op : region.front().without_terminator())
    builder.clone(op, mapping);
  return llvm::map_to_vector(region.front().getTerminator()->getOperands(),
                             [&](Value value) { return mapping.lookupOrDefault(value); });
}

/// Moves `tensor` out of `op`, if it is only a view of something outside.
bool hoistViews(Value tensor, Operation *op) {
  Operation *producer = tensor.getDefiningOp();
  if (!op->isAncestor(tensor.getParentRegion()->getParentOp()))
    return true;
  if (!isa_and_present<ViewOp, ToDeviceOp>(producer) || !hoistViews(producer->getOperand(0), op))
    return false;
  producer->moveBefore(op);
  return true;
}

class Outliner {
public:
  Outliner(Operation *op, SymbolTable &symbols)
      : op(op), symbols(symbols), outer(op->getLoc(), op) {
    // A body takes no host values, so they reach the device before it.
    SmallVector<ToDeviceOp> transfers;
    op->walk([&](ToDeviceOp transfer) { transfers.push_back(transfer); });
    for (ToDeviceOp transfer : transfers)
      hoistViews(transfer, op);
    SetVector<Value> used;
    getUsedValuesDefinedAbove(op->getRegions(), used);
    for (Value value : used)
      (isConstantLike(value.getDefiningOp()) ? constants : passed).push_back(value);
  }

  void run() {
    SmallVector<Value> results = isa<scf::IfOp>(op) ? outlineBranch() : outlineLoop();
    op->replaceAllUsesWith(fromTensors(outer, results, op->getResults()));
    op->erase();
  }

private:
  /// Creates a function that takes `inputs`, and points `builder` into it. The last inputs are the
  /// values in `passed`.
  func::FuncOp createBody(OpBuilder &builder, StringRef role, ValueRange inputs,
                          IRMapping &mapping) {
    auto parent = op->getParentOfType<func::FuncOp>();
    auto body = func::FuncOp::create(op->getLoc(), (parent.getName() + "_" + role).str(),
                                     builder.getFunctionType(inputs.getTypes(), {}));
    body.setPrivate();
    symbols.insert(body);
    builder.setInsertionPointToEnd(body.addEntryBlock());
    ValueRange arguments = body.getArguments().take_back(passed.size());
    mapping.map(passed, fromTensors(builder, arguments, passed));
    for (Value constant : constants)
      builder.clone(*constant.getDefiningOp(), mapping);
    // The caller's own arguments are read where they lie.
    for (auto [input, argument] : llvm::zip_equal(inputs.take_back(passed.size()), arguments))
      if (auto given = dyn_cast<BlockArgument>(input); given && given.getOwner() == &parent.front())
        for (StringRef name : {stridesAttrName, alignmentAttrName})
          if (Attribute value = parent.getArgAttr(given.getArgNumber(), name))
            body.setArgAttr(cast<BlockArgument>(argument).getArgNumber(), name, value);
    return body;
  }

  SmallVector<Value> outlineBranch() {
    SmallVector<Value> inputs = toTensors(outer, op->getOperands());
    inputs.append(toTensors(outer, passed));
    SmallVector<Attribute> names;
    TypeRange types;
    for (Region &region : op->getRegions()) {
      OpBuilder builder(op->getContext());
      IRMapping mapping;
      func::FuncOp body = createBody(builder, names.empty() ? "then" : "else", inputs, mapping);
      SmallVector<Value> results = toTensors(builder, cloneRegion(builder, region, {}, mapping));
      func::ReturnOp::create(builder, op->getLoc(), results);
      body.setType(
          builder.getFunctionType(body.getArgumentTypes(), ValueRange(results).getTypes()));
      types = body.getResultTypes();
      names.push_back(SymbolRefAttr::get(body));
    }
    return IfOp::create(outer, types, outer.getArrayAttr(names), inputs).getResults();
  }

  /// The loop's first region computes the condition. It runs once before the loop, and then at the
  /// end of each trip.
  SmallVector<Value> outlineLoop() {
    Region &decision = op->getRegion(0), &trip = op->getRegion(1);
    SmallVector<Value> inputs =
        toTensors(outer, cloneRegion(outer, decision, op->getOperands(), {}));
    size_t count = inputs.size();
    inputs.append(toTensors(outer, passed));

    OpBuilder builder(op->getContext());
    IRMapping mapping;
    func::FuncOp body = createBody(builder, "trip", inputs, mapping);
    ValueRange carried = body.getArguments().take_front(count);
    SmallVector<Value> yielded = cloneRegion(
        builder, trip, fromTensors(builder, carried.drop_front(), trip.getArguments()), mapping);
    for (auto [argument, next] : llvm::zip_equal(
             carried, toTensors(builder, cloneRegion(builder, decision, yielded, mapping))))
      if (next != argument)
        UpdateOp::create(builder, op->getLoc(), argument, next);
    func::ReturnOp::create(builder, op->getLoc());
    return WhileOp::create(outer, carried.getTypes(), outer.getArrayAttr(SymbolRefAttr::get(body)),
                           inputs)
        .getResults()
        .drop_front();
  }

  Operation *op;
  SymbolTable &symbols;
  ImplicitLocOpBuilder outer;
  /// What the regions use from outside. Each body has its own copy of a constant.
  SmallVector<Value> constants, passed;
};

/// Outlines every branch and loop in `region`, the inner ones first.
LogicalResult outlineAll(Region &region, SymbolTable &symbols, unsigned depth) {
  for (Operation &op : llvm::make_early_inc_range(region.getOps())) {
    if (!needsGraph(&op))
      continue;
    if (depth == limits::nesting)
      return op.emitError("branches and loops nest deeper than ") << limits::nesting;
    if (auto loop = dyn_cast<scf::WhileOp>(op); loop && succeeded(formSerialLoop(loop)))
      continue;
    for (Region &nested : op.getRegions())
      if (failed(outlineAll(nested, symbols, depth + 1)))
        return failure();
    Outliner(&op, symbols).run();
  }
  return success();
}

struct OutlineControlFlow : impl::OutlineControlFlowBase<OutlineControlFlow> {
  static void addNormalization(OpPassManager &passes) {
    passes.addPass(createLowerAffinePass());
    passes.addPass(createForToWhileLoopPass());
  }

  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    OpPassManager passes;
    addNormalization(passes);
    passes.getDependentDialects(registry);
  }

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    OpPassManager normalization(func::FuncOp::getOperationName());
    addNormalization(normalization);
    auto functions =
        llvm::filter_to_vector(getOperation().getOps<func::FuncOp>(), [](func::FuncOp function) {
          return isOnTensors(function) && holdsAny(function, [](Operation *op) {
                   return isa_and_present<scf::SCFDialect, affine::AffineDialect>(op->getDialect());
                 });
        });
    if (functions.empty())
      return markAllAnalysesPreserved();
    for (func::FuncOp function : functions)
      if (failed(runPipeline(normalization, function)) ||
          failed(outlineAll(function.getBody(), symbols, 0)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace cg
