#include "Importers.h"
#include "cg/Analysis/Constants.h"
#include "cg/Passes.h"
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

Value cloneScalar(OpBuilder &builder, Value scalar, IRMapping &mapping) {
  if (Value known = mapping.lookupOrNull(scalar))
    return known;
  Operation *op = scalar.getDefiningOp();
  if (!op || isa<ShapedType>(scalar.getType()) || op->getNumRegions() != 0)
    return scalar;
  SmallVector<Attribute> constants(op->getNumOperands());
  for (auto [operand, constant] : llvm::zip_equal(op->getOperands(), constants))
    matchPattern(cloneScalar(builder, operand, mapping), m_Constant(&constant));
  // Half arithmetic is left for the kernel, which does it in f32.
  bool mayFold = isa<arith::TruncFOp>(op) || !isHalf(scalar.getType());
  if (TypedAttr folded =
          mayFold && !isa<linalg::IndexOp>(op) ? foldScalarOp(op, constants) : nullptr)
    mapping.map(scalar, arith::ConstantOp::create(builder, op->getLoc(), folded).getResult());
  else
    builder.clone(*op, mapping);
  return mapping.lookup(scalar);
}

Value createFilled(OpBuilder &builder, Location loc, RankedTensorType type, Value scalar) {
  if (Attribute constant; matchPattern(scalar, m_Constant(&constant)))
    return createSplat(builder, loc, type, constant);
  return createElementwise(builder, loc, type, {}, [&](OpBuilder &nested, ValueRange) {
    IRMapping mapping;
    return cloneScalar(nested, scalar, mapping);
  });
}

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
  if (tensor && !tensor.hasStaticShape())
    return fail("export the model with static sizes");
  if (tensor && getNumElements(tensor.getShape()) > maxSpan)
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
    SmallVector<Value> values(block->getArguments());
    for (Operation &op : *block)
      llvm::append_range(values, op.getResults());
    return WalkResult(
        success(llvm::all_of(values, [](Value v) { return succeeded(checkType(v)); })));
  });
  return failure(walk.wasInterrupted());
}

/// Regions and fusions in the input have been verified. Later passes form them anew.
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

/// torch-mlir hides some static sizes behind casts. Their users are all rebuilt, so may see
/// through.
void dropCastsToDynamic(func::FuncOp function) {
  for (auto cast : llvm::make_early_inc_range(function.getOps<tensor::CastOp>())) {
    if (cast.getType().hasStaticShape())
      continue;
    cast.replaceAllUsesWith(cast.getSource());
    cast.erase();
  }
}

void decomposeSoftmaxes(func::FuncOp function) {
  IRRewriter rewriter(function.getContext());
  for (auto softmax : llvm::make_early_inc_range(function.getOps<linalg::SoftmaxOp>()))
    if (FailureOr<SmallVector<Value>> parts = softmax.decomposeOperation(rewriter);
        succeeded(parts))
      rewriter.replaceOp(softmax, *parts);
}

LogicalResult requireStatic(OffsetSizeAndStrideOpInterface op) {
  if (!op.getOffsets().empty() || !op.getSizes().empty() || !op.getStrides().empty())
    return op.emitOpError("is unsupported with offsets, sizes or strides that are not constant");
  return success();
}

Replacements importSlice(OpBuilder &builder, tensor::ExtractSliceOp op) {
  if (failed(requireStatic(op)))
    return failure();
  Index index;
  for (auto [i, offset, step] : llvm::enumerate(op.getStaticOffsets(), op.getStaticStrides()))
    index.push_back(builder.getAffineDimExpr(i) * step + offset);
  Value slice = createView(builder, op.getLoc(), op.getSource(), op.getStaticSizes(), index);
  return {{createReshape(builder, op.getLoc(), slice, op.getType().getShape())}};
}

Replacements importInsertion(OpBuilder &builder, tensor::InsertSliceOp op) {
  if (failed(requireStatic(op)))
    return failure();
  if (llvm::any_of(op.getStaticStrides(), [](int64_t step) { return step < 1; }))
    return op.emitOpError("is unsupported with strides that are not positive");
  if (getNumElements(op.getSource()) == 0)
    return {{op.getDest()}};
  Value source = createReshape(builder, op.getLoc(), op.getSource(), op.getStaticSizes());
  auto insertion = cast<tensor::InsertSliceOp>(builder.clone(*op));
  insertion.getSourceMutable().assign(source);
  return {{insertion.getResult()}};
}

Replacements importConcatenation(OpBuilder &builder, tensor::ConcatOp op) {
  return {{createConcat(builder, op.getLoc(), op.getDim(), op.getInputs())}};
}

