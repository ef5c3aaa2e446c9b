// Runs LLVM's optimizer and code generator.

#include "Images.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"

#include <mutex>

using namespace llvm;

namespace cg {

std::unique_ptr<TargetMachine> createTargetMachine(StringRef triple, StringRef cpu,
                                                   StringRef features, CodeGenOptLevel level,
                                                   std::optional<CodeModel::Model> model) {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
  });
  std::string error;
  const Target *target = TargetRegistry::lookupTarget(Triple(triple), error);
  return std::unique_ptr<TargetMachine>(
      target->createTargetMachine(Triple(triple), cpu, features, {}, Reloc::Static, model, level));
}

void splitVectorAtomics(Function &kernel) {
  for (Instruction &instruction : make_early_inc_range(instructions(kernel))) {
    auto *atomic = dyn_cast<AtomicRMWInst>(&instruction);
    auto *vector = atomic ? dyn_cast<FixedVectorType>(atomic->getType()) : nullptr;
    if (!vector || !atomic->use_empty())
      continue;
    IRBuilder<> b(atomic);
    for (unsigned lane : seq(vector->getNumElements()))
      b.CreateAtomicRMW(
          atomic->getOperation(),
          b.CreateConstGEP1_32(vector->getElementType(), atomic->getPointerOperand(), lane),
          b.CreateExtractElement(atomic->getValOperand(), lane), MaybeAlign(),
          atomic->getOrdering(), atomic->getSyncScopeID());
    atomic->eraseFromParent();
  }
}

Expected<std::string> optimizeAndEmit(Module &module, TargetMachine &machine,
                                      OptimizationLevel level, CodeGenFileType type) {
  // The emitters have already chosen vectors and unrolling.
  PipelineTuningOptions tuning;
  tuning.LoopVectorization = tuning.LoopInterleaving = tuning.SLPVectorization =
      tuning.LoopUnrolling = false;
  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager components;
  ModuleAnalysisManager modules;
  PassBuilder builder(&machine, tuning);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  builder.buildPerModuleDefaultPipeline(level).run(module, modules);

  SmallString<0> image;
  raw_svector_ostream stream(image);
  legacy::PassManager passes;
  if (machine.addPassesToEmitFile(passes, stream, nullptr, type))
    return createStringError("LLVM cannot generate code for " + machine.getTargetTriple().str());
  passes.run(module);
  return std::string(image);
}

} // namespace cg
