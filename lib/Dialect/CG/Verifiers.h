// Checks that several families of ops share.

#ifndef CG_LIB_DIALECT_CG_VERIFIERS_H
#define CG_LIB_DIALECT_CG_VERIFIERS_H

#include "cg/Dialect/CG/CGOps.h"

namespace cg {

/// Checks that `kind` combines the elements of the result of `op`.
mlir::LogicalResult verifyKind(mlir::Operation *op, mlir::arith::AtomicRMWKind kind);

/// Checks that copying bytes from `source` to `target` copies their elements.
mlir::LogicalResult verifyByteCopy(mlir::Operation *op, mlir::MemRefType source,
                                   mlir::MemRefType target);

/// Checks that `buffer` is neither part of a constant nor laid out with overlapping elements.
mlir::LogicalResult verifyWritable(mlir::Operation *op, mlir::Value buffer);

/// Applies `verifyWritable` to each buffer that `command` writes.
mlir::LogicalResult verifyWrites(CommandOpInterface command);

/// The first op that may write through `buffer`, or through anything derived from it.
mlir::Operation *findWriter(mlir::Value buffer);

/// Checks that a region uses only its own streams and events, and joins what it forks.
mlir::LogicalResult verifyStreams(CaptureOp capture);

} // namespace cg

#endif
