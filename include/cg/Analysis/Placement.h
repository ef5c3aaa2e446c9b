// Whether each tensor lives on the host or on the device.

#ifndef CG_ANALYSIS_PLACEMENT_H
#define CG_ANALYSIS_PLACEMENT_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace cg {

/// `Anywhere` is for values computed from constants alone, which either side can compute.
enum class Placement : uint8_t { Anywhere, Host, Device };

/// Arguments and transfers fix placements, and other ops inherit those of their inputs.
class Placements {
public:
  /// Reports each op that mixes host and device tensors, and each result on the wrong side.
  static std::optional<Placements> compute(mlir::func::FuncOp function);

  Placement operator[](mlir::Value tensor) const { return placements.lookup(tensor); }

private:
  llvm::DenseMap<mlir::Value, Placement> placements;
};

Placement getResultPlacement(mlir::func::FuncOp function, unsigned result);

} // namespace cg

#endif
