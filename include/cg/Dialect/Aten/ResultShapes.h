// PyTorch's rules for shapes, for a front end whose types leave sizes open.

#ifndef CG_DIALECT_ATEN_RESULTSHAPES_H
#define CG_DIALECT_ATEN_RESULTSHAPES_H

#include "cg/Dialect/Aten/AtenOps.h"

namespace cg::aten {

/// The sizes of `a`, or of `b` where those are 1 or missing.
Shape getBroadcastShape(llvm::ArrayRef<Size> a, llvm::ArrayRef<Size> b);
/// Where a slice of a dimension of `size` starts or ends, by Python's rules.
Size clampToSlice(Size index, Size size);

/// The shapes of a call's results, and what its sizes must satisfy for them to be right.
struct ResultShapes {
  llvm::SmallVector<Shape> shapes;
  llvm::SmallVector<std::pair<Size, Size>> equal, atMost;
};
/// Reads only the ranks of the result types. Empty if cg has no rule for the call's arguments.
std::optional<ResultShapes> inferResultShapes(CallOp op);
/// The answer to a call of `size.int` or `numel`.
std::optional<Size> getQueriedSize(CallOp op);

} // namespace cg::aten

#endif
