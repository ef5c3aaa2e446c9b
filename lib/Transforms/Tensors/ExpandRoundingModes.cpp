#include "cg/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using Predicate = arith::CmpFPredicate;

namespace cg {
#define GEN_PASS_DEF_EXPANDROUNDINGMODES
#include "cg/Passes.h.inc"

namespace {

/// Every mode gives the nearest value or one of its two neighbours, and the bits of a float count
/// its steps from zero.
Value expand(arith::TruncFOp op, arith::RoundingMode mode) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value x = op.getIn();
  Type narrow = op.getType();
  auto withElement = [&](Type element) -> Type {
    auto shaped = dyn_cast<ShapedType>(narrow);
    return shaped ? shaped.clone(element) : element;
  };
  Type integer =
      withElement(b.getIntegerType(getElementTypeOrSelf(narrow).getIntOrFloatBitWidth()));
  Value nearest = arith::TruncFOp::create(b, narrow, x);
  if (mode == arith::RoundingMode::to_nearest_even)
    return nearest;

  Value bits = arith::BitcastOp::create(b, integer, nearest);
  auto stepIf = [&]<typename Step>(Value condition, Step /*kind*/) -> Value {
    return arith::BitcastOp::create(
        b, narrow, Step::create(b, bits, arith::ExtUIOp::create(b, integer, condition)));
  };
  auto getSize = [&](Value rounded) -> Value {
    return math::AbsFOp::create(b, arith::ExtFOp::create(b, x.getType(), rounded));
  };
  auto compare = [&](Predicate predicate, Value first, Value second) -> Value {
    return arith::CmpFOp::create(b, predicate, first, second);
  };
  Value size = math::AbsFOp::create(b, x), nearestSize = getSize(nearest);
  Value inward = stepIf(compare(Predicate::OGT, nearestSize, size), arith::SubIOp());
  if (mode == arith::RoundingMode::toward_zero)
    return inward;
  Value outward = stepIf(compare(Predicate::OLT, nearestSize, size), arith::AddIOp());
  if (mode == arith::RoundingMode::to_nearest_away) {
    Value isTie = compare(Predicate::OEQ, arith::SubFOp::create(b, getSize(outward), size),
                          arith::SubFOp::create(b, size, nearestSize));
    return arith::SelectOp::create(b, isTie, outward, nearest);
  }
  Value isPositive = compare(Predicate::OEQ, x, size);
  return mode == arith::RoundingMode::upward
             ? arith::SelectOp::create(b, isPositive, outward, inward)
             : arith::SelectOp::create(b, isPositive, inward, outward);
}

struct ExpandRoundingModes : impl::ExpandRoundingModesBase<ExpandRoundingModes> {
  void runOnOperation() override {
    getOperation().walk([](arith::TruncFOp op) {
      if (std::optional<arith::RoundingMode> mode = op.getRoundingmode()) {
        op.replaceAllUsesWith(expand(op, *mode));
        op.erase();
      }
    });
  }
};

} // namespace
} // namespace cg
