#include "cg/Analysis/Alternatives.h"
#include "mlir/IR/BuiltinOps.h"

using namespace mlir;

namespace cg {

bool takes(Operation *op, Alternative alternative) {
  auto taken = op->getParentOfType<ModuleOp>()->getAttrOfType<ArrayAttr>(alternativesAttrName);
  if (!taken)
    return false;
  StringRef name = alternativeNames[static_cast<size_t>(alternative)];
  emitRemark(op->getLoc(), alternativeRemark + name);
  return llvm::is_contained(taken, StringAttr::get(op->getContext(), name));
}

} // namespace cg
