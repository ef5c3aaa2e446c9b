#include "cg/Builders/Elements.h"

using namespace mlir;

namespace cg {

Value createViewOfElements(OpBuilder &builder, Location loc, const Element &element,
                           ArrayRef<AffineExpr> variables, ArrayRef<Size> shape) {
  DenseMap<AffineExpr, AffineExpr> renaming;
  for (auto [dimension, variable] : llvm::enumerate(variables))
    renaming[variable] = builder.getAffineDimExpr(dimension);
  Index renamed = llvm::map_to_vector(element.getHolderIndex(),
                                      [&](AffineExpr expr) { return expr.replace(renaming); });
  return createView(builder, loc, element.getHolder(), shape, renamed);
}

} // namespace cg
