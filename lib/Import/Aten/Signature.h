// The parameters that a lowering takes, written much like one of PyTorch's schemas:
//
//   "Tensor self, dim[]? dim, any keepdim, ..."
//
// Each has a kind and a name, which is PyTorch's own where that is the same in all the overloads.
// `?` allows none, and a final `...` allows further arguments, which are ignored.

#ifndef CG_LIB_IMPORT_ATEN_SIGNATURE_H
#define CG_LIB_IMPORT_ATEN_SIGNATURE_H

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"

#include <optional>

namespace cg::aten {

enum class ParameterKind : uint8_t {
  Tensor,     ///< `Tensor`
  Tensors,    ///< `Tensor[]`: a list of tensors and nones.
  Operand,    ///< `Operand`: a tensor or a number, which may change from call to call.
  Condition,  ///< `Condition`: the same, read as a truth value.
  Integer,    ///< `int` or `bool`: a constant, or a symbolic size.
  Integers,   ///< `int[]`
  Number,     ///< `float`: a constant number of any type, or a symbolic size.
  String,     ///< `str`
  Dimension,  ///< `dim`: a dimension of the first tensor, which may count from the end.
  Dimensions, ///< `dim[]`: one of those, or a list.
  Ignored,    ///< `any`: the result's type already tells what it would.
};

struct Parameter {
  ParameterKind kind;
  llvm::StringRef name;
  bool isOptional;
};

struct Signature {
  /// `text` must outlive the signature.
  explicit Signature(llvm::StringRef text);

  std::optional<size_t> find(llvm::StringRef name) const;

  llvm::SmallVector<Parameter> parameters;
  bool allowsMore = false;
};

} // namespace cg::aten

#endif
