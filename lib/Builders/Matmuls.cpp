#include "cg/Builders/Matmuls.h"
#include "cg/Builders/Tensors.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"

using namespace mlir;

namespace cg {

static Value widen(OpBuilder &builder, Location loc, Value scalar) {
  return convertScalarToDtype(builder, loc, scalar, getAccumulatorType(scalar.getType()), false);
}

Value createSumOfProducts(ImplicitLocOpBuilder &b, Value lhs, Value rhs, int64_t rank) {
  Location loc = b.getLoc();
  RankedTensorType type = getTensorType(lhs);
  Value terms = createElementwise(
      b, loc, type.clone(getAccumulatorType(type.getElementType())), {lhs, rhs},
      [&](OpBuilder &nested, ValueRange in) {
        Value a = widen(nested, loc, in[0]), c = widen(nested, loc, in[1]);
        return arith::MulFOp::create(nested, loc, a, c, arith::FastMathFlags::contract);
      });
  return createReduce(b, loc, arith::AtomicRMWKind::addf, terms,
                      llvm::to_vector(llvm::seq(rank, type.getRank())));
}

std::pair<Value, Value> broadcastFactors(ImplicitLocOpBuilder &b, Value lhs, Value rhs) {
  ArrayRef<Size> rows = getShape(lhs);
  Shape shape{rows[0], rows[1], getShape(rhs)[2], rows[2]};
  ArrayRef<AffineExpr> i = b.getMultiDimIdentityMap(4).getResults();
  return {createView(b, b.getLoc(), lhs, shape, {i[0], i[1], i[3]}),
          createView(b, b.getLoc(), rhs, shape, {i[0], i[3], i[2]})};
}

ContractOp createContract(ImplicitLocOpBuilder &b, Value lhs, Value rhs) {
  auto [rows, columns] = broadcastFactors(b, lhs, rhs);
  ArrayRef<Size> shape = getShape(rows).drop_back();
  return ContractOp::create(b, getTensorType(shape, b.getF32Type()), rows, columns, shape);
}

Value createMatmulEpilogue(ImplicitLocOpBuilder &b, MatmulOp op, Value sums) {
  Location loc = b.getLoc();
  if (op.getBias()) {
    AffineExpr zero = b.getAffineConstantExpr(0);
    Value bias =
        createView(b, loc, op.getBias(), getShape(op), {zero, zero, b.getAffineDimExpr(2)});
    sums = createElementwise(
        b, loc, getTensorType(sums), {sums, bias}, [&](OpBuilder &nested, ValueRange in) {
          return arith::AddFOp::create(nested, loc, in[0], widen(nested, loc, in[1]));
        });
  }
  return createFloatCast(b, loc, sums, op.getType().getElementType());
}

} // namespace cg
