// Turns index expressions into integer arithmetic.

#ifndef CG_LIB_CODEGEN_EMITTERS_INDEXEMITTER_H
#define CG_LIB_CODEGEN_EMITTERS_INDEXEMITTER_H

#include "cg/Support/IndexSpace.h"
#include "mlir/IR/Builders.h"

namespace cg {

/// An index forced into range, and whether it was already; `isValid` is null if it always is.
struct ClampedIndex {
  mlir::AffineExpr expr;
  mlir::Value isValid;
};

/// A thread works on several elements at once, its lanes. A value is a scalar if it is the same in
/// all lanes, and a vector otherwise. Arithmetic is 32 bits wide wherever the ranges allow.
class IndexEmitter : public IndexSpace {
public:
  explicit IndexEmitter(mlir::ImplicitLocOpBuilder &builder)
      : IndexSpace(builder.getContext()), b(builder) {}

  /// Gives the code that follows `count` lanes, and returns the variable that runs over them.
  mlir::AffineExpr beginLanes(int64_t count);
  /// Goes back to lanes that were begun earlier.
  void resumeLanes(mlir::AffineExpr variable, int64_t count);
  int64_t getWidth() const { return activeLane ? 1 : width; }
  /// Emits `body` once for each lane, as scalar code.
  void forEachLane(llvm::function_ref<void()> body);
  /// Within `forEachLane`, the current lane of a vector. Otherwise the value itself.
  mlir::Value inActiveLane(mlir::Value value);
  mlir::Value broadcast(mlir::Value value);

  /// A variable for an integer that is known to be in `[0, size)`.
  mlir::AffineExpr bind(mlir::Value value, int64_t size);
  ClampedIndex clamp(mlir::AffineExpr expr, int64_t size);

  bool varies(mlir::AffineExpr expr) const;
  /// The value of `expr` in lane 0, if each further lane adds one to it.
  mlir::AffineExpr getConsecutiveBase(mlir::AffineExpr expr);

  mlir::Value emit(mlir::AffineExpr expr, unsigned bits);
  /// For an `expr` that does not vary.
  mlir::Value emitOffset(mlir::AffineExpr expr);
  mlir::Value emitIsNonNegative(mlir::AffineExpr expr);

  /// Emits a loop over `[0, count)` that carries values, and returns the final ones.
  using LoopBody =
      llvm::function_ref<llvm::SmallVector<mlir::Value>(mlir::AffineExpr, mlir::ValueRange)>;
  llvm::SmallVector<mlir::Value> emitLoop(int64_t count, mlir::ValueRange inits, LoopBody body);

private:
  mlir::Value emitNarrowest(mlir::AffineExpr expr);
  mlir::Value emitAtom(mlir::AffineExpr atom);
  mlir::Value resize(mlir::Value value, unsigned bits);

  mlir::ImplicitLocOpBuilder &b;
  llvm::DenseMap<mlir::AffineExpr, mlir::Value> bindings;
  mlir::AffineExpr lane;
  int64_t width = 1;
  std::optional<int64_t> activeLane;
};

/// `element`, or a vector of it if `like` is a vector.
mlir::Type getTypeLike(mlir::Value like, mlir::Type element);
/// A scalar or a splat vector.
mlir::Value createConstant(mlir::ImplicitLocOpBuilder &b, mlir::Type type, mlir::TypedAttr value);
mlir::Value createInteger(mlir::ImplicitLocOpBuilder &b, mlir::Type type, int64_t value);

} // namespace cg

#endif
