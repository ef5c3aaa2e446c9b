#include "cg/Support/Strides.h"
#include "mlir/IR/BuiltinTypes.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/Support/MathExtras.h"

using namespace llvm;

namespace cg {

Size getNumElements(ArrayRef<Size> shape) {
  Size count = 1;
  for (Size size : shape)
    count *= size;
  return count;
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

Strides getRowMajorStrides(ArrayRef<Size> shape) {
  return getDenseStrides(shape, to_vector(seq<int64_t>(shape.size())));
}

Strides getDenseStrides(ArrayRef<Size> shape, ArrayRef<int64_t> order) {
  Strides strides(shape.size());
  Size stride = 1;
  for (int64_t dimension : reverse(order)) {
    strides[dimension] = stride;
    stride *= shape[dimension] == 0 ? 1 : shape[dimension];
  }
  return strides;
}

SmallVector<int64_t> getDimensionOrder(ArrayRef<Size> strides) {
  SmallVector<int64_t> order = to_vector(seq<int64_t>(strides.size()));
  // Two strides tie at the hints if a size between them is 1 there.
  auto getKey = [&](int64_t i) { return std::pair(strides[i].hint(), strides[i].max()); };
  stable_sort(order, [&](int64_t a, int64_t b) { return getKey(a) > getKey(b); });
  return order;
}

Size getSpan(ArrayRef<Size> shape, ArrayRef<Size> strides) {
  Size count = getNumElements(shape), span = 1;
  if (count == 0)
    return 0;
  for (auto [size, stride] : zip_equal(shape, strides))
    span += (size - 1) * stride;
  return span == count ? span : span * minimum(count, 1);
}

bool isNonOverlapping(ArrayRef<Size> shape, ArrayRef<Size> strides) {
  if (is_contained(shape, 0))
    return true;
  SmallVector<int64_t> order = getDimensionOrder(strides);
  Size covered = 1;
  for (int64_t dimension : reverse(order)) {
    if (shape[dimension].max() > 1 && !isKnownAtMost(covered, strides[dimension]))
      return false;
    covered += (shape[dimension] - 1) * strides[dimension];
  }
  return true;
}

bool overlapsAtHints(ArrayRef<Size> shape, ArrayRef<Size> strides) {
  return !isNonOverlapping(asSizes(getHints(shape)), asSizes(getHints(strides)));
}

bool isDense(ArrayRef<Size> shape, ArrayRef<Size> strides) {
  return getSpan(shape, strides) == getNumElements(shape) && isNonOverlapping(shape, strides);
}

bool isSameLayout(ArrayRef<Size> shape, ArrayRef<Size> a, ArrayRef<Size> b) {
  return is_contained(shape, 0) || all_of(seq(shape.size()), [&](size_t dimension) {
           return shape[dimension] == 1 || a[dimension] == b[dimension];
         });
}

} // namespace cg
