// What sorting and selection share. Both work on matrices, along their rows.

#ifndef CG_LIB_BUILDERS_SORTKEYS_H
#define CG_LIB_BUILDERS_SORTKEYS_H

#include "cg/Builders/Sort.h"
#include "cg/Builders/Tensors.h"

namespace cg {

/// Moves a dimension last, and flattens the others.
mlir::Value toRows(mlir::ImplicitLocOpBuilder &b, mlir::Value tensor, int64_t dimension);
/// Undoes `toRows` for a tensor of `shape`. The rows may have been cut short.
mlir::Value fromRows(mlir::ImplicitLocOpBuilder &b, mlir::Value rows, llvm::ArrayRef<Size> shape,
                     int64_t dimension);

/// Keys are unsigned integers as wide as the elements, which ascend in the order that is wanted.
class SortKeys {
public:
  SortKeys(Ordering ordering, Size length) : ordering(ordering), length(length) {}

  int64_t getBytes() const { return getElementBytes(ordering.dtype); }
  mlir::Type getDtype() const;
  Scalar encode(Scalar element) const;
  mlir::Value encodeAll(mlir::ImplicitLocOpBuilder &b, mlir::Value elements) const;
  /// The element that has `key`. Zeros and NaNs share their keys, and are read at `position` in
  /// `rows`. That spares all others a read at a random place.
  Scalar decode(Scalar key, mlir::Value rows, Scalar position) const;

private:
  Ordering ordering;
  Size length;
};

/// Pads each row of keys with the largest one, which a stable sort leaves at the end, and cuts it
/// into at least `fewest` tiles of `length`.
mlir::Value cutIntoTiles(mlir::ImplicitLocOpBuilder &b, mlir::Value keys, int64_t length,
                         Size fewest = 1);
/// The length of the tiles in which `cg.sort` takes a row that is too long for it.
int64_t chooseTileLength(Size length);

/// Sorts rows of i64 words by the `bytes` lowest bytes of their upper halves. It is stable.
mlir::Value sortWords(mlir::ImplicitLocOpBuilder &b, mlir::Value words, int64_t bytes);

} // namespace cg

#endif
