// What the passes that fix or infer sizes share.

#ifndef CG_LIB_IMPORT_TORCHMLIR_SYMBOLS_H
#define CG_LIB_IMPORT_TORCHMLIR_SYMBOLS_H

#include "cg/Dialect/CG/CGOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace cg {

/// The end of the range of a `?` of which nothing else is known.
inline constexpr int64_t largestDimension = INT32_MAX;

/// The symbol for such a `?` of an argument, named as in `arg0.dim1`.
Size getDimensionSymbol(mlir::BlockArgument argument, size_t dimension);

/// Divides a size of the form `factor * symbol + offset` by `symbol`. The runtime finds each symbol
/// from such a dimension.
std::optional<SizeDivision> matchLinear(Size size, Size symbol);

/// Whether the product of `factors` stays within the limits on a size, judged without building it.
bool isTractable(llvm::ArrayRef<Size> factors);

/// Reads the option `shapes`, and checks it against the constant sizes of the arguments. Gives a
/// shape for each argument, which is empty for a `cg.output`.
mlir::FailureOr<llvm::SmallVector<Shape>> parseShapes(mlir::func::FuncOp function,
                                                      llvm::ArrayRef<std::string> texts);

/// Replaces each size in the types and attributes of a function. It fails, with an error, if a
/// tensor would get a negative size. `cg.symbols` and `cg.guards` are dropped.
mlir::LogicalResult replaceSizes(mlir::func::FuncOp function,
                                 llvm::function_ref<Size(Size)> getReplacement);

} // namespace cg

#endif
