// A parser for the textual form of torch-mlir's torch dialect.

#ifndef CG_DIALECT_TORCH_TORCHDIALECT_H
#define CG_DIALECT_TORCH_TORCHDIALECT_H

#include "mlir/IR/Dialect.h"

namespace cg::torch {

/// The dialect's hundreds of ops share a few forms of syntax, so they are parsed as unregistered
/// ops. A `!torch.vtensor` is read as a builtin tensor, and every other type is opaque.
class TorchDialect : public mlir::Dialect {
public:
  explicit TorchDialect(mlir::MLIRContext *context);
  static constexpr llvm::StringLiteral getDialectNamespace() { return "torch"; }

  mlir::Type parseType(mlir::DialectAsmParser &parser) const override;
  std::optional<ParseOpHook> getParseOperationHook(llvm::StringRef name) const override;
};

/// The attribute for a constant's value, an assertion's message, the name of a `torch.operator` or
/// of a `torch.symbolic_int`, or the sizes in a `torch.bind_symbolic_shape`.
inline constexpr llvm::StringLiteral valueAttrName = "value";

/// Appended to errors about input that torch-mlir can lower to linalg, but cg cannot import
/// directly.
inline constexpr llvm::StringLiteral linalgAdvice =
    "; export the model with output_type=\"linalg-on-tensors\" instead";

/// Appended to errors about sizes that cannot stay symbolic.
inline constexpr llvm::StringLiteral shapesAdvice =
    "; give the shapes of the inputs, as in shapes=2x3,scalar";

} // namespace cg::torch

MLIR_DECLARE_EXPLICIT_TYPE_ID(cg::torch::TorchDialect)

#endif
