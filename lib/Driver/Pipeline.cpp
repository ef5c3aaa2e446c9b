// The phases of the compiler. Each can be run by its own flag, on the output of the one before.

#include "cg/Driver/Driver.h"
#include "cg/Passes.h"
#include "cg/Support/Chips.h"
#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Conversion/VectorToSCF/VectorToSCF.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Linalg/Passes.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

#include <mutex>

using namespace mlir;

namespace cg {
namespace {

struct Options : PassPipelineOptions<Options> {
  Option<std::string> chip{*this, "chip", llvm::cl::desc("The oldest GPU to run on"),
                           llvm::cl::init("sm_80")};
  Option<unsigned> multiprocessors{*this, "multiprocessors",
                                   llvm::cl::desc("The size of the GPU to tune for")};
  Option<std::string> entry{*this, "entry",
                            llvm::cl::desc("The function to compile, among several")};
  ListOption<std::string> shapes{
      *this, "shapes",
      llvm::cl::desc("To fix a model's ? sizes: a shape such as 2x3, or scalar, for each input")};
  ListOption<int64_t> sizes{*this, "sizes",
                            llvm::cl::desc("To fix a function's symbols: a value for each")};
  Option<bool> tf32{*this, "tf32",
                    llvm::cl::desc("Let libraries round f32 inputs to TensorFloat-32")};
  Option<bool> products{
      *this, "products",
      llvm::cl::desc("Generate matmuls and convolutions where they beat library calls"),
      llvm::cl::init(true)};
  ListOption<std::string> alternatives{
      *this, "alternatives", llvm::cl::desc("The close calls to decide the other way, or none")};
  Option<bool> ptx{*this, "ptx", llvm::cl::desc("Generate GPU code"), llvm::cl::init(true)};
  Option<bool> host{*this, "host", llvm::cl::desc("Generate code for the host device"),
                    llvm::cl::init(true)};
  Option<bool> remarks{*this, "remarks",
                       llvm::cl::desc("Remark on host values, and on each refusal to fuse")};
  Option<std::string> dump{*this, "dump", llvm::cl::desc("A folder for the IR after each phase")};

