// Arithmetic on shapes and strides. Strides count elements.

#ifndef CG_SUPPORT_STRIDES_H
#define CG_SUPPORT_STRIDES_H

#include "cg/Support/Size.h"
#include "mlir/IR/Types.h"

namespace cg {

using Strides = llvm::SmallVector<Size>;

Size getNumElements(llvm::ArrayRef<Size> shape);
/// Booleans take one byte, and `index` eight.
int64_t getElementBytes(mlir::Type element);
/// The type that holds an element in memory: i8 for i1, and i64 for `index`.
mlir::Type getStorageType(mlir::Type element);
bool isHalf(mlir::Type element);
/// f32 for half types, and any other type itself.
mlir::Type getAccumulatorType(mlir::Type element);

Strides getRowMajorStrides(llvm::ArrayRef<Size> shape);
/// Dense strides whose dimensions run from outermost to innermost as in `order`.
Strides getDenseStrides(llvm::ArrayRef<Size> shape, llvm::ArrayRef<int64_t> order);
/// The dimensions from the largest stride to the smallest, at the hints.
llvm::SmallVector<int64_t> getDimensionOrder(llvm::ArrayRef<Size> strides);

/// The number of elements from the first to the last, both included; saturates on overflow.
Size getSpan(llvm::ArrayRef<Size> shape, llvm::ArrayRef<Size> strides);
/// Whether the elements are known to fill their span with no gap and no overlap.
bool isDense(llvm::ArrayRef<Size> shape, llvm::ArrayRef<Size> strides);
/// Whether each dimension is known to step over all the smaller ones, so that no two elements
/// coincide.
bool isNonOverlapping(llvm::ArrayRef<Size> shape, llvm::ArrayRef<Size> strides);
/// Whether `isNonOverlapping` fails at the hints. A stride that is a symbol of its own allows no
/// proof, so verifiers ask this.
bool overlapsAtHints(llvm::ArrayRef<Size> shape, llvm::ArrayRef<Size> strides);
/// Equality, ignoring the strides that address nothing.
bool isSameLayout(llvm::ArrayRef<Size> shape, llvm::ArrayRef<Size> a, llvm::ArrayRef<Size> b);

/// Spans beyond this many elements are refused, which keeps all offset arithmetic in 64 bits.
inline constexpr int64_t maxSpan = int64_t(1) << 46;

} // namespace cg

#endif