Replacements importPad(OpBuilder &builder, tensor::PadOp op) {
  Value scalar = op.getConstantPaddingValue();
  if (!scalar || !op.getLow().empty() || !op.getHigh().empty())
    return op.emitOpError("is unsupported unless it pads by constant amounts with one value");
  // Negative amounts crop.
  SmallVector<int64_t> offsets, sizes;
  Index crop;
  for (auto [i, size, low, high] :
       llvm::enumerate(getShape(op.getSource()), op.getStaticLow(), op.getStaticHigh())) {
    offsets.push_back(std::max<int64_t>(low, 0));
    sizes.push_back(
        std::max<int64_t>(size + std::min<int64_t>(low, 0) + std::min<int64_t>(high, 0), 0));
    crop.push_back(builder.getAffineDimExpr(i) + std::max<int64_t>(-low, 0));
  }
  Value background = createFilled(builder, op.getLoc(), op.getResultType(), scalar);
  if (getNumElements(sizes) == 0)
    return {{background}};
  Value source = createView(builder, op.getLoc(), op.getSource(), sizes, crop);
  Value padded = tensor::InsertSliceOp::create(
      builder, op.getLoc(), op.getResultType(), source, background, ValueRange(), ValueRange(),
      ValueRange(), offsets, sizes, SmallVector<int64_t>(sizes.size(), 1));
  return {{padded}};
}

Replacements importElements(OpBuilder &builder, tensor::FromElementsOp op) {
  RankedTensorType type = op.getType();
  auto parts = llvm::map_to_vector(op.getElements(), [&](Value scalar) {
    return createFilled(builder, op.getLoc(), type.clone(ArrayRef<int64_t>{1}), scalar);
  });
  Value flat = createConcat(builder, op.getLoc(), 0, parts);
  return {{createReshape(builder, op.getLoc(), flat, type.getShape())}};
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
    createElementwise(builder, op.getLoc(), RankedTensorType::get({}, builder.getI1Type()), {},
                      [&](OpBuilder &nested, ValueRange) {
                        IRMapping mapping;
                        Value holds = cloneScalar(nested, op.getArg(), mapping);
                        nested.clone(*op, mapping);
                        return holds;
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
  if (type && !isa<arith::ConstantOp>(op) &&
      (type.getNumElements() == 0 || isa<tensor::EmptyOp>(op) ||
       (isa<RoutineOpInterface, tm_tensor::AttentionOp>(op) &&
        llvm::any_of(op->getOperands(), isEmpty))))
    return replaceBy(createZeros(builder, loc, type));
  if (type && op->hasTrait<OpTrait::Scalarizable>())
    return replaceBy(importElementwise(builder, op));
  return TypeSwitch<Operation *, Result>(op)
      .Case([&](linalg::LinalgOp op) { return importStructuredOp(builder, op); })
      .Case([&](tm_tensor::AttentionOp op) { return importAttention(builder, op); })
      .Case([&](tm_tensor::ScanOp op) { return importScan(builder, op); })
      .Case([&](tensor::ExtractSliceOp op) { return importSlice(builder, op); })
      .Case([&](tensor::InsertSliceOp op) { return importInsertion(builder, op); })
      .Case([&](tensor::ConcatOp op) { return importConcatenation(builder, op); })
      .Case([&](tensor::PadOp op) { return importPad(builder, op); })
      .Case([&](tensor::FromElementsOp op) { return importElements(builder, op); })
      .Case([&](cf::AssertOp op) { return importAssertion(builder, op); })
      .Case<tensor::ExpandShapeOp, tensor::CollapseShapeOp, tensor::ReshapeOp, tensor::CastOp>(
          [&](auto) {
            return replaceBy(createReshape(builder, loc, op->getOperand(0), type.getShape()));
          })
      .Case([&](tensor::SplatOp op) {
        return replaceBy(createFilled(builder, loc, type, op.getInput()));
      })
      .Case([&](ScatterOp op) {
        return isEmpty(op.getValues()) ? replaceBy(op.getTarget()) : std::nullopt;
      })
      .Case([&](ReduceOp op) {
        return replaceBy(
            createReduce(builder, loc, op.getKind(), op.getSource(), op.getDimensions()));
      })
      .Default(std::nullopt);
}

struct ImportLinalg : impl::ImportLinalgBase<ImportLinalg> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (isOnBuffers(function))
      return;
    dissolveGroups(function);
    dropCastsToDynamic(function);
    if (failed(checkTypes(function)))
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
} // namespace cg
