// Turns index expressions into integer arithmetic.

#ifndef CG_LIB_CODEGEN_EMITTERS_INDEXEMITTER_H
#define CG_LIB_CODEGEN_EMITTERS_INDEXEMITTER_H

#include "cg/Support/IndexSpace.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "llvm/ADT/MapVector.h"

namespace cg {

/// An index clamped to its range, so that a load through it is always safe. `isValid` tells whether
/// it was in range before clamping, and is null if that is known at compile time.
struct ClampedIndex {
  mlir::AffineExpr expr;
  mlir::Value isValid;
};

/// Emits affine index expressions as integer arithmetic, in 32 bits wherever their ranges allow. A
/// thread computes several elements at once, one in each vector *lane* (not to be confused with the
/// lanes of a warp). A value that is the same in all lanes is a scalar, and any other is a vector.
class IndexEmitter : public IndexSpace {
public:
  IndexEmitter(mlir::ImplicitLocOpBuilder &builder, mlir::gpu::GPUFuncOp function)
      : IndexSpace(builder.getContext()), b(builder), function(function) {}

  /// The i64 argument that holds a symbolic size, which is added to the function if it is new. The
  /// host computes each size once for a launch, so threads never work on symbols.
  mlir::Value getParameter(Size size);
  /// The sizes of those arguments, in order.
  Shape getParameterSizes() const { return Shape(parameters.keys()); }
  /// `size` as a value of an integer type, or of a vector of them.
  mlir::Value emitSize(Size size, mlir::Type type);

  /// Sets the vector width of the code that follows, and returns a variable for the lane index.
  mlir::AffineExpr beginLanes(int64_t count);
  /// Restores the lane variable and the width of an earlier `beginLanes`.
  void resumeLanes(mlir::AffineExpr variable, int64_t count);
  int64_t getWidth() const { return activeLane ? 1 : width; }
  /// Emits `body` once for each lane, as scalar code.
  void forEachLane(llvm::function_ref<void()> body);
  /// Within `forEachLane`, extracts the current lane of a vector. Otherwise returns `value`.
  mlir::Value inActiveLane(mlir::Value value);
  mlir::Value broadcast(mlir::Value value);
  /// A scalar for each lane, and the inverse. A single value stays as it is.
  llvm::SmallVector<mlir::Value> splitLanes(mlir::Value value);
  mlir::Value joinLanes(llvm::ArrayRef<mlir::Value> lanes);

  /// Returns an affine variable that stands for `value`, which must be in `[0, size)`.
  mlir::AffineExpr bind(mlir::Value value, Size size);
  /// If `size` is 0 in some call, nothing is valid then, and no load may use the index.
  ClampedIndex clamp(mlir::AffineExpr expr, Size size);

  /// Notes what the forms do not show: that `expr` is a multiple of `factor`.
  void assumeMultiple(mlir::AffineExpr expr, int64_t factor) {
    multiples.emplace_back(expr, factor);
  }
  /// A number that divides `expr`, or 0 if that is 0.
  int64_t getKnownDivisor(mlir::AffineExpr expr);

  /// Whether `expr` may differ between lanes.
  bool varies(mlir::AffineExpr expr) const;
  /// The value of `expr` in lane 0 if the lanes have consecutive values, and otherwise null.
  mlir::AffineExpr getConsecutiveBase(mlir::AffineExpr expr);

  mlir::Value emit(mlir::AffineExpr expr, unsigned bits);
  /// Emits `expr`, which must be the same in all lanes, as the `index` operand of a load or store.
  mlir::Value emitOffset(mlir::AffineExpr expr);
  mlir::Value emitIsNonNegative(mlir::AffineExpr expr);

  /// Emits a loop over `[0, count)` that carries values, and returns the final ones.
  using LoopBody =
      llvm::function_ref<llvm::SmallVector<mlir::Value>(mlir::AffineExpr, mlir::ValueRange)>;
  llvm::SmallVector<mlir::Value> emitLoop(Size count, mlir::ValueRange inits, LoopBody body);
  /// The same over `[first, end)`, which lies in `[0, limit)`.
  llvm::SmallVector<mlir::Value> emitLoop(mlir::Value first, mlir::Value end, Size limit,
                                          mlir::ValueRange inits, LoopBody body);

private:
  mlir::Value emitNarrowest(mlir::AffineExpr expr);
  mlir::Value emitAtom(mlir::AffineExpr atom);
  mlir::Value emitQuotient(mlir::Value dividend, Size divisor);
  mlir::Value resize(mlir::Value value, unsigned bits);

  mlir::ImplicitLocOpBuilder &b;
  mlir::gpu::GPUFuncOp function;
  llvm::MapVector<Size, mlir::Value> parameters;
  llvm::DenseMap<mlir::AffineExpr, mlir::Value> bindings;
  llvm::SmallVector<std::pair<mlir::AffineExpr, int64_t>> multiples;
  mlir::AffineExpr lane;
  int64_t width = 1;
  std::optional<int64_t> activeLane;
};

/// `element`, or a vector of it if `like` is a vector.
mlir::Type getTypeLike(mlir::Value like, mlir::Type element);
/// Creates a constant of `type`, as a splat if that is a vector type.
mlir::Value createConstant(mlir::ImplicitLocOpBuilder &b, mlir::Type type, mlir::TypedAttr value);
mlir::Value createInteger(mlir::ImplicitLocOpBuilder &b, mlir::Type type, int64_t value);

} // namespace cg

#endif
