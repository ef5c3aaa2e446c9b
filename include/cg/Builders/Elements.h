// Turns a matched element back into a tensor.

#ifndef CG_BUILDERS_ELEMENTS_H
#define CG_BUILDERS_ELEMENTS_H

#include "cg/Analysis/Element.h"

namespace cg {

/// The tensor whose elements are `element`, as `variables` run over `shape`. It must have a holder.
mlir::Value createViewOfElements(mlir::OpBuilder &builder, mlir::Location loc,
                                 const Element &element, llvm::ArrayRef<mlir::AffineExpr> variables,
                                 llvm::ArrayRef<Size> shape);

} // namespace cg

#endif
