// Emits the code for any element of any tensor in a kernel.

#ifndef CG_LIB_CODEGEN_EMITTERS_ELEMENTEMITTER_H
#define CG_LIB_CODEGEN_EMITTERS_ELEMENTEMITTER_H

#include "IndexEmitter.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Analysis/Pieces.h"
#include "llvm/ADT/ScopedHashTable.h"

namespace cg {

/// Computes an element by recursing through the ops that produce it, and memoizes it by tensor and
/// position. This alone gives correct code for every fusion. An emitter makes the code fast: it
/// chooses each thread's elements, and supplies those that threads compute cooperatively.
class ElementEmitter {
  using Known = llvm::ScopedHashTable<std::pair<mlir::Value, mlir::AffineExpr>, mlir::Value>;

public:
  /// `parameters` has a flat buffer or a scalar for each buffer of `kernel`.
  ElementEmitter(mlir::ImplicitLocOpBuilder &builder, IndexEmitter &indices, KernelOp kernel,
                 mlir::ValueRange parameters)
      : b(builder), indices(indices), kernel(kernel), parameters(parameters) {}

  /// Elements emitted during a scope's lifetime leave the memo table when it ends. Open one for
  /// each nested block, whose values do not dominate the code after it.
  struct Scope : Known::ScopeTy {
    explicit Scope(ElementEmitter &emitter) : Known::ScopeTy(emitter.known) {}
  };

  /// Returns `tensor[index]` in its compute type.
  mlir::Value emit(mlir::Value tensor, llvm::ArrayRef<mlir::AffineExpr> index);
  /// Returns `tensor[index]` in its storage type. A half value that is only moved skips the round
  /// trip through f32.
  mlir::Value emitStored(mlir::Value tensor, llvm::ArrayRef<mlir::AffineExpr> index);
  /// Records `element` as the value of `tensor[index]`, for later calls of `emit` to return.
  void supply(mlir::Value tensor, llvm::ArrayRef<mlir::AffineExpr> index, mlir::Value element);
  /// Emits now the loads that `tensor[index]` needs unconditionally, so that their latency overlaps
  /// with the code that follows.
  void preload(mlir::Value tensor, llvm::ArrayRef<mlir::AffineExpr> index);
  void store(unsigned result, llvm::ArrayRef<mlir::AffineExpr> index, mlir::Value element);
  /// The op's results must be the kernel's, and hold their first values.
  void emitBody(SerialOp op);

  /// Binds a data-dependent index to a variable, and emits a check that it is in `[0, size)`. An
  /// index that fails the check is replaced by 0, so that the access stays in bounds. Unless it
  /// `reports`, only that is done.
  ClampedIndex bindChecked(mlir::Value index, Size size, const llvm::Twine &dimension,
                           bool reports = true);

  /// Access a flat buffer: with one vector instruction if the lanes' addresses are consecutive, and
  /// otherwise lane by lane.
  mlir::Value load(mlir::Value buffer, int64_t alignment, mlir::AffineExpr address);
  void store(mlir::Value buffer, int64_t alignment, mlir::AffineExpr address, mlir::Value stored);

  llvm::Align getAlignmentAt(mlir::Value buffer, int64_t alignment, mlir::AffineExpr address);

  /// Whether loads from `buffer` are to leave the caches first.
  bool isStreamed(mlir::Value buffer) const;

  /// A term of a matmul, in f32.
  mlir::Value emitProduct(mlir::Value lhs, llvm::ArrayRef<mlir::AffineExpr> inLhs, mlir::Value rhs,
                          llvm::ArrayRef<mlir::AffineExpr> inRhs);

  /// Set for a kernel that reads its large arguments once. They would otherwise push the small
  /// tensors and the code of other kernels out of the L2 cache.
  bool streamsLargeArguments = false;
  /// If set, gives the elements of a cooperative op that were not supplied.
  std::function<mlir::Value(mlir::OpResult, llvm::ArrayRef<mlir::AffineExpr>)> fetch;
  /// A cooperative op that was asked for an element which its emitter had not supplied.
  mlir::Operation *unsupplied = nullptr;

private:
  class Body;

  mlir::Value compute(mlir::Value tensor, llvm::ArrayRef<mlir::AffineExpr> index);
  /// Loads an element of a kernel argument, in its storage type.
  mlir::Value emitArgument(mlir::BlockArgument argument, llvm::ArrayRef<mlir::AffineExpr> index);
  mlir::Value loadResult(unsigned result, llvm::ArrayRef<mlir::AffineExpr> index);
  mlir::Value emitGeneric(mlir::OpResult result, llvm::ArrayRef<mlir::AffineExpr> index);
  mlir::Value emitSerialReduction(ReduceOp op, llvm::ArrayRef<mlir::AffineExpr> index);
  /// The dot product of the last dimensions of two tensors.
  mlir::Value emitSerialDot(mlir::Value lhs, Index inLhs, mlir::Value rhs, Index inRhs);
  /// Emits an element of a concatenation or insertion, branching on which piece covers `index`.
  mlir::Value emitPieces(llvm::ArrayRef<Piece> pieces, llvm::ArrayRef<mlir::AffineExpr> index,
                         bool asStored);
  mlir::Value emitByLane(llvm::function_ref<mlir::Value()> emitLane);
  /// Broadcasts `value` to a vector if `index` differs between lanes.
  mlir::Value widenFor(llvm::ArrayRef<mlir::AffineExpr> index, mlir::Value value);

  mlir::ImplicitLocOpBuilder &b;
  IndexEmitter &indices;
  KernelOp kernel;
  llvm::SmallVector<mlir::Value> parameters;
  Known known;
  Scope outermost{*this};
};

} // namespace cg

#endif