  /// Without either option the plan may run anywhere, and the passes' default holds.
  unsigned getMultiprocessors() const {
    return multiprocessors > 0 || !chip.hasValue() ? multiprocessors
                                                   : getTypicalMultiprocessors(chip);
  }
};

void addCleanup(OpPassManager &passes) {
  passes.addPass(createCanonicalizerPass());
  passes.addPass(createCSEPass());
}

void addDump(OpPassManager &module, const Options &options, StringRef name) {
  if (!options.dump.empty())
    module.addPass(createDump({.path = (options.dump + "/" + name + ".mlir").str()}));
}

void addTensorsPhase(OpPassManager &module, const Options &options) {
  module.addPass(createSelectEntry({.entry = options.entry}));
  if (!options.alternatives.empty())
    module.addPass(createTakeAlternatives({.names = llvm::to_vector(options.alternatives)}));
  module.addPass(createSubstituteSizes(
      {.sizes = llvm::to_vector(options.sizes), .shapes = llvm::to_vector(options.shapes)}));
  module.addPass(createVerifyInput());
  module.addPass(createExpandRoundingModes());
  module.addPass(createImportTorch());
  OpPassManager &entry = module.nest<func::FuncOp>();
  entry.addPass(createSpecializeShapes({.shapes = llvm::to_vector(options.shapes)}));
  entry.addPass(createLowerAten());
  entry.addPass(createCanonicalizeInput());
  module.addPass(createLowerGlobals());
  module.addNestedPass<func::FuncOp>(createSplitComplex());
  module.addPass(createOutlineControlFlow());
  module.addNestedPass<func::FuncOp>(createImportLinalg());
  module.addPass(createVerifyTensors());
  OpPassManager &passes = module.nest<func::FuncOp>();
  passes.addPass(createRaiseAttention());
  passes.addPass(createSimplifyRoutines());
  passes.addPass(createSelectLibraries({.tf32 = options.tf32}));
  passes.addPass(createSimplifyConvolutions());
  passes.addPass(createSimplifySoftmax());
  // This folds batches that share a matrix into rows, which the next two passes count.
  addCleanup(passes);
  if (options.products)
    passes.addPass(createGenerateProducts());
  passes.addPass(createPadProducts());
  addCleanup(passes);
  module.addPass(createVerifyTensors());
  addDump(module, options, "1-tensors");
}

void addPlacedPhase(OpPassManager &module, const Options &options) {
  OpPassManager &passes = module.nest<func::FuncOp>();
  passes.addPass(createLegalizeConstants({.remarks = options.remarks}));
  passes.addPass(createFoldConstants());
  passes.addPass(createAssignLayouts());
  if (options.products) {
    passes.addPass(createTileProducts({.multiprocessors = options.getMultiprocessors()}));
    passes.addPass(createGenerateStencils());
    passes.addPass(createGenerateGemms(
        {.multiprocessors = options.getMultiprocessors(), .chip = options.chip}));
    passes.addPass(createFuseConvolutions({.chip = options.chip}));
  }
  passes.addPass(createSplitScans({.multiprocessors = options.getMultiprocessors()}));
  passes.addPass(createSplitReductions(
      {.multiprocessors = options.getMultiprocessors(), .chip = options.chip}));
  passes.addPass(createFormCaptures());
  module.addPass(createVerifyPlaced());
  addDump(module, options, "2-placed");
}

void addFusedPhase(OpPassManager &module, const Options &options) {
  module.addNestedPass<func::FuncOp>(createFuse({.remarks = options.remarks}));
  module.addNestedPass<func::FuncOp>(createUpdateInPlace());
  module.addNestedPass<func::FuncOp>(createLiftDrawNumbers());
  module.addPass(createVerifyFused());
  addDump(module, options, "3-fused");
}

void addCommandsPhase(OpPassManager &module, const Options &options) {
  module.addPass(createBufferize());
  module.addNestedPass<func::FuncOp>(createStreamsToDependencies());
  module.addNestedPass<func::FuncOp>(createVerifyCommands());
  module.addNestedPass<func::FuncOp>(createSchedule());
  module.addNestedPass<func::FuncOp>(createOrderCommands());
  module.addPass(createPlanPools());
  module.addNestedPass<func::FuncOp>(createCheckRaces());
  module.addPass(createVerifyScheduled());
  addDump(module, options, "4-commands");
}

void addKernelsPhase(OpPassManager &module, const Options &options) {
  // Until the next pass, all kernels are written by hand, and may use more of upstream's dialects.
  OpPassManager &written = module.nest<gpu::GPUModuleOp>();
  written.addPass(createConvertLinalgToLoopsPass());
  written.addPass(createConvertVectorToSCFPass());
  written.addPass(memref::createExpandStridedMetadataPass());
  written.addPass(createLowerAffinePass());
  module.addPass(
      createEmitKernels({.multiprocessors = options.getMultiprocessors(), .chip = options.chip}));
  module.addNestedPass<gpu::GPUModuleOp>(createCSEPass());
  module.addPass(createBatchLaunches({.multiprocessors = options.getMultiprocessors()}));
  module.addPass(createOverlapLaunches({.chip = options.chip}));
  module.addNestedPass<func::FuncOp>(createCheckRaces());
  module.addPass(createLowerChecks());
  addDump(module, options, "5-kernels");
  module.addPass(
      createCompileKernels({.chip = options.chip, .ptx = options.ptx, .host = options.host}));
  module.addPass(createVerifyKernels());
  addDump(module, options, "6-compiled");
}

struct Phase {
  const char *flag, *summary;
  void (*add)(OpPassManager &, const Options &);
};

constexpr std::array phases{
    Phase{"cg-phase-tensors", "Phase 1: import into the normal form", addTensorsPhase},
    Phase{"cg-phase-placed", "Phase 2: legalize constants, assign layouts, form captures",
          addPlacedPhase},
    Phase{"cg-phase-fused", "Phase 3: group ops into kernels", addFusedPhase},
    Phase{"cg-phase-commands", "Phase 4: bufferize, schedule, plan pools, check for races",
          addCommandsPhase},
    Phase{"cg-phase-kernels", "Phase 5: emit and compile kernels", addKernelsPhase}};

void addPipeline(OpPassManager &module, const Options &options) {
  module.addPass(createSelectEntry({.entry = options.entry, .required = true}));
  for (const Phase &phase : phases)
    phase.add(module, options);
}

} // namespace

LogicalResult runPipeline(ModuleOp module, StringRef options, StringRef dumpFolder) {
  Options parsed;
  if (failed(parsed.parseFromString(options, llvm::nulls())))
    return emitError(UnknownLoc::get(module.getContext()), "invalid options '") << options << "'";
  parsed.dump = dumpFolder.str();
  PassManager passes(module.getContext());
  addPipeline(passes, parsed);
  showProgress(passes);
  nameSilentFailures(passes);
  return passes.run(module);
}

void registerPassesAndPipelines() {
  static std::once_flag registered;
  std::call_once(registered, [] {
    registerCGPasses();
    registerCanonicalizerPass();
    registerCSEPass();
    for (const Phase &phase : phases)
      PassPipelineRegistration<Options>(phase.flag, phase.summary, phase.add);
    PassPipelineRegistration<Options>(
        "cg-pipeline", "All phases, from linalg or cg IR to the input of cg-translate",
        addPipeline);
  });
}

} // namespace cg
