// Reads torch-mlir's torch dialect, as it is printed.

#ifndef CG_DIALECT_TORCH_TORCHDIALECT_H
#define CG_DIALECT_TORCH_TORCHDIALECT_H

#include "mlir/IR/Dialect.h"

namespace cg::torch {

/// Its hundreds of ops share a few forms of syntax, so none is declared. A `!torch.vtensor` is read
/// as a builtin tensor, and every other type is opaque.
class TorchDialect : public mlir::Dialect {
public:
  explicit TorchDialect(mlir::MLIRContext *context);
  static constexpr llvm::StringLiteral getDialectNamespace() { return "torch"; }

  mlir::Type parseType(mlir::DialectAsmParser &parser) const override;
  std::optional<ParseOpHook> getParseOperationHook(llvm::StringRef name) const override;
};

/// The attribute for a constant's value, an assertion's message, or the name of a `torch.operator`.
inline constexpr llvm::StringLiteral valueAttrName = "value";

/// Ends an error about what only torch-mlir can lower.
inline constexpr llvm::StringLiteral linalgAdvice =
    "; export the model with output_type=\"linalg-on-tensors\" instead";

} // namespace cg::torch

MLIR_DECLARE_EXPLICIT_TYPE_ID(cg::torch::TorchDialect)

#endif
