#include "cg/Analysis/Element.h"
#include "cg/Analysis/Checks.h"
#include "cg/Analysis/Constants.h"
#include "cg/Analysis/Reductions.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace cg {

/// Bounds the walks below, which do not share work between operands.
static constexpr int maxDepth = 12;

Element::Element(IndexSpace &space, Value tensor, Index index)
    : space(&space), value(tensor), index(std::move(index)) {
  resolve();
}

void Element::resolve() {
  while (true) {
    auto argument = dyn_cast<BlockArgument>(value);
    auto owner =
        argument ? dyn_cast<linalg::GenericOp>(argument.getOwner()->getParentOp()) : nullptr;
    auto generic = value.getDefiningOp<linalg::GenericOp>();
    if (auto view = value.getDefiningOp<ViewOp>()) {
      index = space->apply(view.getMap(), index);
      value = view.getSource();
      continue;
    }
    if (!holder && isa<TensorType>(value.getType())) {
      holder = value;
      holderIndex = index;
    }
    if (owner)
      value = owner->getOperand(argument.getArgNumber());
    else if (generic && generic.getNumReductionLoops() == 0 && !hasChecks(generic))
      value = generic.getBody()->getTerminator()->getOperand(0);
    else
      return;
  }
}

Element Element::operator[](unsigned operand) const {
  return {*space, value.getDefiningOp()->getOperand(operand), index};
}

AffineExpr getAffineResult(IndexSpace &space, Operation *op, ArrayRef<AffineExpr> loopIndex,
                           function_ref<AffineExpr(unsigned)> getOperand) {
  if (!op || op->getNumResults() != 1 ||
      !(op->getResult(0).getType().isIndex() || op->getResult(0).getType().isInteger(64)))
    return {};
  if (auto index = dyn_cast<linalg::IndexOp>(op))
    return loopIndex[index.getDim()];
  if (auto size = dyn_cast<SizeOp>(op))
    return space.getConstant(size.getValue());
  if (APInt constant; matchPattern(op, m_ConstantInt(&constant)))
    return constant.isSignedIntN(40) ? space.getConstant(constant.getSExtValue()) : AffineExpr();
  if (isa<arith::IndexCastOp>(op))
    return getOperand(0);
  if (!isa<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op))
    return {};
  AffineExpr lhs = getOperand(0), rhs = getOperand(1);
  if (!lhs || !rhs)
    return {};
  Size a = space.getInterval(lhs).getMagnitude(), b = space.getInterval(rhs).getMagnitude();
  if (!isa<arith::MulIOp>(op))
    return (a + b).max() > maxSpan ? AffineExpr()
                                   : space.simplify(isa<arith::AddIOp>(op) ? lhs + rhs : lhs - rhs);
  bool isLinear = lhs.isSymbolicOrConstant() || rhs.isSymbolicOrConstant();
  return isLinear && (a * b).max() <= maxSpan ? space.simplify(lhs * rhs) : AffineExpr();
}

AffineExpr Element::toAffine(int depth) const {
  if (depth > maxDepth)
    return {};
  if (auto concat = value.getDefiningOp<ConcatOp>())
    return joinAffine(concat, depth + 1);
  return getAffineResult(*space, value.getDefiningOp(), index,
                         [&](unsigned operand) { return (*this)[operand].toAffine(depth + 1); });
}

/// The last input's form, if the others continue it, as a range does with its predecessor in front.
AffineExpr Element::joinAffine(ConcatOp concat, int depth) const {
  constexpr size_t maxInputs = 4;
  Value last = concat.getInputs().back();
  Index variables = space->addVariables(getShape(last));
  AffineExpr form = concat.getInputs().size() <= maxInputs
                        ? Element(*space, last, variables).toAffine(depth)
                        : AffineExpr();
  if (!form)
    return {};
  Size lastStart = getShape(concat)[concat.getDim()] - getShape(last)[concat.getDim()];
  auto evaluateAt = [&](Index position, Size start) {
    position[concat.getDim()] = position[concat.getDim()] + (start - lastStart);
    DenseMap<AffineExpr, AffineExpr> values;
    for (auto [variable, coordinate] : llvm::zip_equal(variables, position))
      if (isa<AffineDimExpr>(variable))
        values[variable] = coordinate;
    return space->simplify(form.replace(values));
  };
  Size start = 0;
  for (Value input : concat.getInputs().drop_back()) {
    Index position = space->addVariables(getShape(input));
    AffineExpr own = Element(*space, input, position).toAffine(depth);
    if (!own || space->simplify(own) != evaluateAt(position, start))
      return {};
    start += getShape(input)[concat.getDim()];
  }
  return evaluateAt(index, 0);
}

/// The value of all elements of a scan or a gather, if those that it reads have one.
TypedAttr Element::foldUniform(int depth) const {
  auto foldAny = [&](Value tensor) {
    return Element(*space, tensor, space->addVariables(getShape(tensor))).fold(depth + 1);
  };
  if (auto scan = value.getDefiningOp<ScanOp>(); scan && !scan.getCarries()) {
    TypedAttr term = foldAny(scan.getSource());
    return term == getIdentity(scan.getKind(), scan.getType().getElementType()) ? term
                                                                                : TypedAttr();
  }
  auto generic = value.getDefiningOp<linalg::GenericOp>();
  if (!generic || generic.getNumReductionLoops() > 0)
    return getSplatValue(value);
  auto gather =
      generic.getBody()->getTerminator()->getOperand(0).getDefiningOp<tensor::ExtractOp>();
  return gather ? foldAny(gather.getTensor()) : TypedAttr();
}

TypedAttr Element::fold() const { return fold(0); }

TypedAttr Element::fold(int depth) const {
  if (depth > maxDepth)
    return {};
  if (isa<TensorType>(value.getType()))
    return foldUniform(depth);
  Operation *op = value.getDefiningOp();
  if (!op || !isPure(op) || isa<linalg::IndexOp>(op))
    return {};
  if (auto comparison = get<arith::CmpIOp>()) {
    AffineExpr lhs = (*this)[0].toAffine(0), rhs = (*this)[1].toAffine(0);
    using enum arith::CmpIPredicate;
    bool isOrder = llvm::is_contained({slt, sle, sgt, sge}, comparison.getPredicate());
    if (lhs && rhs && (isOrder || llvm::is_contained({eq, ne}, comparison.getPredicate()))) {
      auto holdsAt = [&](int64_t difference) {
        return arith::applyCmpPredicate(comparison.getPredicate(), APInt(64, difference, true),
                                        APInt(64, 0));
      };
      Interval bounds = space->getInterval(space->simplify(lhs - rhs));
      if (isOrder ? holdsAt(bounds.min.min()) != holdsAt(bounds.max.max())
                  : bounds.min.min() != bounds.max.max())
        return {};
      return IntegerAttr::get(value.getType(), APInt(1, holdsAt(bounds.min.min())));
    }
  }
  SmallVector<Attribute> operands;
  for (unsigned operand : llvm::seq(op->getNumOperands()))
    if (!operands.emplace_back((*this)[operand].fold(depth + 1)))
      return {};
  return foldScalarOp(op, operands);
}

std::optional<double> Element::foldToFloat() const {
  auto constant = dyn_cast_if_present<FloatAttr>(fold());
  return constant ? std::optional(constant.getValueAsDouble()) : std::nullopt;
}

} // namespace cg
