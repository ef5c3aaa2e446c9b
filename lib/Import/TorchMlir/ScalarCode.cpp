// Moves and matches the scalar ops in and around the bodies of linalg ops.

#include "Importers.h"
#include "cg/Analysis/Constants.h"
#include "cg/Analysis/Inputs.h"
#include "cg/Analysis/Reductions.h"
#include "cg/Builders/Tensors.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace cg {

std::optional<Size> getKnownSize(OpFoldResult index) {
  if (std::optional<int64_t> constant = getConstantIntValue(index))
    return *constant;
  auto scalar = cast<Value>(index);
  if (auto conversion = scalar.getDefiningOp<arith::IndexCastOp>())
    scalar = conversion.getIn();
  auto size = scalar.getDefiningOp<SizeOp>();
  return size ? std::optional(size.getValue()) : std::nullopt;
}

void cloneScalarOp(OpBuilder &builder, Operation *op, IRMapping &mapping) {
  for (Value used : getUsedValues(op))
    cloneScalar(builder, used, mapping);
  builder.clone(*op, mapping);
}

Value cloneScalar(OpBuilder &builder, Value scalar, IRMapping &mapping) {
  if (Value known = mapping.lookupOrNull(scalar))
    return known;
  Operation *op = scalar.getDefiningOp();
  if (!op || isa<ShapedType>(scalar.getType()))
    return scalar;
  SmallVector<Attribute> constants(op->getNumOperands());
  for (auto [operand, constant] : llvm::zip_equal(op->getOperands(), constants))
    matchPattern(cloneScalar(builder, operand, mapping), m_Constant(&constant));
  // Half arithmetic is left for the kernel, which does it in f32.
  bool mayFold = isa<arith::TruncFOp>(op) || !isHalf(scalar.getType());
  if (TypedAttr folded = mayFold && !isa<linalg::IndexOp>(op) && op->getNumRegions() == 0
                             ? foldScalarOp(op, constants)
                             : nullptr)
    mapping.map(scalar, arith::ConstantOp::create(builder, op->getLoc(), folded).getResult());
  else
    cloneScalarOp(builder, op, mapping);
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

DenseSet<Value> findCarried(ValueRange accumulators) {
  DenseSet<Value> carried(llvm::from_range, accumulators);
  for (Operation &op : *accumulators.front().getParentBlock())
    if (llvm::any_of(getUsedValues(&op), [&](Value used) { return carried.contains(used); }))
      carried.insert_range(op.getResults());
  return carried;
}

std::optional<Combiner> matchCombiner(Value next, Value accumulator,
                                      const DenseSet<Value> &carried) {
  Operation *last = next.getDefiningOp();
  std::optional<arith::AtomicRMWKind> kind = getReductionKind(last);
  for (unsigned side : {0, 1})
    if (kind && last->getOperand(side) == accumulator &&
        !carried.contains(last->getOperand(1 - side)))
      return Combiner{*kind, last->getOperand(1 - side)};
  return std::nullopt;
}

} // namespace cg
