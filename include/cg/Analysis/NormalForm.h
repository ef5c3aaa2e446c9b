// The tensor ops that remain after import: how to build them, and what they read.
//
// A generic reads each input at its own loop index, so all reindexing is in views. Its loops are
// the dimensions of its result, followed, if it is sequential, by those it reduces in order. Its
// body holds scalar ops, `scf.if` and `scf.while` among them.

#ifndef CG_ANALYSIS_NORMALFORM_H
#define CG_ANALYSIS_NORMALFORM_H

#include "cg/Dialect/CG/CGOps.h"
#include "cg/Support/IndexSpace.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace cg {

/// Whether a function is past bufferization, or was written with commands.
bool isOnBuffers(mlir::func::FuncOp function);

using ScalarBuilder = llvm::function_ref<mlir::Value(mlir::OpBuilder &, mlir::ValueRange)>;

/// Builds a generic over `inputs`, which all have the shape of `type`.
mlir::Value createElementwise(mlir::OpBuilder &builder, mlir::Location loc,
                              mlir::RankedTensorType type, mlir::ValueRange inputs,
                              ScalarBuilder body);
/// Extends or truncates a floating-point tensor.
mlir::Value createFloatCast(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value tensor,
                            mlir::Type element);
mlir::Value createSplat(mlir::OpBuilder &builder, mlir::Location loc, mlir::RankedTensorType type,
                        mlir::Attribute value);
mlir::Value createZeros(mlir::OpBuilder &builder, mlir::Location loc, mlir::RankedTensorType type);
mlir::Value createReduce(mlir::OpBuilder &builder, mlir::Location loc,
                         mlir::arith::AtomicRMWKind kind, mlir::Value source,
                         llvm::ArrayRef<int64_t> dimensions);
/// Repeats `source` along new `dimensions`, to reach `shape`.
mlir::Value createBroadcast(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value source,
                            llvm::ArrayRef<int64_t> shape, llvm::ArrayRef<int64_t> dimensions);
mlir::Value createPad(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value source,
                      llvm::ArrayRef<int64_t> low, llvm::ArrayRef<int64_t> high,
                      mlir::Attribute value);
/// At least one input must have elements.
mlir::Value createConcat(mlir::OpBuilder &builder, mlir::Location loc, uint64_t dimension,
                         mlir::ValueRange inputs);
/// The inclusive scan of a tensor that has elements.
mlir::Value createScan(mlir::OpBuilder &builder, mlir::Location loc,
                       mlir::arith::AtomicRMWKind kind, mlir::Value source, int64_t dimension);

/// The value that a reduction of `kind` starts from.
mlir::TypedAttr getIdentity(mlir::arith::AtomicRMWKind kind, mlir::Type element);
/// Booleans add by `or`.
mlir::arith::AtomicRMWKind getSumKind(mlir::Type element);
/// The kind of reduction that has `op` as its combiner.
std::optional<mlir::arith::AtomicRMWKind> getReductionKind(mlir::Operation *op);

/// Constants and `tensor.empty`: ops that belong to no region, and that cost nothing to repeat.
bool isConstantLike(mlir::Operation *op);
/// Whether `op` is a view that keeps every element at its row-major position.
bool isReshape(mlir::Operation *op);
/// Whether a generated kernel can compute `op`.
bool isFusible(mlir::Operation *op);
/// Reports `op`, or each op in its body, if it is not part of the normal form.
mlir::LogicalResult verifyNormalForm(mlir::Operation *op);
/// The operands of `op`, and what its regions use from outside.
llvm::SetVector<mlir::Value> getUsedValues(mlir::Operation *op);
/// The tensors that the body of a generic reads at indices of its own choosing.
llvm::SmallVector<mlir::Value> getGathered(mlir::linalg::GenericOp op);
/// The tensors whose elements `op` reads, gathered ones included.
llvm::SmallVector<mlir::Value> getTensorInputs(mlir::Operation *op);
/// Whether `op` is the sum of a matrix product that a generated kernel computes.
inline bool isProduct(mlir::Operation *op) {
  auto reduce = mlir::dyn_cast_if_present<ReduceOp>(op);
  return reduce && reduce.getProduct();
}
/// Whether `op` is an integer division by something other than a non-zero constant.
bool mayDivideByZero(mlir::Operation *op);
/// Whether `op` does arithmetic on half values, which kernels carry in f32 and do not round.
bool computesInHalf(mlir::Operation *op);
/// Whether `op` is a reduction so small that each block of a product may repeat it, as for a norm.
bool isRepeatableReduction(mlir::Operation *op);
/// Whether the result of a fusible `op` is computed once, however it is used.
bool isAlwaysStored(mlir::Operation *op);
/// Whether `op` asserts, gathers or scatters at indices that may be out of range, or may divide by
/// zero.
bool hasChecks(mlir::Operation *op);
/// Whether `result` must be computed. The first stands for an op without users, which may assert.
inline bool isNeeded(mlir::OpResult result) {
  return !result.use_empty() || (result.getOwner()->use_empty() && result.getResultNumber() == 0);
}
/// Erases pure ops without users, which leaves the rest of the IR as it is.
void eraseDeadOps(mlir::Block &block);
/// For each op, others that must come before it although it does not use their results.
using ExtraEdges = llvm::DenseMap<mlir::Operation *, llvm::SmallVector<mlir::Operation *>>;
/// Moves ops up, just as far as their users and `edges` need.
void sortByDependencies(mlir::Block &block, const ExtraEdges &edges = ExtraEdges());

/// Part of a concatenation or insertion: `result[offsets + i * steps] = tensor[i]`.
struct Piece {
  mlir::Value tensor;
  llvm::SmallVector<int64_t> offsets, steps;

  /// The index in `tensor`, which is meaningful only where the piece covers `index`.
  Index getIndex(IndexSpace &space, llvm::ArrayRef<mlir::AffineExpr> index) const;
  /// The piece covers `index` where all of these are non-negative. Those that always are, are left
  /// out. Fails if it never does.
  std::optional<llvm::SmallVector<mlir::AffineExpr>>
  getMargins(IndexSpace &space, llvm::ArrayRef<mlir::AffineExpr> index) const;
};

/// The pieces of `op`, if it has any. An element comes from the first piece that covers it, and
/// the last covers all that the others leave.
llvm::SmallVector<Piece> getPieces(mlir::Operation *op);

} // namespace cg

#endif
