// One walk over a function, which gives each `?` a size in terms of those of the arguments.

#ifndef CG_LIB_IMPORT_TORCHMLIR_SHAPEINFERENCE_H
#define CG_LIB_IMPORT_TORCHMLIR_SHAPEINFERENCE_H

#include "SizeArithmetic.h"
#include "SizeSolver.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace cg {

/// Whether `type` is a tensor with a `?` that has no expression yet.
inline bool hasUnknownSizes(mlir::Type type) {
  return mlir::isa<mlir::TensorType>(type) && !isSizedTensor(type);
}

/// Changes the types in place, and replaces arithmetic on sizes by constants and `cg.size`. The
/// result is valid only if the solver has replaced no symbol meanwhile.
class ShapeInference {
public:
  /// A `trial` walk only teaches the solver, and so does not verify the ops.
  ShapeInference(SizeSolver &solver, bool isTrial) : solver(solver), isTrial(isTrial) {}

  mlir::LogicalResult infer(mlir::Block &block);

  // For the rules of single ops. The first of these to fail reports an error, and ends the walk
  // after the op.

  void requireAtMost(mlir::Operation *op, Size a, Size b, const llvm::Twine &rule);
  void requireEqual(mlir::Operation *op, Size a, Size b, const llvm::Twine &rule);
  /// Requires that an operand has `shape`, and casts it if the sizes still differ in form.
  void coerce(mlir::OpOperand &operand, llvm::ArrayRef<Size> shape);
  /// The constant sizes in the value's old type must agree with `shape`.
  void setShape(mlir::Value tensor, llvm::ArrayRef<Size> shape);
  /// Reports that no size can express those of the result of `op`.
  void rejectUnknownSize(mlir::Operation *op);
  bool hasFailed() const { return isFailed; }

  /// Empty if the integer depends on data.
  std::optional<Size> getSize(mlir::OpFoldResult integer) const;
  /// An index, an i64 or an i1, just before `op`. Only the first two may be symbolic.
  static mlir::Value createSize(mlir::Operation *op, Size size, mlir::Type type);

private:
  std::optional<Number> getNumber(mlir::Value value) const;
  void fail(const mlir::InFlightDiagnostic & /*error*/) { isFailed = true; }
  void reject(mlir::Operation *op, const llvm::Twine &rule);
  void refreshOperands(mlir::Operation *op);
  bool tryAssertion(mlir::Operation *op, mlir::Value condition, llvm::StringRef message);
  bool tryUnbroadcasting(mlir::arith::SelectOp op);
  void inferScalar(mlir::Operation *op);
  void inferCall(mlir::Operation *op);
  void inferRegions(mlir::Operation *op);
  void inlineBranch(mlir::scf::IfOp op, mlir::Region &taken);
  void unroll(mlir::scf::ForOp loop, int64_t trips);
  void infer(mlir::Operation *op);

  SizeSolver &solver;
  bool isTrial, isFailed = false;
  /// The values that are known, but that no `cg.size` replaces.
  llvm::DenseMap<mlir::Value, Number> numbers;
};

/// Sets the shapes of the results of an op of `tensor`, `linalg` or `tm_tensor`, or of an
/// elementwise one, and requires what the op needs. Gives the op, or the one that has replaced it.
mlir::Operation *inferTensorOp(ShapeInference &inference, mlir::Operation *op);

} // namespace cg

#endif
