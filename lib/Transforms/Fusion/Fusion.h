// The two decisions behind --cg-fuse.

#ifndef CG_LIB_TRANSFORMS_FUSION_FUSION_H
#define CG_LIB_TRANSFORMS_FUSION_FUSION_H

#include "cg/Analysis/NormalForm.h"

namespace cg {

/// Told of each refusal to fuse `tensor` with what uses it, or with a sibling.
using RefusalHandler = llvm::function_ref<void(mlir::Value tensor, llvm::StringRef reason)>;

/// Picks the tensors that are computed once for each element, in program order. Every other
/// fusible op is recomputed wherever its elements are read.
llvm::SetVector<mlir::Value> chooseRoots(mlir::Block &block, RefusalHandler refuse);

/// Partitions roots into kernels. Within one, each thread or block reads only what it computed.
llvm::SmallVector<llvm::SmallVector<mlir::Value>>
groupRoots(mlir::Block &block, const llvm::SetVector<mlir::Value> &roots, RefusalHandler refuse);

} // namespace cg

#endif
