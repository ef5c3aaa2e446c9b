#include "Layouts/Layouts.h"
#include "cg/Analysis/Alternatives.h"
#include "cg/Analysis/Element.h"
#include "cg/Builders/Blocks.h"
#include "cg/Builders/Elements.h"
#include "cg/Builders/Tensors.h"
#include "cg/Passes.h"
#include "cg/Support/Chips.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_FUSECONVOLUTIONS
#include "cg/Passes.h.inc"

namespace {

/// cuDNN ships kernels for a half bias alone. It compiles the others in half a second each.
constexpr int64_t fewestForShippedKernel = 1 << 18, fewestForCompiledKernel = 1 << 23;

bool suitsCudnnFusion(ConvolutionOp op) {
  ArrayRef<Size> input = getShape(op.getInput()), result = getShape(op);
  Type element = op.getType().getElementType();
  return result.size() == 4 && areConstant(input) && areConstant(result) && isHalf(element) &&
         element == getElementTypeOrSelf(op.getInput()) && op.getRoutine().getGroups() == 1 &&
         llvm::all_of(op.getRoutine().getDilations().asArrayRef(),
                      [](int64_t each) { return each == 1; }) &&
         isKnownMultiple(input[1], 8) && isKnownMultiple(result[1], 8) &&
         getNumElements(input).min() > 0 && getNumElements(op).min() >= fewestForShippedKernel &&
         std::max(getNumElements(input).max(), getNumElements(op).max()) <= INT32_MAX / 2;
}

/// Matches a tensor as `relu(convolution * scale + bias + residual)`.
class ReluEpilogue {
public:
  ReluEpilogue(ConvolutionOp op, Value result)
      : op(op), result(result), space(op.getContext()),
        variables(space.addVariables(getShape(op))) {}

  bool match() {
    Element relu = skipCasts({space, result, variables});
    if (result.getType() != op.getType() || !relu.get<arith::MaximumFOp>() ||
        relu[1].foldToFloat() != 0.0)
      return false;
    Element sum = skipCasts(relu[0]);
    if (matchSteps(sum))
      return !steps.empty();
    return sum.get<arith::AddFOp>() && llvm::any_of(llvm::seq(2U), [&](unsigned side) {
             residual = findResidual(sum[side]);
             return residual && matchSteps(sum[1 - side]) && !steps.empty();
           });
  }

  bool hasShippedKernel() const { return !residual && getHalfBias(); }

  void replace() {
    ImplicitLocOpBuilder b(op.getLoc(), result.getDefiningOp());
    SmallVector<Value> inputs{op.getInput(), op.getFilter()};
    std::optional<Element> bias = getHalfBias();
    if (bias)
      inputs.push_back(getChannels(b, *bias));
    else
      inputs.append({fold(b, /*isScale=*/true), fold(b, /*isScale=*/false)});
    if (residual)
      inputs.push_back(createViewOfElements(b, b.getLoc(), *residual, variables, getShape(op)));
    auto fused = AnyRoutineOp::create(
        b, op.getType(), inputs, FusedConvolutionAttr::get(b.getContext(), op.getRoutine(), !bias),
        /*layouts=*/nullptr);
    assignLibraryCallLayouts(fused);
    result.replaceAllUsesWith(fused.getResult(0));
  }

private:
  /// One op between the convolution and a number for each channel.
  struct Step {
    Operation *scalar;
    Element operand;
  };

  static Element skipCasts(Element element) {
    while (element.get<arith::ExtFOp>() || element.get<arith::TruncFOp>())
      element = element[0];
    return element;
  }

  bool isPerChannel(const Element &element) const {
    return element.getHolder() && llvm::all_of(element.getHolderIndex(), [](AffineExpr expr) {
             return !expr.isFunctionOfDim(0) && !expr.isFunctionOfDim(2) &&
                    !expr.isFunctionOfDim(3);
           });
  }

  bool matchSteps(Element element) {
    steps.clear();
    while (!(element = skipCasts(element)).get<ConvolutionOp>()) {
      Operation *scalar = element.getValue().getDefiningOp();
      if (!isa_and_present<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp>(scalar))
        return false;
      auto getOperand = [&](unsigned side) {
        return element[side].getHolder() ? element[side] : element[side].skip<arith::ExtFOp>();
      };
      bool isSwapped = isa<arith::AddFOp, arith::MulFOp>(scalar) && isPerChannel(getOperand(0));
      steps.insert(steps.begin(), {scalar, getOperand(isSwapped ? 0 : 1)});
      if (!isPerChannel(steps.front().operand))
        return false;
      element = element[isSwapped ? 1 : 0];
    }
    return element == Element(space, op, variables);
  }

