// Emits the code for any element of any tensor in a kernel.

#ifndef CG_LIB_CODEGEN_EMITTERS_ELEMENTEMITTER_H
#define CG_LIB_CODEGEN_EMITTERS_ELEMENTEMITTER_H

#include "IndexEmitter.h"
#include "cg/Analysis/NormalForm.h"
#include "llvm/ADT/ScopedHashTable.h"

namespace cg {

/// An element is computed by recursion on the ops behind it, and remembered by its position. That
/// alone is right for every fusion. An emitter makes it fast by choosing the elements of each
/// thread, and by supplying those that threads compute together.
class ElementEmitter {
  using Known = llvm::ScopedHashTable<std::pair<mlir::Value, mlir::AffineExpr>, mlir::Value>;

public:
  /// `parameters` has a flat buffer or a scalar for each buffer of `kernel`.
  ElementEmitter(mlir::ImplicitLocOpBuilder &builder, IndexEmitter &indices, KernelOp kernel,
                 mlir::ValueRange parameters)
      : b(builder), indices(indices), kernel(kernel), parameters(parameters) {}

  /// What is emitted while a scope lives is forgotten after it, as a nested block requires.
  struct Scope : Known::ScopeTy {
    explicit Scope(ElementEmitter &emitter) : Known::ScopeTy(emitter.known) {}
  };

  mlir::Value emit(mlir::Value tensor, llvm::ArrayRef<mlir::AffineExpr> index);
  /// The element in its type in memory, without a round trip through f32 where it is only moved.
  mlir::Value emitStored(mlir::Value tensor, llvm::ArrayRef<mlir::AffineExpr> index);
  void supply(mlir::Value tensor, llvm::ArrayRef<mlir::AffineExpr> index, mlir::Value element);
  /// Loads now what `tensor[index]` is sure to read, so that those loads are in flight together.
  void preload(mlir::Value tensor, llvm::ArrayRef<mlir::AffineExpr> index);
  void store(unsigned result, llvm::ArrayRef<mlir::AffineExpr> index, mlir::Value element);

  /// A variable for an index that depends on data, which is checked to be in `[0, size)`. One that
  /// fails becomes 0.
  ClampedIndex bindChecked(mlir::Value index, int64_t size, const llvm::Twine &dimension);

  /// Accesses to a flat buffer, as wide as the addresses of the lanes allow.
  mlir::Value load(mlir::Value buffer, int64_t alignment, mlir::AffineExpr address);
  void store(mlir::Value buffer, int64_t alignment, mlir::AffineExpr address, mlir::Value stored);

private:
  class Body;

  mlir::Value compute(mlir::Value tensor, llvm::ArrayRef<mlir::AffineExpr> index);
  /// Gives the element as it is stored.
  mlir::Value emitArgument(mlir::BlockArgument argument, llvm::ArrayRef<mlir::AffineExpr> index);
  mlir::Value emitGeneric(mlir::OpResult result, llvm::ArrayRef<mlir::AffineExpr> index);
  mlir::Value emitSerialReduction(ReduceOp op, llvm::ArrayRef<mlir::AffineExpr> index);
  mlir::Value emitPieces(llvm::ArrayRef<Piece> pieces, llvm::ArrayRef<mlir::AffineExpr> index,
                         bool asStored);
  mlir::Value emitByLane(llvm::function_ref<mlir::Value()> emitLane);
  /// `value`, as a vector if `index` varies.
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
