#include "cg/Analysis/Alternatives.h"
#include "cg/Analysis/Cudnn.h"
#include "cg/Driver/Driver.h"
#include "cg/Driver/cg_compiler.h"
#include "cg/Import/Aten.h"
#include "cg/Passes.h"
#include "cg/Support/Files.h"
#include "cg/Target/Plan.h"
#include "cg/Target/Report.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

static LogicalResult compile(const cg_job &job, ModuleOp module, raw_ostream &diagnostics) {
  llvm::json::Array remarks;
  ScopedDiagnosticHandler keepRemarks(module.getContext(), [&](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() != DiagnosticSeverity::Remark)
      return failure();
    std::string text = diagnostic.str();
    if (StringRef name = text; name.consume_front(cg::alternativeRemark)) {
      job.on_alternative(name.data(), name.size(), nullptr);
      return success();
    }
    if (!job.is_report)
      return failure();
    remarks.push_back(
        llvm::json::Object{{"text", text}, {"lines", cg::describeLines(diagnostic.getLocation())}});
    return success();
  });
  if (failed(cg::runPipeline(module, job.options, job.dump_folder)))
    return failure();

  cg::Weights weights;
  for (const cg_weight &weight : ArrayRef(job.weights, job.weight_count))
    weights[weight.argument] = {weight.is_state != 0, weight.offset, weight.data};
  FailureOr<cg::CompiledPlan> plan = cg::buildPlan(module, /*needsWeights=*/true, weights);
  if (failed(plan))
    return failure();
  auto write = [&](raw_ostream &os) {
    if (job.is_report) {
      llvm::json::Object program = cg::describeProgram(module);
      program["remarks"] = std::move(remarks);
      os << llvm::json::Value(std::move(program));
    } else {
      cg::writePlanFile(*plan, os);
    }
    return llvm::Error::success();
  };
  return cg::report(cg::writeFile(job.output_path, write), diagnostics);
}

int cg_compile(const cg_job *job, size_t *source_ops, cg_text_callback on_diagnostics, void *user) {
  std::string text;
  llvm::raw_string_ostream diagnostics(text);
  LogicalResult result = cg::withModule(job->input_path, diagnostics, [&](ModuleOp module) {
    *source_ops = 0;
    for (auto function : module.getOps<func::FuncOp>())
      *source_ops += llvm::range_size(function.getOps());
    return compile(*job, module, diagnostics);
  });
  if (!text.empty())
    on_diagnostics(text.data(), text.size(), user);
  return failed(result) ? 1 : 0;
}

void cg_list_aten_callees(void (*on_callee)(const char *, const char *, void *), void *user) {
  cg::aten::forEachCallee(
      [&](const char *callee, const char *signature) { on_callee(callee, signature, user); });
}

/// A call that needs a fixed value for a symbol would otherwise hide whether it is refused.
static LogicalResult substituteHints(ModuleOp module) {
  cg::SubstituteSizesOptions options;
  for (auto function : module.getOps<func::FuncOp>())
    if (options.sizes.empty())
      options.sizes = cg::getHints(cg::getSymbols(function));
  PassManager passes(module.getContext());
  passes.addPass(cg::createSubstituteSizes(options));
  return passes.run(module);
}

void cg_find_aten_refusals(const char *input_path, void (*on_refusal)(size_t, const char *, void *),
                           void *user) {
  (void)cg::withModule(input_path, llvm::nulls(), [&](ModuleOp module) {
    module.getContext()->loadAllAvailableDialects();
    if (failed(substituteHints(module)))
      return failure();
    DenseMap<Operation *, size_t> numbers;
    module.walk([&](cg::aten::CallOp op) { numbers.try_emplace(op, numbers.size()); });
    for (auto function : module.getOps<func::FuncOp>())
      (void)cg::aten::lowerCalls(function, [&](cg::aten::CallOp op, StringRef reason) {
        on_refusal(numbers.at(op), reason.str().c_str(), user);
      });
    return success();
  });
}

void cg_list_cudnn_limits(int operation,
                          void (*on_limit)(const char *, int64_t, int64_t, int64_t, void *),
                          void *user) {
  for (const cg::CudnnLimit &limit : cg::getCudnnLimits(static_cast<cg::CudnnOperation>(operation)))
    on_limit(limit.quantity, limit.min, limit.max, limit.multiple, user);
}
