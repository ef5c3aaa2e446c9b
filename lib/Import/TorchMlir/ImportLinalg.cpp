#include "Importers.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Builders/Blocks.h"
#include "cg/Builders/Tensors.h"
#include "cg/Passes.h"
#include "cg/Support/Limits.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StructuredOpsUtils.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_IMPORTLINALG
#include "cg/Passes.h.inc"

namespace {

bool isSupportedElement(Type type) {
  if (auto integer = dyn_cast<IntegerType>(type))
    return integer.isSignless() && llvm::is_contained({1U, 8U, 16U, 32U, 64U}, integer.getWidth());
  return type.isIndex() || isHalf(type) || type.isF32() || type.isF64();
}

LogicalResult checkType(Value value) {
  auto tensor = dyn_cast<RankedTensorType>(value.getType());
  auto fail = [&](StringRef reason) {
    return emitError(value.getLoc(), "unsupported type ") << value.getType() << ": " << reason;
  };
  if (!isSupportedElement(tensor ? tensor.getElementType() : value.getType()))
    return fail("cg has i1, i8, i16, i32, i64, f16, bf16, f32, f64 and ranked tensors of them");
  if (tensor && !isSizedTensor(tensor))
    return fail("run --cg-specialize-shapes");
  if (tensor && tensor.getRank() > limits::rank)
    return fail("it has over " + std::to_string(limits::rank) + " dimensions");
  if (tensor && getNumElements(value).hint() > maxSpan)
    return fail("it has more than 2^46 elements");
  return success();
}

LogicalResult checkTypes(func::FuncOp function) {
  if (!function.getBody().hasOneBlock())
    return function.emitError("unsupported control flow: the function must have one block");
  for (Type type : llvm::concat<const Type>(function.getArgumentTypes(), function.getResultTypes()))
    if (!isa<TensorType>(type))
      return function.emitError("unsupported argument or result of type ")
             << type << ": a function takes only tensors, or only buffers";
  WalkResult walk = function.walk<WalkOrder::PreOrder>([](Block *block) {
    SmallVector<Value> values;
    if (!isa<SerialOp>(block->getParentOp()))
      llvm::append_range(values, block->getArguments());
    for (Operation &op : *block)
      llvm::append_range(values, op.getResults());
    return WalkResult(
        success(llvm::all_of(values, [](Value v) { return succeeded(checkType(v)); })));
  });
  return failure(walk.wasInterrupted());
}

/// Limits the chains of scalar ops, which later passes follow by recursion.
LogicalResult checkScalarCode(func::FuncOp function) {
  DenseMap<Value, int64_t> depths;
  WalkResult walk = function.walk([&](Operation *op) -> WalkResult {
    int64_t depth = 0;
    for (Value operand : op->getOperands())
      depth = std::max(depth, depths.lookup(operand));
    for (Value result : op->getResults())
      if (!isa<ShapedType>(result.getType()))
        depths[result] = depth + 1;
    if (depth < limits::scalarChain)
      return success();
    return op->emitError("this ends a chain of over ") << limits::scalarChain << " scalar ops";
  });
  return failure(walk.wasInterrupted());
}

/// Inlines the regions and fusions of an input that has been through later phases. Those form them
/// anew.
void dissolveGroups(func::FuncOp function) {
  IRRewriter rewriter(function.getContext());
  function.walk([&](Operation *op) {
    if (!isa<RegionOpInterface, FusionOp>(op) ||
        op->getRegion(0).getNumArguments() != op->getNumOperands())
      return;
    Operation *yield = op->getRegion(0).front().getTerminator();
    rewriter.inlineBlockBefore(yield->getBlock(), op, op->getOperands());
    rewriter.replaceOp(op, yield->getOperands());
    rewriter.eraseOp(yield);
  });
}

/// An `arith` or `math` op that is written on whole tensors.
Value importElementwise(OpBuilder &builder, Operation *op) {
  RankedTensorType type = getTensorType(op->getResult(0));
  auto inputs = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return isa<TensorType>(operand.getType())
               ? operand
               : createFilled(builder, op->getLoc(), type.clone(operand.getType()), operand);
  });
  return createElementwise(builder, op->getLoc(), type, inputs,
                           [&](OpBuilder &nested, ValueRange scalars) {
                             return clone(nested, op, type.getElementType(), scalars)->getResult(0);
                           });
}

