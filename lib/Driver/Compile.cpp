#include "cg/Driver/Driver.h"
#include "cg/Driver/cg_compiler.h"
#include "cg/Import/Aten.h"
#include "cg/Target/Plan.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"

using namespace mlir;

int cg_compile(const char *input_path, const char *options, const char *plan_path,
               size_t *source_ops, cg_text_callback on_diagnostics, void *user) {
  cg::registerPassesAndPipelines();
  std::string text;
  llvm::raw_string_ostream diagnostics(text);
  LogicalResult result =
      cg::withModule(input_path, diagnostics, [&](ModuleOp module) -> LogicalResult {
        if (source_ops) {
          *source_ops = 0;
          for (auto function : module.getOps<func::FuncOp>())
            *source_ops += llvm::range_size(function.getOps());
        }
        PassManager passes(module.getContext());
        auto ignore = [](const Twine &) { return failure(); };
        if (failed(PassPipelineInfo::lookup("cg-pipeline")->addToPipeline(passes, options, ignore)))
          return cg::report(llvm::createStringError("invalid options '" + Twine(options) + "'"),
                            diagnostics);
        if (failed(passes.run(module)))
          return failure();
        FailureOr<cg::CompiledPlan> plan = cg::buildPlan(module, /*needsWeights=*/true);
        if (failed(plan))
          return failure();
        auto write = [&](raw_ostream &os) {
          cg::writePlanFile(*plan, os);
          return llvm::Error::success();
        };
        return cg::report(llvm::writeToOutput(plan_path, write), diagnostics);
      });
  if (!text.empty())
    on_diagnostics(text.data(), text.size(), user);
  return failed(result) ? 1 : 0;
}

void cg_list_aten_callees(void (*on_callee)(const char *, const char *, void *), void *user) {
  cg::aten::forEachCallee(
      [&](const char *callee, const char *signature) { on_callee(callee, signature, user); });
}

void cg_find_aten_refusals(const char *input_path, void (*on_refusal)(size_t, const char *, void *),
                           void *user) {
  (void)cg::withModule(input_path, llvm::nulls(), [&](ModuleOp module) {
    module.getContext()->loadAllAvailableDialects();
    DenseMap<Operation *, size_t> numbers;
    module.walk([&](cg::aten::CallOp op) { numbers.try_emplace(op, numbers.size()); });
    for (auto function : module.getOps<func::FuncOp>())
      (void)cg::aten::lowerCalls(function, [&](cg::aten::CallOp op, StringRef reason) {
        on_refusal(numbers.at(op), reason.str().c_str(), user);
      });
    return success();
  });
}
