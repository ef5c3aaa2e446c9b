// The gpu.func under construction, and what every emitter does with it.

#ifndef CG_LIB_CODEGEN_EMITTERS_KERNELBUILDER_H
#define CG_LIB_CODEGEN_EMITTERS_KERNELBUILDER_H

#include "ElementEmitter.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace cg {

inline constexpr int64_t warpSize = 32;
/// About the number of threads that fill a large GPU.
inline constexpr int64_t saturatingThreads = 1 << 17;

inline int64_t ceilDiv(int64_t a, int64_t b) { return llvm::divideCeilSigned(a, b); }
inline int64_t ceilToPowerOfTwo(int64_t a) { return static_cast<int64_t>(llvm::PowerOf2Ceil(a)); }

/// An element that is computed, and waits to be stored.
struct PendingStore {
  unsigned result;
  Index index;
  mlir::Value element;
};

class KernelBuilder {
public:
  KernelBuilder(KernelOp kernel, mlir::gpu::GPUFuncOp function);

  mlir::ValueRange getResults() { return kernel.getBody()->getTerminator()->getOperands(); }
  Strides getResultStrides(unsigned result);

  /// The lanes that give 16-byte accesses to the narrowest tensor with `size` elements or so.
  int64_t chooseWidth(int64_t size);

  /// Fixes the launch, and binds `block` and `thread`.
  void beginGrid(llvm::StringRef emitter, int64_t blocks, int64_t threads);
  /// A flat buffer in shared memory, aligned to `vectorBytes`.
  mlir::Value addShared(mlir::Type element, int64_t size);

  /// Computes each result that has `size` elements, at a row-major `position`.
  llvm::SmallVector<PendingStore> computeResults(int64_t size, mlir::AffineExpr position);
  /// The row-major position of the element that the first result stores `offset`-th.
  mlir::AffineExpr getPositionInStoreOrder(mlir::AffineExpr offset);
  void storeIf(llvm::ArrayRef<mlir::Value> conditions, llvm::ArrayRef<PendingStore> stores);
  /// Emits `body` under all the conditions that are not null.
  void emitIf(llvm::ArrayRef<mlir::Value> conditions, llvm::function_ref<void()> body);

  KernelOp kernel;
  mlir::gpu::GPUFuncOp function;
  mlir::ImplicitLocOpBuilder b;
  IndexEmitter indices;
  ElementEmitter elements;
  mlir::AffineExpr block, thread;
  int64_t blocks = 0, threads = 0;
};

} // namespace cg

#endif
