// Holds the gpu.func under construction, and the steps that all emitters share.

#ifndef CG_LIB_CODEGEN_EMITTERS_KERNELBUILDER_H
#define CG_LIB_CODEGEN_EMITTERS_KERNELBUILDER_H

#include "ElementEmitter.h"
#include "cg/Support/Chips.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace cg {

inline constexpr int64_t warpSize = 32;

inline int64_t ceilToPowerOfTwo(int64_t a) { return static_cast<int64_t>(llvm::PowerOf2Ceil(a)); }

/// The length that a loop over `size` is tuned for. A symbolic one is taken not to be short, since
/// a kernel for long rows does well on short ones, and not the other way round.
inline int64_t getTunedLength(Size size) {
  constexpr int64_t shortest = 256;
  return std::min(std::max(size.hint(), shortest), size.max());
}

/// A computed element of a result. Emitters put off stores, so that all of a thread's loads are
/// issued before the first of them.
struct PendingStore {
  unsigned result;
  Index index;
  mlir::Value element;
};

/// As a plan's `TensorMap`, with its six sizes.
struct TensorMap {
  unsigned argument;
  Shape sizes;
  int64_t tileRows;
};

class KernelBuilder {
public:
  KernelBuilder(KernelOp kernel, mlir::gpu::GPUFuncOp function, Chip chip);

  mlir::ValueRange getResults() { return kernel.getBody()->getTerminator()->getOperands(); }
  Strides getResultStrides(unsigned result);

  /// The vector width that gives 16-byte accesses to the narrowest element type, among the buffers
  /// that have at least half of `size` elements.
  int64_t chooseWidth(Size size);

  /// Sets the one-dimensional grid and block sizes, and binds `block` and `thread` to their ids.
  void beginGrid(llvm::StringRef emitter, Size blocks, int64_t threads);
  /// Groups the grid's blocks into clusters of `count`.
  void formClusters(int64_t count);
  /// Allocates a one-dimensional buffer in shared memory.
  mlir::Value addShared(mlir::Type element, int64_t size, int64_t alignment = vectorBytes);
  /// Asks for few enough registers that this many blocks fit on a multiprocessor.
  void setResidentBlocks(int32_t count);

  /// An LLVM pointer to an element of a flat buffer, for what `memref` has no op for.
  mlir::Value getPointer(mlir::Value buffer, mlir::AffineExpr address);

  /// Computes each result that has `size` elements, at a row-major `position`.
  llvm::SmallVector<PendingStore> computeResults(Size size, mlir::AffineExpr position,
                                                 mlir::Value except = nullptr);
  /// Computes the results that follow from the element at `index` of a cooperative op's `result`.
  /// That must be a true element and no padding, since they may check it.
  llvm::SmallVector<PendingStore> computeEpilogue(mlir::Value result,
                                                  llvm::ArrayRef<mlir::AffineExpr> index);
  /// Stores an element of a tensor that has no epilogue, if that is a result of the kernel.
  void storeDirectly(mlir::Value tensor, llvm::ArrayRef<mlir::AffineExpr> index,
                     mlir::Value element);
  /// The row-major position of the element that comes `offset`-th in the first result's memory.
  /// Threads that take consecutive offsets make coalesced stores, whatever the result's layout.
  mlir::AffineExpr getPositionInStoreOrder(mlir::AffineExpr offset);
  void storeIf(llvm::ArrayRef<mlir::Value> conditions, llvm::ArrayRef<PendingStore> stores);
  /// Emits `body`, guarded by the conjunction of `conditions`. A null condition counts as true.
  void emitIf(llvm::ArrayRef<mlir::Value> conditions, llvm::function_ref<void()> body);
  /// What `body` gives where `condition` holds, and `otherwise` elsewhere.
  mlir::Value emitIfElse(mlir::Value condition, mlir::Value otherwise,
                         llvm::function_ref<mlir::Value()> body);
  llvm::SmallVector<mlir::Value>
  emitIfElse(mlir::Value condition, llvm::ArrayRef<mlir::Value> otherwise,
             llvm::function_ref<llvm::SmallVector<mlir::Value>()> body);

  KernelOp kernel;
  mlir::gpu::GPUFuncOp function;
  Chip chip;
  mlir::ImplicitLocOpBuilder b;
  IndexEmitter indices;
  ElementEmitter elements;
  mlir::AffineExpr block, thread;
  Size blocks;
  int64_t threads = 0, clusterBlocks = 1;
  bool hasAwaitedCluster = false;
  llvm::SmallVector<TensorMap> tensorMaps;
};

} // namespace cg

#endif
