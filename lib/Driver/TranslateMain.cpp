#include "cg/Driver/Driver.h"
#include "cg/Driver/cg_compiler.h"
#include "cg/Support/Files.h"
#include "cg/Target/Plan.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"

using namespace llvm;

namespace {

enum class Format : uint8_t { Plan, Cpp, Ptx, Dot };

Error write(const cg::CompiledPlan &plan, Format format, StringRef path) {
  if (format == Format::Cpp && path == "-")
    return cg::writeFile(path, [&](raw_ostream &os) { return cg::writeCppSource(plan, os); });
  if (format == Format::Cpp)
    return cg::writeCppProject(plan, path);
  auto writer = format == Format::Plan  ? cg::writePlanFile
                : format == Format::Ptx ? cg::writePtx
                                        : cg::writeDot;
  return cg::writeFile(path, [&](raw_ostream &os) {
    writer(plan, os);
    return Error::success();
  });
}

Error translateSaved(StringRef input, StringRef entry, Format format, StringRef output) {
  if (format == Format::Plan)
    return createFileError(input, createStringError("the file is a plan already"));
  Expected<cg::SavedPlan> saved = cg::SavedPlan::read(input);
  if (!saved)
    return saved.takeError();
  Expected<cg::CompiledPlan> plan = saved->getEntry(entry);
  return plan ? write(*plan, format, output) : plan.takeError();
}

} // namespace

int cg_translate_main(int argc, char **argv) {
  InitLLVM signals(argc, argv);
  cl::OptionCategory category("Options");
  cl::opt<std::string> input(cl::Positional,
                             cl::desc("<output of cg-opt --cg-pipeline, or a plan>"), cl::init("-"),
                             cl::cat(category));
  cl::opt<std::string> output("o", cl::desc("Output file, or folder for --cg-to-cpp"),
                              cl::value_desc("path"), cl::init("-"), cl::cat(category));
  cl::opt<Format> format(
      cl::desc("What to write:"), cl::Required, cl::cat(category),
      cl::values(clEnumValN(Format::Plan, "cg-to-plan", "A plan, for cg-run and the runtime"),
                 clEnumValN(Format::Cpp, "cg-to-cpp",
                            "A C++ project; without -o, only its graph-building source"),
                 clEnumValN(Format::Ptx, "cg-to-ptx", "The PTX of every kernel"),
                 clEnumValN(Format::Dot, "cg-to-dot", "The graphs, for Graphviz")));
  cl::opt<std::string> entry("entry", cl::desc("The entry, if the input is a plan with several"),
                             cl::value_desc("name"), cl::cat(category));
  cl::HideUnrelatedOptions(category);
  cl::ParseCommandLineOptions(argc, argv, "cg-translate: exports compiled cg IR\n");

  if (cg::SavedPlan::isPlanFile(input))
    return failed(cg::report(translateSaved(input, entry, format, output), errs())) ? EXIT_FAILURE
                                                                                    : EXIT_SUCCESS;
  if (!entry.empty()) {
    errs() << "error: --entry is for a plan; for IR, give the option entry= to --cg-pipeline\n";
    return EXIT_FAILURE;
  }
  LogicalResult result = cg::withModule(input, errs(), [&](mlir::ModuleOp module) {
    bool isRunnable = format == Format::Plan || (format == Format::Cpp && output != "-");
    FailureOr<cg::CompiledPlan> plan = cg::buildPlan(module, /*needsWeights=*/isRunnable);
    return failed(plan) ? failure() : cg::report(write(*plan, format, output), errs());
  });
  return failed(result) ? EXIT_FAILURE : EXIT_SUCCESS;
}
