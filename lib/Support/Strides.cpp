#include "cg/Support/Strides.h"
#include "mlir/IR/BuiltinTypes.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/Support/MathExtras.h"

using namespace llvm;

namespace cg {

static int64_t saturate(uint64_t value) { return std::min<uint64_t>(value, INT64_MAX); }

int64_t getNumElements(ArrayRef<int64_t> shape) {
  uint64_t count = 1;
  for (int64_t size : shape)
    count = SaturatingMultiply<uint64_t>(count, size);
  return saturate(count);
}

int64_t getElementBytes(mlir::Type element) {
  return element.isIndex() ? 8 : divideCeil(element.getIntOrFloatBitWidth(), 8);
}

mlir::Type getStorageType(mlir::Type element) {
  return element.isIntOrIndex()
             ? mlir::IntegerType::get(element.getContext(), 8 * getElementBytes(element))
             : element;
}

bool isHalf(mlir::Type element) { return element.isF16() || element.isBF16(); }

mlir::Type getAccumulatorType(mlir::Type element) {
  return isHalf(element) ? mlir::Float32Type::get(element.getContext()) : element;
}

Strides getRowMajorStrides(ArrayRef<int64_t> shape) {
  return getDenseStrides(shape, to_vector(seq<int64_t>(shape.size())));
}

Strides getDenseStrides(ArrayRef<int64_t> shape, ArrayRef<int64_t> order) {
  Strides strides(shape.size());
  int64_t stride = 1;
  for (int64_t dimension : reverse(order)) {
    strides[dimension] = stride;
    stride = getNumElements({stride, std::max<int64_t>(shape[dimension], 1)});
  }
  return strides;
}

SmallVector<int64_t> getDimensionOrder(ArrayRef<int64_t> strides) {
  SmallVector<int64_t> order = to_vector(seq<int64_t>(strides.size()));
  stable_sort(order, [&](int64_t a, int64_t b) { return strides[a] > strides[b]; });
  return order;
}

int64_t getSpan(ArrayRef<int64_t> shape, ArrayRef<int64_t> strides) {
  if (is_contained(shape, 0))
    return 0;
  uint64_t span = 1;
  for (auto [size, stride] : zip_equal(shape, strides))
    span = SaturatingMultiplyAdd<uint64_t>(size - 1, stride, span);
  return saturate(span);
}

bool isNonOverlapping(ArrayRef<int64_t> shape, ArrayRef<int64_t> strides) {
  if (is_contained(shape, 0))
    return true;
  SmallVector<int64_t> order = getDimensionOrder(strides);
  int64_t covered = 1;
  for (int64_t dimension : reverse(order)) {
    if (shape[dimension] > 1 && strides[dimension] < covered)
      return false;
    covered += (shape[dimension] - 1) * strides[dimension];
  }
  return true;
}

bool isDense(ArrayRef<int64_t> shape, ArrayRef<int64_t> strides) {
  return getSpan(shape, strides) == getNumElements(shape) && isNonOverlapping(shape, strides);
}

bool isSameLayout(ArrayRef<int64_t> shape, ArrayRef<int64_t> a, ArrayRef<int64_t> b) {
  return is_contained(shape, 0) || all_of(seq(shape.size()), [&](size_t dimension) {
           return shape[dimension] == 1 || a[dimension] == b[dimension];
         });
}

} // namespace cg