/// An assertion outside any generic becomes a kernel of one thread, so the host need not wait.
Replacements importAssertion(OpBuilder &builder, cf::AssertOp op) {
  if (!matchPattern(op.getArg(), m_One()))
    createElementwise(builder, op.getLoc(), getTensorType({}, builder.getI1Type()), {},
                      [&](OpBuilder &nested, ValueRange) {
                        IRMapping mapping;
                        cloneScalarOp(nested, op, mapping);
                        return mapping.lookup(op.getArg());
                      });
  return SmallVector<Value>();
}

/// Gives nothing for an op that stays as it is.
std::optional<Replacements> importOp(OpBuilder &builder, Operation *op) {
  Location loc = op->getLoc();
  auto type =
      op->getNumResults() == 1 ? dyn_cast<RankedTensorType>(op->getResult(0).getType()) : nullptr;
  auto isEmpty = [](Value tensor) { return getNumElements(tensor) == 0; };
  using Result = std::optional<Replacements>;
  auto replaceBy = [](Value value) -> Result { return Replacements({value}); };
  if (type && !isa<arith::ConstantOp, ControlOpInterface>(op) &&
      (getNumElements(getShape(type)) == 0 || isa<tensor::EmptyOp>(op) ||
       (isa<RoutineOpInterface, tm_tensor::AttentionOp>(op) &&
        llvm::any_of(op->getOperands(), isEmpty))))
    return replaceBy(createZeros(builder, loc, type));
  if (type && op->hasTrait<OpTrait::Scalarizable>())
    return replaceBy(importElementwise(builder, op));
  return TypeSwitch<Operation *, Result>(op)
      .Case([&](linalg::LinalgOp op) { return importStructuredOp(builder, op); })
      .Case([&](tm_tensor::AttentionOp op) { return importAttention(builder, op); })
      .Case([&](tm_tensor::ScanOp op) { return importScan(builder, op); })
      .Case([&](tm_tensor::ScatterOp op) { return importScatter(builder, op); })
      .Case([&](tm_tensor::SortOp op) { return importSort(builder, op); })
      .Case([&](tm_tensor::TopkOp op) { return importTopk(builder, op); })
      .Case([&](cf::AssertOp op) { return importAssertion(builder, op); })
      .Case([&](ScatterOp op) {
        return isEmpty(op.getValues()) ? replaceBy(op.getTarget()) : std::nullopt;
      })
      .Case([&](ReduceOp op) {
        return replaceBy(
            createReduce(builder, loc, op.getKind(), op.getSource(), op.getDimensions()));
      })
      .Default([&](Operation *op) { return importTensorOp(builder, op); });
}

struct ImportLinalg : impl::ImportLinalgBase<ImportLinalg> {
  void runOnTensors() override {
    func::FuncOp function = getOperation();
    dissolveGroups(function);
    if (failed(checkTypes(function)) || failed(checkScalarCode(function)))
      return signalPassFailure();
    decomposeSoftmaxes(function);
    for (Operation &op : llvm::make_early_inc_range(function.front())) {
      OpBuilder builder(&op);
      std::optional<Replacements> replacements = importOp(builder, &op);
      if (!replacements)
        continue;
      if (failed(*replacements))
        return signalPassFailure();
      for (auto [result, replacement] : llvm::zip_equal(op.getResults(), **replacements))
        if (replacement)
          result.replaceAllUsesWith(replacement);
      op.erase();
    }
    eraseDeadOps(function.front());
  }
};

} // namespace

void decomposeSoftmaxes(func::FuncOp function) {
  IRRewriter rewriter(function.getContext());
  function.walk([&](linalg::SoftmaxOp softmax) {
    if (FailureOr<SmallVector<Value>> parts = softmax.decomposeOperation(rewriter);
        succeeded(parts))
      rewriter.replaceOp(softmax, *parts);
  });
}

} // namespace cg
