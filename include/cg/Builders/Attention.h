// Attention and its gradients, as `cg.attend` ops. They store no score, and need no plan for each
// shape.

#ifndef CG_BUILDERS_ATTENTION_H
#define CG_BUILDERS_ATTENTION_H

#include "cg/Dialect/CG/CGOps.h"

namespace cg {

/// Which weights of a `cg.attend` count. The op describes these. By default all do.
struct Visibility {
  mlir::Value mask;
  llvm::SmallVector<mlir::Value> lists;
  llvm::SmallVector<int64_t, 2> blockSize;
  bool isHeavyLast = false;
};

/// `factors` may be null.
AttendOp createAttend(mlir::ImplicitLocOpBuilder &b, mlir::ValueRange weights,
                      mlir::ValueRange values, bool hasSoftmax, mlir::Value factors,
                      const Visibility &visibility);

struct TiledAttention {
  /// Whether `cg.attend` takes this type and these sizes.
  bool isSupported() const;
  /// Gives the result, and the log-sum-exp of each row of scores.
  std::pair<mlir::Value, mlir::Value> createForward(mlir::ImplicitLocOpBuilder &b) const;
  /// Gives the result for a few queries, as in decoding. The heads that share keys become rows, and
  /// the keys are split among blocks, whose results are then combined. Keys that the bias hides at
  /// either end are not read.
  mlir::Value createDecoding(mlir::ImplicitLocOpBuilder &b) const;
  /// Gives the gradients of the query, the key and the value. No atomics are needed, since one
  /// kernel takes the queries in tiles and another the keys. Both compute the scores again.
  llvm::SmallVector<mlir::Value> createBackward(mlir::ImplicitLocOpBuilder &b, mlir::Value result,
                                                mlir::Value logSumExp, mlir::Value gradient) const;

  /// As in `#cg.attention`. The bias may be null.
  mlir::Value query, key, value, bias;
  double scale;
  bool isCausal;
  /// If not null, a number in [0, 1) for each score. Those below `dropout` drop their weights.
  mlir::Value draws = nullptr;
  double dropout = 0;
};

} // namespace cg

#endif
