#include "cg/Analysis/Reductions.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg {

bool hasAtomic(arith::AtomicRMWKind kind, Type element) {
  using enum arith::AtomicRMWKind;
  return kind == addf || (getElementBytes(element) >= 4 &&
                          llvm::is_contained({addi, maxs, mins, maximumf, minimumf}, kind));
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

bool isRepeatableReduction(Operation *op) {
  constexpr int64_t maxElements = 1 << 14;
  auto reduce = dyn_cast<ReduceOp>(op);
  return reduce && getNumElements(reduce.getResult()) == 1 &&
         getNumElements(reduce.getSource()).isConstant() &&
         getNumElements(reduce.getSource()).max() <= maxElements;
}

} // namespace cg
