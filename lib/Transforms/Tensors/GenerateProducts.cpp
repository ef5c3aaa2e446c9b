#include "cg/Analysis/Alternatives.h"
#include "cg/Analysis/Checks.h"
#include "cg/Analysis/Layout.h"
#include "cg/Analysis/Libraries.h"
#include "cg/Analysis/Matmuls.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Builders/Matmuls.h"
#include "cg/Builders/Tensors.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_GENERATEPRODUCTS
#include "cg/Passes.h.inc"

namespace {

Value sumInChunks(ImplicitLocOpBuilder &b, Value lhs, Value rhs, int64_t chunks) {
  Shape shape(getShape(rhs));
  shape[2] /= chunks;
  ArrayRef<AffineExpr> i = b.getMultiDimIdentityMap(3).getResults();
  auto sums = llvm::map_to_vector(llvm::seq(chunks), [&](int64_t chunk) -> Value {
    Value part = createView(b, b.getLoc(), rhs, shape, {i[0], i[1], i[2] + shape[2] * chunk});
    return createContract(b, lhs, part);
  });
  return createConcat(b, b.getLoc(), 2, sums);
}

/// Whether the tile emitter is to unpack the weights. A library would need them stored as halves.
bool hasPackedWeights(MatmulOp op) {
  MatmulSizes sizes(op);
  return sizes.rows.max() <= maxUnpackingRows && sizes.depth.isConstant() && sizes.depth != 0 &&
         isKnownMultiple(sizes.depth, 16) && isKnownMultiple(sizes.columns, 8) &&
         getPackedBits(op.getRhs());
}

/// The sums of the matmul, or null unless it is skinny or its weights are packed.
Value generate(ImplicitLocOpBuilder &b, MatmulOp op) {
  MatmulSizes sizes(op);
  Type element = getElementTypeOrSelf(op.getLhs());
  if (getNumElements(op) == 0)
    return {};
  if (hasPackedWeights(op))
    return sumInChunks(b, op.getLhs(), op.getRhs(),
                       isKnownMultiple(sizes.columns, 8 * countChunks(op)) ? countChunks(op) : 1);
  bool hasFewRows = sizes.rows.max() <= sizes.columns.max() &&
                    isSkinnyMatmul(sizes, element, getApparentStrides(op.getRhs())[1] == 1);
  std::swap(sizes.rows, sizes.columns);
  if (!(hasFewRows || isSkinnyMatmul(sizes, element, getApparentStrides(op.getLhs())[2] == 1)) ||
      takes(op, Alternative::LibraryMatmuls))
    return {};
  if (hasFewRows)
    return sumInChunks(b, op.getLhs(), op.getRhs(), countChunks(op));
  Value lhs = createTranspose(b, b.getLoc(), op.getRhs()),
        rhs = createTranspose(b, b.getLoc(), op.getLhs());
  return createTranspose(b, b.getLoc(), sumInChunks(b, lhs, rhs, 1));
}

struct GenerateProducts : impl::GenerateProductsBase<GenerateProducts> {
  void runOnTensors() override {
    for (MatmulOp op : llvm::make_early_inc_range(getOperation().getOps<MatmulOp>())) {
      ImplicitLocOpBuilder builder(op.getLoc(), op);
      if (Value sums = generate(builder, op)) {
        op.replaceAllUsesWith(createMatmulEpilogue(builder, op, sums));
        op.erase();
      }
    }
  }
};

} // namespace
} // namespace cg