  /// Only a tensor that lies as the result does, and that is stored anyway.
  std::optional<Element> findResidual(const Element &term) {
    Element element = term.getHolder() ? term : term.skip<arith::ExtFOp>();
    Value tensor = element.getHolder();
    if (!tensor || tensor.getType() != op.getType() || !getStoredView(tensor) ||
        element.getHolderIndex() != Element(space, op, variables).getIndex() ||
        !isSameLayout(getShape(op), getStrides(tensor), getStrides(op)) ||
        getAlignment(tensor) < vectorBytes ||
        (tensor.getDefiningOp<linalg::GenericOp>() && tensor.hasOneUse()))
      return std::nullopt;
    return element;
  }

  std::optional<Element> getHalfBias() const {
    if (steps.size() != 1 || !isa<arith::AddFOp>(steps[0].scalar))
      return std::nullopt;
    for (Element bias : {steps[0].operand, steps[0].operand.skip<arith::ExtFOp>()})
      if (isPerChannel(bias) && getElementTypeOrSelf(bias.getHolder()) == getElementTypeOrSelf(op))
        return bias;
    return std::nullopt;
  }

  Value getChannels(ImplicitLocOpBuilder &b, const Element &element) const {
    return createViewOfElements(b, b.getLoc(), element, variables, {1, getShape(op)[1], 1, 1});
  }

  /// What the steps multiply by in all, or else what they add.
  Value fold(ImplicitLocOpBuilder &b, bool isScale) const {
    auto inputs =
        llvm::map_to_vector(steps, [&](const Step &step) { return getChannels(b, step.operand); });
    return createMap(b, getShape(inputs[0]), inputs, [&](auto &, ArrayRef<Scalar> in) {
      Scalar total = in[0].to(b.getF32Type()).like(isScale ? 1 : 0);
      // The bias has no term before the first sum, so an infinite factor gives it no NaN.
      bool hasTerm = isScale;
      for (auto [step, given] : llvm::zip_equal(steps, in)) {
        Scalar x = given.to(b.getF32Type());
        bool isSum = isa<arith::AddFOp, arith::SubFOp>(step.scalar);
        if (isSum && !isScale)
          total = isa<arith::AddFOp>(step.scalar) ? total + x : total - x;
        else if (!isSum && hasTerm)
          total = isa<arith::MulFOp>(step.scalar) ? total * x : total / x;
        hasTerm |= isSum;
      }
      return total;
    });
  }

  mutable ConvolutionOp op;
  Value result;
  IndexSpace space;
  Index variables;
  SmallVector<Step, 4> steps;
  std::optional<Element> residual;
};

/// Otherwise the kernel that reads it, such as a pooling, takes the epilogue for nothing.
bool isStoredAnyway(Value tensor) {
  return llvm::any_of(tensor.getUsers(), [](Operation *user) {
    return isa<ViewOp>(user) ? isStoredAnyway(user->getResult(0))
                             : !isFusible(user) || isa<GemmOp, DepthwiseOp>(user);
  });
}

void tryToFuse(ConvolutionOp op) {
  constexpr int mostOps = 12;
  Value tensor = op;
  for (int count = 0; count < mostOps && tensor.hasOneUse(); ++count) {
    auto user = dyn_cast<linalg::GenericOp>(*tensor.user_begin());
    if (!user || isAlwaysStored(user) || getShape(user.getResult(0)) != getShape(op))
      return;
    tensor = user.getResult(0);
    ReluEpilogue epilogue(op, tensor);
    if (!epilogue.match())
      continue;
    if (isStoredAnyway(tensor) && isSameLayout(getShape(op), getStrides(tensor), getStrides(op)) &&
        (epilogue.hasShippedKernel() || getNumElements(op).min() >= fewestForCompiledKernel) &&
        !takes(op, Alternative::PlainConvolutions))
      epilogue.replace();
    return;
  }
}

struct FuseConvolutions : impl::FuseConvolutionsBase<FuseConvolutions> {
  using Base::Base;

  void runOnTensors() override {
    if (!Chip(0, chip).hasWarpgroupMatmuls)
      return;
    for (ConvolutionOp op : llvm::to_vector(getOperation().getOps<ConvolutionOp>()))
      if (suitsCudnnFusion(op))
        tryToFuse(op);
    eraseDeadOps(getOperation().front());
  }
};

} // namespace
} // namespace cg
