#include "cg/Analysis/Constants.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Builders/Blocks.h"
#include "cg/Builders/Tensors.h"
#include "cg/Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_FOLDCONSTANTS
#include "cg/Passes.h.inc"

namespace {

/// Folding goes through attributes, which is too slow for anything larger.
constexpr int64_t maxFoldedElements = 4096;

/// The value that a body yields, or null if an op does not fold or an assertion fails.
Attribute evaluateBody(Block &body, ArrayRef<Attribute> arguments) {
  DenseMap<Value, Attribute> values;
  for (auto [argument, value] : llvm::zip(body.getArguments(), arguments))
    values[argument] = value;
  auto lookup = [&](Value scalar) {
    Attribute value = values.lookup(scalar);
    matchPattern(scalar, m_Constant(&value));
    return isa_and_present<IntegerAttr, FloatAttr>(value) ? value : Attribute();
  };
  for (Operation &op : body.without_terminator()) {
    auto operands = llvm::map_to_vector(op.getOperands(), lookup);
    if (isa<cf::AssertOp>(op)) {
      if (!operands[0] || !matchPattern(operands[0], m_One()))
        return {};
      continue;
    }
    Attribute result = isa<linalg::IndexOp>(op) ? TypedAttr() : foldScalarOp(&op, operands);
    if (!result)
      return {};
    values[op.getResult(0)] = result;
  }
  return lookup(body.getTerminator()->getOperand(0));
}

DenseElementsAttr evaluateGeneric(linalg::GenericOp op) {
  RankedTensorType type = getTensorType(op.getResult(0));
  if (!type.hasStaticShape())
    return {};
  SmallVector<ConstantData> inputs;
  for (Value input : op.getInputs()) {
    std::optional<ConstantData> data = ConstantData::get(input);
    if (!data)
      return {};
    inputs.push_back(*data);
  }
  bool isSplat = llvm::all_of(inputs, [](const ConstantData &data) { return data.isSplat(); });
  int64_t count = isSplat ? 1 : type.getNumElements();
  // Folding in half would be less exact than the kernel.
  if (count > maxFoldedElements || computesInHalf(op))
    return {};
  SmallVector<Attribute> results;
  for (int64_t position : llvm::seq(count)) {
    auto arguments = llvm::map_to_vector(
        inputs, [&](const ConstantData &data) -> Attribute { return data.getElement(position); });
    if (!results.emplace_back(evaluateBody(*op.getBody(), arguments)))
      return {};
  }
  return DenseElementsAttr::get(type, results);
}

/// Rebuilds `op` with its splat inputs as constants in the body.
Value inlineSplats(OpBuilder &builder, linalg::GenericOp op) {
  auto inputs = llvm::filter_to_vector(op.getInputs(), [](Value v) { return !getSplatValue(v); });
  if (inputs.size() == op.getInputs().size())
    return {};
  auto buildBody = [&](OpBuilder &nested, ValueRange arguments) {
    IRMapping mapping;
    for (auto [input, argument] : llvm::zip(op.getInputs(), op.getBody()->getArguments())) {
      if (TypedAttr splat = getSplatValue(input)) {
        mapping.map(argument, arith::ConstantOp::create(nested, input.getLoc(), splat).getResult());
      } else {
        mapping.map(argument, arguments.front());
        arguments = arguments.drop_front();
      }
    }
    for (Operation &scalar : op.getBody()->without_terminator())
      nested.clone(scalar, mapping);
    return mapping.lookupOrDefault(op.getBody()->getTerminator()->getOperand(0));
  };
  return createElementwise(builder, op.getLoc(), getTensorType(op.getResult(0)), inputs, buildBody);
}

/// A sum of a tensor and a scatter into zeros, as for a tied embedding's gradient, is a scatter
/// into that tensor. Half types would round after each value.
Value scatterIntoTerm(OpBuilder &builder, linalg::GenericOp op) {
  Block &body = *op.getBody();
  if (op.getInputs().size() != 2 || !llvm::hasNItems(body, 2) ||
      !isa<arith::AddFOp>(body.front()) ||
      !llvm::equal(body.front().getOperands(), op.getRegionInputArgs()) ||
      body.front().use_empty() || isHalf(body.front().getResult(0).getType()))
    return {};
  for (unsigned number : {0, 1}) {
    auto scatter = op.getInputs()[number].getDefiningOp<ScatterOp>();
    TypedAttr start = scatter ? getSplatValue(scatter.getTarget()) : TypedAttr();
    if (!start || !matchPattern(start, m_AnyZeroFloat()) ||
        scatter.getCombiner() != arith::AtomicRMWKind::addf || !scatter->hasOneUse())
      continue;
    // Only a whole tensor can be overwritten, and not a reshape of it.
    Value term = op.getInputs()[1 - number];
    Value target = isReshape(term.getDefiningOp()) ? term.getDefiningOp()->getOperand(0) : term;
    IndexSpace space(op.getContext());
    Index variables = space.addVariables(llvm::to_vector(
        llvm::concat<const Size>(getShape(scatter.getValues()), scatter.getLimits())));
    Index index = space.unflatten(
        space.flatten(space.apply(scatter.getMap(), variables), getShape(term)), getShape(target));
    Value sum = ScatterOp::create(
        builder, scatter.getLoc(), target, scatter.getValues(), scatter.getIndices(),
        getIndexMap(op.getContext(), variables.size(), index), scatter.getLimits(),
        scatter.getCombinerAttr(), scatter.getOrdered());
    return createReshape(builder, op.getLoc(), sum, getShape(term));
  }
  return {};
}

/// A simpler op for `op`, or null.
Value fold(OpBuilder &builder, Operation *op) {
  if (auto view = dyn_cast<ViewOp>(op)) {
    TypedAttr splat = getSplatValue(view.getSource());
    return splat ? createSplat(builder, op->getLoc(), view.getType(), splat) : Value();
  }
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic || generic.getNumReductionLoops() > 0)
    return {};
  if (DenseElementsAttr value = evaluateGeneric(generic))
    return arith::ConstantOp::create(builder, op->getLoc(), value);
  if (Value scattered = scatterIntoTerm(builder, generic))
    return scattered;
  return inlineSplats(builder, generic);
}

struct FoldConstants : impl::FoldConstantsBase<FoldConstants> {
  void runOnTensors() override {
    IRRewriter rewriter(&getContext());
    for (Operation &op : llvm::make_early_inc_range(getOperation().front())) {
      rewriter.setInsertionPoint(&op);
      if (Value folded = fold(rewriter, &op))
        rewriter.replaceOp(&op, folded);
    }
    eraseDeadOps(getOperation().front());
  }
};

} // namespace
} // namespace cg
