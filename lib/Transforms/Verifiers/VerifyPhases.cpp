// The passes that close the phases. Analysis/Phases.h says what each verifies.

#include "cg/Analysis/Phases.h"
#include "cg/Passes.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_VERIFYINPUT
#define GEN_PASS_DEF_VERIFYTENSORS
#define GEN_PASS_DEF_VERIFYPLACED
#define GEN_PASS_DEF_VERIFYFUSED
#define GEN_PASS_DEF_VERIFYSCHEDULED
#define GEN_PASS_DEF_VERIFYKERNELS
#include "cg/Passes.h.inc"

namespace {

/// A pass that runs `verify` on each function, in order, so that errors come in order too.
template <typename Base>
struct Verifier : Base {
  virtual LogicalResult verify(func::FuncOp function, SymbolTable &symbols) = 0;

  void runOnOperation() final {
    ModuleOp module = this->getOperation();
    SymbolTable symbols(module);
    this->markAllAnalysesPreserved();
    for (auto function : module.getOps<func::FuncOp>())
      if (failed(verify(function, symbols)))
        this->signalPassFailure();
  }
};

struct VerifyInput : Verifier<impl::VerifyInputBase<VerifyInput>> {
  LogicalResult verify(func::FuncOp function, SymbolTable &symbols) override {
    return verifyInput(function);
  }
};

struct VerifyTensors : Verifier<impl::VerifyTensorsBase<VerifyTensors>> {
  LogicalResult verify(func::FuncOp function, SymbolTable &symbols) override {
    return isOnTensors(function) ? verifyTensors(function) : success();
  }
};

struct VerifyPlaced : Verifier<impl::VerifyPlacedBase<VerifyPlaced>> {
  LogicalResult verify(func::FuncOp function, SymbolTable &symbols) override {
    return isOnTensors(function) ? verifyPlaced(function, symbols) : success();
  }
};

struct VerifyFused : Verifier<impl::VerifyFusedBase<VerifyFused>> {
  LogicalResult verify(func::FuncOp function, SymbolTable &symbols) override {
    return isOnTensors(function) ? verifyFused(function) : success();
  }
};

struct VerifyScheduled : Verifier<impl::VerifyScheduledBase<VerifyScheduled>> {
  LogicalResult verify(func::FuncOp function, SymbolTable &symbols) override {
    return verifyScheduled(function);
  }
};

struct VerifyKernels : Verifier<impl::VerifyKernelsBase<VerifyKernels>> {
  LogicalResult verify(func::FuncOp function, SymbolTable &symbols) override {
    return verifyKernels(function, symbols);
  }
};

} // namespace
} // namespace cg
