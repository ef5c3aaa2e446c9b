// Arithmetic on shapes and strides. Strides count elements.

#ifndef CG_SUPPORT_STRIDES_H
#define CG_SUPPORT_STRIDES_H

#include "mlir/IR/Types.h"
#include "llvm/ADT/SmallVector.h"

namespace cg {

using Strides = llvm::SmallVector<int64_t>;

int64_t getNumElements(llvm::ArrayRef<int64_t> shape);
/// Booleans take one byte, and `index` eight.
int64_t getElementBytes(mlir::Type element);
/// The type that holds an element in memory: i8 for i1, and i64 for `index`.
mlir::Type getStorageType(mlir::Type element);
bool isHalf(mlir::Type element);
/// f32 for half types, and any other type itself.
mlir::Type getAccumulatorType(mlir::Type element);

Strides getRowMajorStrides(llvm::ArrayRef<int64_t> shape);
/// Dense strides whose dimensions run from outermost to innermost as in `order`.
Strides getDenseStrides(llvm::ArrayRef<int64_t> shape, llvm::ArrayRef<int64_t> order);
/// The dimensions from the largest stride to the smallest.
llvm::SmallVector<int64_t> getDimensionOrder(llvm::ArrayRef<int64_t> strides);

/// The number of elements from the first to the last, both included; saturates on overflow.
int64_t getSpan(llvm::ArrayRef<int64_t> shape, llvm::ArrayRef<int64_t> strides);
/// Whether the elements fill their span with no gap and no overlap.
bool isDense(llvm::ArrayRef<int64_t> shape, llvm::ArrayRef<int64_t> strides);
/// Whether each dimension steps over all the smaller ones, so that no two elements coincide.
bool isNonOverlapping(llvm::ArrayRef<int64_t> shape, llvm::ArrayRef<int64_t> strides);
/// Equality, ignoring the strides that address nothing.
bool isSameLayout(llvm::ArrayRef<int64_t> shape, llvm::ArrayRef<int64_t> a,
                  llvm::ArrayRef<int64_t> b);

/// Spans beyond this many elements are refused, which keeps all offset arithmetic in 64 bits.
inline constexpr int64_t maxSpan = int64_t(1) << 46;

} // namespace cg

#endif
