#include "cg/Driver/Driver.h"
#include "cg/Driver/cg_compiler.h"
#include "cg/Support/Files.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"

using namespace mlir;

/// The whole pipeline's output goes to cg-translate, whose errors and plans should name the model's
/// lines, not those of that output.
static void printLocationsAfterPipeline(ArrayRef<char *> arguments) {
  llvm::cl::Option *locations = llvm::cl::getRegisteredOptions().lookup("mlir-print-debuginfo");
  auto isPipeline = [](StringRef argument) {
    return argument.ltrim('-').split('=').first == "cg-pipeline";
  };
  if (locations->getNumOccurrences() == 0 && llvm::any_of(arguments, isPipeline))
    locations->addOccurrence(0, locations->ArgStr, "true");
}

int cg_opt_main(int argc, char **argv) {
  llvm::InitLLVM signals(argc, argv);
  DialectRegistry registry;
  cg::registerDialects(registry);
  cg::registerPassesAndPipelines();
  auto [inputPath, outputPath] =
      registerAndParseCLIOptions(argc, argv, "cg-opt: runs cg's passes\n", registry);
  printLocationsAfterPipeline({argv, argv + argc});
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  config.setPassPipelineSetupFn([given = config](PassManager &passes) {
    cg::showProgress(passes);
    cg::nameSilentFailures(passes);
    return given.setupPassPipeline(passes);
  });
  if (config.shouldShowDialects() || config.shouldListPasses())
    return asMainReturnCode(MlirOptMain(argc, argv, inputPath, outputPath, registry));

  llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>> input = cg::readInput(inputPath);
  if (!input)
    return asMainReturnCode(cg::report(input.takeError(), llvm::errs()));
  // The output file changes only on success. A failed run has printed its own diagnostics.
  LogicalResult result = success();
  llvm::Error error = cg::writeFile(outputPath, [&](raw_ostream &os) {
    result = MlirOptMain(os, llvm::MemoryBuffer::getMemBuffer(**input), registry, config);
    return failed(result) ? llvm::createStringError("") : llvm::Error::success();
  });
  if (succeeded(result))
    return asMainReturnCode(cg::report(std::move(error), llvm::errs()));
  llvm::consumeError(std::move(error));
  cg::explainSyntax(**input, llvm::errs());
  return EXIT_FAILURE;
}
