// Some upstream passes fail without a diagnostic.

#include "cg/Driver/Driver.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassInstrumentation.h"

#include <atomic>

using namespace mlir;

namespace {

class SilentFailures : public PassInstrumentation {
public:
  explicit SilentFailures(MLIRContext *context) : context(context) {}

  /// Watches for a diagnostic while a pass on the whole module runs. Nested passes cannot be
  /// watched: MLIR's parallel handler is asked before this one, and holds their diagnostics back.
  void runBeforePass(Pass * /*pass*/, Operation *op) override {
    if (op->getParentOp())
      return;
    listener.emplace(context, [this](Diagnostic &diagnostic) {
      hasError = hasError || diagnostic.getSeverity() == DiagnosticSeverity::Error;
      return failure();
    });
  }

  void runAfterPass(Pass * /*pass*/, Operation *op) override {
    if (!op->getParentOp())
      listener.reset();
  }

  void runAfterPassFailed(Pass *pass, Operation *op) override {
    if (!firstFailure)
      firstFailure = {pass->getArgument().str(), op->getLoc()};
    if (op->getParentOp())
      return;
    listener.reset();
    if (!hasError)
      emitError(firstFailure->second, "internal error: the pass '")
          << firstFailure->first << "' failed, and gave no reason";
  }

private:
  MLIRContext *context;
  std::optional<ScopedDiagnosticHandler> listener;
  std::atomic<bool> hasError = false;
  std::optional<std::pair<std::string, Location>> firstFailure;
};

} // namespace

void cg::nameSilentFailures(PassManager &passes) {
  passes.addInstrumentation(std::make_unique<SilentFailures>(passes.getContext()));
}
