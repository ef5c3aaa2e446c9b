#include "cg/Analysis/NormalForm.h"
#include "cg/Passes.h"

namespace cg {
#define GEN_PASS_DEF_VERIFYTENSORS
#include "cg/Passes.h.inc"

namespace {

struct VerifyTensors : impl::VerifyTensorsBase<VerifyTensors> {
  void runOnOperation() override {
    if (isOnBuffers(getOperation()))
      return;
    for (mlir::Operation &op : getOperation().front().without_terminator())
      if (mlir::failed(verifyNormalForm(&op)))
        signalPassFailure();
    markAllAnalysesPreserved();
  }
};

} // namespace
} // namespace cg
