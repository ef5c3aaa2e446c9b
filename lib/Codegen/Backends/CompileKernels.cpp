#include "Images.h"
#include "cg/Analysis/Gemms.h"
#include "cg/Dialect/CG/CGOps.h"
#include "cg/Passes.h"
#include "cg/Runtime/Progress.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/LLVMIR/Transforms/Passes.h"
#include "mlir/Dialect/Vector/Transforms/LoweringPatterns.h"
#include "mlir/Dialect/Vector/Transforms/VectorRewritePatterns.h"
#include "mlir/IR/Threading.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "llvm/IR/DebugInfo.h"
#include "llvm/Transforms/Utils/Cloning.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_COMPILEKERNELS
#include "cg/Passes.h.inc"

namespace {

struct Job {
  gpu::GPUFuncOp source;
  SmallVector<LaunchOp> launches;
  BinaryOp binary;
  /// The kernel alone, with the helpers of its module.
  gpu::GPUModuleOp isolated;
  bool needsPtx = false, needsHost = false;
};

/// A name that is valid in PTX and in C++.
std::string toIdentifier(StringRef name) {
  std::string identifier = name.empty() || !llvm::isAlpha(name.front()) ? "kernel_" : "";
  for (char character : name)
    identifier += llvm::isAlnum(character) ? character : '_';
  return identifier;
}

/// Reduces each op's location to one file and line, which is all that a line table holds. PTX
/// allows no quote or escape in a file's name.
void simplifyLocations(ModuleOp module) {
  DenseMap<StringAttr, StringAttr> names;
  module.walk<WalkOrder::PreOrder>([&](Operation *op) {
    auto place = op->getLoc()->findInstanceOf<FileLineColRange>();
    if (!place)
      return op->setLoc(op == module ? UnknownLoc::get(op->getContext())
                                     : op->getParentOp()->getLoc());
    StringAttr &name = names[place.getFilename()];
    if (!name) {
      std::string plain = place.getFilename().str();
      std::ranges::replace_if(
          plain, [](char each) { return !llvm::isPrint(each) || each == '"' || each == '\\'; },
          '?');
      name = StringAttr::get(op->getContext(), plain.empty() ? "?" : plain);
    }
    op->setLoc(FileLineColLoc::get(name, place.getStartLine(), place.getStartColumn()));
  });
}

/// Expands the ops that upstream's conversion to NVVM does not handle. That conversion also merges
/// equal blocks, and fails if ten rounds do not finish the job, so they are merged here first.
LogicalResult expand(ModuleOp kernels) {
  RewritePatternSet patterns(kernels.getContext());
  arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  vector::populateVectorTransferLoweringPatterns(patterns, /*maxTransferRank=*/1);
  vector::populateVectorMaskMaterializationPatterns(patterns, /*force32BitVectorIndices=*/false);
  FrozenRewritePatternSet frozen(std::move(patterns));
  return failableParallelForEach(
      kernels.getContext(), llvm::to_vector(kernels.getOps<gpu::GPUModuleOp>()),
      [&](gpu::GPUModuleOp kernel) {
        return applyPatternsGreedily(
            kernel, frozen, GreedyRewriteConfig().setMaxIterations(GreedyRewriteConfig::kNoLimit));
      });
}

/// Reports an op that was not lowered. The translation to LLVM IR would only blame the cast that
/// such an op leaves at the kernel's signature.
LogicalResult verifyLowered(gpu::GPUModuleOp kernel) {
  WalkResult walk = kernel.getBody()->walk([](Operation *op) -> WalkResult {
    if (isa<UnrealizedConversionCastOp>(op) ||
        isa_and_present<LLVM::LLVMDialect, NVVM::NVVMDialect>(op->getDialect()))
      return success();
    return op->emitError("unsupported op '") << op->getName() << "' in a kernel";
  });
  return failure(walk.wasInterrupted());
}

void addLowering(OpPassManager &passes) {
  OpPassManager &modules = passes.nest<gpu::GPUModuleOp>();
  modules.addPass(createConvertGpuOpsToNVVMOps({.useBarePtrCallConv = true}));
  // The conversion above leaves the integer functions of `math`, which libdevice lacks.
  modules.addPass(createConvertMathToLLVMPass());
  modules.addPass(createReconcileUnrealizedCastsPass());
  // Only line directives are emitted, since full debug information turns off ptxas's optimizations.
  passes.addPass(LLVM::createDIScopeForLLVMFuncOpPass(
      {.emissionKind = LLVM::DIEmissionKind::DebugDirectivesOnly}));
}

struct CompileKernels : impl::CompileKernelsBase<CompileKernels> {
  using Base::Base;

  std::string target;

  void getDependentDialects(DialectRegistry &registry) const override {
    OpPassManager passes;
    addLowering(passes);
    passes.getDependentDialects(registry);
  }

