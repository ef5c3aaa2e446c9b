// The one table of what cuDNN takes. It is conservative, since a plan has no second choice.
//
// The PyTorch back end must choose between cuDNN and generated code before the compiler runs, on
// sizes that may be symbolic. So the limits are data, which it reads through
// `cg_list_cudnn_limits`.

#ifndef CG_ANALYSIS_CUDNN_H
#define CG_ANALYSIS_CUDNN_H

#include "mlir/IR/ValueRange.h"

namespace cg {

enum class CudnnOperation : uint8_t {
  Attention,
  TrainingAttention,
  Convolution,
  ConvolutionGradient
};

/// A quantity must lie in `[min, max]`, and be a multiple of `multiple`.
struct CudnnLimit {
  const char *quantity;
  int64_t min, max, multiple = 1;
};

llvm::SmallVector<CudnnLimit> getCudnnLimits(CudnnOperation operation);

/// These two judge symbolic sizes by their hints. `tensors` start with the query, the key and the
/// value, and include all that may be large.
bool isCudnnAttention(CudnnOperation operation, mlir::ValueRange tensors, double scale,
                      bool isCausal);
/// `tensors` are the types of the two operands and of the result.
bool isCudnnConvolution(CudnnOperation operation, mlir::TypeRange tensors);

} // namespace cg

#endif
