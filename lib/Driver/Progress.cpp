#include "cg/Runtime/Progress.h"
#include "cg/Driver/Driver.h"
#include "cg/Driver/cg_compiler.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassInstrumentation.h"

using namespace mlir;

namespace {

class PassProgress : public PassInstrumentation {
public:
  void runBeforePass(Pass *pass, Operation * /*op*/) override {
    // Skips the adaptors that run nested pass managers, which have no flag to show.
    if (!pass->getArgument().empty())
      progress.show("running " + pass->getArgument().str());
  }

private:
  cg::Progress progress;
};

thread_local std::optional<cg::Progress> frontEnd;

} // namespace

void cg::showProgress(PassManager &passes) {
  passes.addInstrumentation(std::make_unique<PassProgress>());
}

void cg_show_progress(const char *activity) {
  if (!activity)
    return frontEnd.reset();
  (frontEnd ? *frontEnd : frontEnd.emplace()).show(activity);
}