  void prepare(Job &job, SymbolTable &symbols, ModuleOp scratch) {
    OpBuilder builder(&getContext());
    Location loc = job.source.getLoc();
    ArrayRef<Size> sizes = job.launches.front().getSizeArguments();
    auto parameters = llvm::map_to_vector(job.launches.front().getBufferUses(), [&](BufferUse use) {
      Size bytes = getSpanBytes(use.getType());
      return bytes.getConstant().value_or(sizes.begin() - llvm::find(sizes, bytes) - 1);
    });
    job.binary =
        BinaryOp::create(builder, loc, builder.getStringAttr(toIdentifier(job.source.getName())),
                         builder.getDenseI64ArrayAttr(parameters),
                         job.source->getAttrOfType<ArrayAttr>(checksAttrName), nullptr, nullptr,
                         nullptr, job.source->getAttrOfType<DenseI64ArrayAttr>(earlyAttrName));
    if (Attribute maps = job.source->getAttr(tensorMapsAttrName))
      job.binary->setDiscardableAttr(tensorMapsAttrName, maps);
    StringAttr name = symbols.insert(job.binary);
    for (LaunchOp launch : job.launches) {
      bool onHost = isa<HostOp>(launch->getParentOp());
      job.needsPtx |= ptx && !onHost;
      job.needsHost |= host || onHost;
    }

    builder.setInsertionPointToEnd(scratch.getBody());
    job.isolated = gpu::GPUModuleOp::create(builder, loc, name);
    builder.setInsertionPointToEnd(job.isolated.getBody());
    for (Operation &op : *job.source->getBlock()) {
      auto function = dyn_cast<gpu::GPUFuncOp>(op);
      if (function == job.source)
        cast<gpu::GPUFuncOp>(builder.clone(op)).setName(name);
      else if (!function || !function.isKernel())
        builder.clone(op);
    }
  }

  LogicalResult compile(Job &job) {
    if (failed(verifyLowered(job.isolated)))
      return failure();
    llvm::LLVMContext context;
    std::unique_ptr<llvm::Module> module =
        translateModuleToLLVMIR(job.isolated, context, job.binary.getName());
    if (!module)
      return failure();
    if (auto blocks = job.source->getAttrOfType<IntegerAttr>(clusterAttrName))
      module->getFunction(job.binary.getName())
          ->addFnAttr(clusterAttribute, std::to_string(blocks.getInt()));
    auto take = [&](llvm::Expected<std::string> image, StringAttr attribute) -> LogicalResult {
      if (!image)
        return job.source.emitError("cannot compile the kernel: ")
               << llvm::toString(image.takeError());
      job.binary->setAttr(attribute, StringAttr::get(&getContext(), *image));
      return success();
    };
    if (job.needsHost) {
      SmallVector<int64_t> bytes(job.binary.getParameters());
      // The sizes follow the buffers, and are no pointers.
      for (int64_t &entry : bytes)
        entry -= entry < 0 ? std::ssize(bytes) : 0;
      bytes.append(job.launches.front().getSizeArguments().size(), 0);
      bytes.push_back(
          job.binary.getChecks() ? 4 * static_cast<int64_t>(job.binary.getChecks()->size()) : 0);
      std::unique_ptr<llvm::Module> copy = llvm::CloneModule(*module);
      llvm::StripDebugInfo(*copy);
      if (failed(take(compileToHostObject(*copy, job.binary.getName(), bytes),
                      job.binary.getHostAttrName())))
        return failure();
    }
    if (!job.needsPtx)
      return success();
    job.binary.setChip(StringRef(target));
    // The stages that TMA fills take more than the 48 KiB that may be static.
    if (job.binary->hasAttr(tensorMapsAttrName))
      job.binary->setDiscardableAttr(
          sharedBytesAttrName,
          Builder(&getContext())
              .getI64IntegerAttr(static_cast<int64_t>(makeSharedMemoryDynamic(*module))));
    return take(compileToPtx(*module, job.binary.getName(), target), job.binary.getPtxAttrName());
  }

  /// Runs before any pass of the pipeline, so a wrong chip is reported at once.
  LogicalResult initialize(MLIRContext *context) override {
    target = findTarget(chip);
    if (target.empty())
      return emitError(UnknownLoc::get(context), "unknown chip '")
             << chip << "': give sm_80 or a newer one, such as sm_90";
    return success();
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    SymbolTableCollection tables;
    llvm::MapVector<Operation *, Job> jobs;
    module.walk([&](LaunchOp launch) {
      if (auto function =
              tables.lookupNearestSymbolFrom<gpu::GPUFuncOp>(launch, launch.getKernel())) {
        jobs[function].source = function;
        jobs[function].launches.push_back(launch);
      }
    });

    auto scratch = ModuleOp::create(module.getLoc());
    module.push_back(scratch);
    for (auto &[function, job] : jobs)
      prepare(job, tables.getSymbolTable(module), scratch);
    if (failed(expand(scratch)))
      return signalPassFailure();
    simplifyLocations(scratch);
    OpPassManager lowering(ModuleOp::getOperationName());
    addLowering(lowering);
    Progress progress;
    if (failed(runPipeline(lowering, scratch)) ||
        failed(failableParallelForEach(&getContext(), jobs, [&](auto &entry) {
          progress.count("compiling kernel", jobs.size());
          return compile(entry.second);
        })))
      return signalPassFailure();

    scratch.erase();
    for (auto &[function, job] : jobs)
      for (LaunchOp launch : job.launches)
        launch.setKernelAttr(SymbolRefAttr::get(job.binary));
    for (auto container : llvm::make_early_inc_range(module.getOps<gpu::GPUModuleOp>()))
      container.erase();
  }
};

} // namespace
} // namespace cg
