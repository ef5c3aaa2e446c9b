#include "cg/Analysis/Element.h"
#include "cg/Analysis/Checks.h"
#include "cg/Analysis/Constants.h"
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
  return getAffineResult(*space, value.getDefiningOp(), index,
                         [&](unsigned operand) { return (*this)[operand].toAffine(depth + 1); });
}

TypedAttr Element::fold() const { return fold(0); }

TypedAttr Element::fold(int depth) const {
  if (isa<TensorType>(value.getType()))
    return getSplatValue(value);
  Operation *op = value.getDefiningOp();
  if (depth > maxDepth || !op || !isPure(op) || isa<linalg::IndexOp>(op))
    return {};
  if (auto comparison = get<arith::CmpIOp>()) {
    AffineExpr lhs = (*this)[0].toAffine(0), rhs = (*this)[1].toAffine(0);
    using enum arith::CmpIPredicate;
    if (lhs && rhs && llvm::is_contained({slt, sle, sgt, sge}, comparison.getPredicate())) {
      auto holdsAt = [&](int64_t difference) {
        return arith::applyCmpPredicate(comparison.getPredicate(), APInt(64, difference, true),
                                        APInt(64, 0));
      };
      Interval bounds = space->getInterval(space->simplify(lhs - rhs));
      if (holdsAt(bounds.min.min()) != holdsAt(bounds.max.max()))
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
