// The values of the torch dialect while they are imported, and ATen calls on them.

#ifndef CG_LIB_IMPORT_TORCHMLIR_TORCHITEMS_H
#define CG_LIB_IMPORT_TORCHMLIR_TORCHITEMS_H

#include "mlir/IR/Builders.h"

namespace cg::torch {

/// A constant, a list, or else a tensor or a number in one.
struct Item {
  mlir::Attribute constant;
  mlir::Value tensor;
  bool isNumber = false, onHost = false;
  std::vector<Item> list;
};

mlir::ResultRange createCall(mlir::ImplicitLocOpBuilder &b, llvm::StringRef callee,
                             llvm::ArrayRef<Item> arguments, mlir::TypeRange types, bool onHost);

/// A call that takes or gives complex numbers, as calls on their parts. Null if it is no such call,
/// or cg has no rule for it.
mlir::Value expandComplex(mlir::ImplicitLocOpBuilder &b, llvm::StringRef callee,
                          llvm::ArrayRef<Item> arguments, mlir::RankedTensorType type, bool onHost);

} // namespace cg::torch

#endif
