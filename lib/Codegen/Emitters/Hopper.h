// Hopper's asynchronous instructions. Addresses in shared memory are i32 values.

#ifndef CG_LIB_CODEGEN_EMITTERS_HOPPER_H
#define CG_LIB_CODEGEN_EMITTERS_HOPPER_H

#include "mlir/IR/Builders.h"

namespace cg {

class Hopper {
public:
  explicit Hopper(mlir::ImplicitLocOpBuilder &b) : b(b) {}

  /// An `mbarrier` ends a phase once it has this many arrivals, and all the bytes that it expects.
  void initializeBarrier(mlir::Value barrier, int64_t arrivals);
  /// Lets TMA and the cluster's other blocks see the barriers.
  void publishBarriers();
  /// Arrives if `condition` holds. With a `rank`, at the barrier of that block of the cluster.
  void arrive(mlir::Value barrier, mlir::Value condition, mlir::Value rank = nullptr);
  void arriveAndExpect(mlir::Value barrier, int64_t bytes);
  /// Waits for the end of the last phase of this parity. A new barrier counts phase 1 as ended.
  void wait(mlir::Value barrier, mlir::Value parity);
  void synchronizeCluster();

  mlir::Value getTensorMap(size_t number);
  /// Starts to load the tile at three `coordinates`, into the first `blocks` of the cluster.
  void loadTile(mlir::Value target, mlir::Value map, mlir::ValueRange coordinates,
                mlir::Value barrier, int64_t blocks);

  /// An operand of `wgmma`: 16 values along K of tiles that TMA has swizzled.
  struct Operand {
    /// Operands that share an address share most of the work on their descriptors.
    mlir::Value address;
    int64_t offset;
    bool isTransposed;
  };
  /// Starts a `wgmma` of 64 rows into `sums`, whose number gives the columns.
  void multiply(mlir::Type element, Operand lhs, Operand rhs,
                llvm::MutableArrayRef<mlir::Value> sums);
  /// These two enclose a group of those.
  void beginGroup();
  void endGroup();
  /// Waits for all groups but the last `pending`.
  void awaitGroups(int64_t pending);
  /// Keeps LLVM from moving the uses of `sums` across the instructions above.
  void pin(llvm::MutableArrayRef<mlir::Value> sums);

private:
  mlir::Value getWord(int64_t value);
  /// `name` is that of the host device's simulation.
  void emit(llvm::StringRef name, const llvm::Twine &text, llvm::StringRef constraints = "",
            mlir::ValueRange operands = {});
  void emitOnSums(const llvm::Twine &name, const llvm::Twine &text,
                  llvm::MutableArrayRef<mlir::Value> sums, llvm::StringRef constraints = "",
                  mlir::ValueRange operands = {});
  mlir::Value describe(Operand operand);

  mlir::ImplicitLocOpBuilder &b;
};

} // namespace cg

#endif
