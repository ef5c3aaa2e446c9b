#include "Images.h"
#include "cg/Builders/Assembly.h"
#include "cg/Support/Chips.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/Transforms/IPO/Internalize.h"

using namespace llvm;

namespace cg {

static constexpr StringLiteral triple = "nvptx64-nvidia-cuda";
static constexpr unsigned globalAddressSpace = 1;

alignas(4) static constexpr unsigned char libdevice[] = {
#embed "libdevice.10.bc"
};

std::string findTarget(StringRef chip) {
  constexpr unsigned oldest = 80, beyondAny = 1000;
  std::unique_ptr<TargetMachine> machine =
      createTargetMachine(triple, "", "", CodeGenOptLevel::None);
  auto isKnown = [&](StringRef name) {
    return machine->getMCSubtargetInfo()->isCPUStringValid(name);
  };
  unsigned architecture = getArchitecture(chip);
  if (architecture < oldest || architecture >= beyondAny)
    return "";
  if (isKnown(chip))
    return chip.str();
  // A suffix, as in sm_90a, asks for instructions that no other chip has.
  if (chip != "sm_" + std::to_string(architecture))
    return "";
  while (!isKnown("sm_" + std::to_string(architecture)))
    --architecture;
  return "sm_" + std::to_string(architecture);
}

static Error linkLibdevice(Module &module) {
  MemoryBufferRef buffer(StringRef(reinterpret_cast<const char *>(libdevice), sizeof(libdevice)),
                         "libdevice");
  Expected<std::unique_ptr<Module>> library = getLazyBitcodeModule(buffer, module.getContext());
  if (!library)
    return library.takeError();
  (*library)->setTargetTriple(module.getTargetTriple());
  (*library)->setDataLayout(module.getDataLayout());
  if (Linker::linkModules(module, std::move(*library), Linker::LinkOnlyNeeded))
    return createStringError("cannot link libdevice");
  // libdevice asks whether square roots must be exact, and LLVM would answer no.
  if (Function *query = module.getFunction("__nvvm_reflect"))
    for (User *call : make_early_inc_range(query->users()))
      if (StringRef name;
          getConstantStringInfo(call->getOperand(0), name) && name == "__CUDA_PREC_SQRT") {
        call->replaceAllUsesWith(ConstantInt::get(call->getType(), 1));
        cast<Instruction>(call)->eraseFromParent();
      }
  return Error::success();
}

/// From sm_90, one instruction adds two or four floats to global memory. LLVM would loop on a
/// compare-and-swap.
static void selectVectorAtomics(Function &kernel) {
  for (Instruction &instruction : make_early_inc_range(instructions(kernel))) {
    auto *atomic = dyn_cast<AtomicRMWInst>(&instruction);
    auto *vector = atomic ? dyn_cast<FixedVectorType>(atomic->getType()) : nullptr;
    if (!vector || !atomic->use_empty() || atomic->getOperation() != AtomicRMWInst::FAdd ||
        !vector->getElementType()->isFloatTy() || atomic->getPointerAddressSpace() != 0 ||
        !is_contained({2U, 4U}, vector->getNumElements()))
      continue;
    IRBuilder<> b(atomic);
    SmallVector<Value *> operands{
        b.CreateAddrSpaceCast(atomic->getPointerOperand(), b.getPtrTy(globalAddressSpace))};
    for (unsigned lane : seq(vector->getNumElements()))
      operands.push_back(b.CreateExtractElement(atomic->getValOperand(), lane));
    auto *type =
        FunctionType::get(b.getVoidTy(), map_to_vector(operands, std::mem_fn(&Value::getType)),
                          /*isVarArg=*/false);
    bool hasTwo = vector->getNumElements() == 2;
    b.CreateCall(InlineAsm::get(type,
                                hasTwo
                                    ? "red.relaxed.gpu.global.add.v2.f32 [$0], {$1, $2};"
                                    : "red.relaxed.gpu.global.add.v4.f32 [$0], {$1, $2, $3, $4};",
                                hasTwo ? "l,f,f,~{memory}" : "l,f,f,f,f,~{memory}",
                                /*hasSideEffects=*/true),
                 operands);
    atomic->eraseFromParent();
  }
}

/// LLVM ignores `nontemporal`. A load with `.cs` is the first to leave the caches.
static void selectStreamingLoads(Function &kernel) {
  constexpr unsigned words = 4, bytes = 16;
  for (Instruction &instruction : make_early_inc_range(instructions(kernel))) {
    auto *load = dyn_cast<LoadInst>(&instruction);
    if (!load || !load->hasMetadata(LLVMContext::MD_nontemporal) || load->getAlign() < bytes ||
        kernel.getDataLayout().getTypeStoreSize(load->getType()) != bytes)
      continue;
    IRBuilder<> b(load);
    Value *address =
        b.CreateAddrSpaceCast(load->getPointerOperand(), b.getPtrTy(globalAddressSpace));
    auto *type = StructType::get(b.getContext(), SmallVector<Type *>(words, b.getInt32Ty()));
    CallInst *call =
        b.CreateCall(InlineAsm::get(FunctionType::get(type, address->getType(), /*isVarArg=*/false),
                                    "ld.global.cs.v4.b32 {$0, $1, $2, $3}, [$4];", "=r,=r,=r,=r,l",
                                    /*hasSideEffects=*/true),
                     address);
    Value *vector = PoisonValue::get(FixedVectorType::get(b.getInt32Ty(), words));
    for (unsigned word : seq(words))
      vector = b.CreateInsertElement(vector, b.CreateExtractValue(call, word), word);
    load->replaceAllUsesWith(b.CreateBitCast(vector, load->getType()));
    load->eraseFromParent();
  }
}

/// Gives the kernel a parameter for each tensor map. The hardware reads those in place.
static void addTensorMaps(Function &kernel, Function &lookup) {
  constexpr uint64_t mapBytes = 128, mapAlignment = 64;
  LLVMContext &context = kernel.getContext();
  auto getNumber = [](User *call) {
    return cast<ConstantInt>(call->getOperand(0))->getZExtValue();
  };
  SmallVector<Type *> types(kernel.getFunctionType()->params());
  for (User *call : lookup.users())
    types.resize(std::max(types.size(), kernel.arg_size() + getNumber(call) + 1),
                 PointerType::getUnqual(context));
  Function *wider =
      Function::Create(FunctionType::get(kernel.getReturnType(), types, /*isVarArg=*/false),
                       kernel.getLinkage(), "", kernel.getParent());
  wider->copyAttributesFrom(&kernel);
  wider->copyMetadata(&kernel, /*Offset=*/0);
  wider->takeName(&kernel);
  wider->splice(wider->begin(), &kernel);
  for (auto [old, argument] : zip(kernel.args(), wider->args()))
    old.replaceAllUsesWith(&argument);
  for (Argument &map : drop_begin(wider->args(), kernel.arg_size())) {
    map.addAttr(
        Attribute::getWithByValType(context, ArrayType::get(Type::getInt8Ty(context), mapBytes)));
    map.addAttr(Attribute::getWithAlignment(context, Align(mapAlignment)));
    map.addAttr(Attribute::get(context, "nvvm.grid_constant"));
  }
  for (User *call : make_early_inc_range(lookup.users())) {
    call->replaceAllUsesWith(wider->getArg(kernel.arg_size() + getNumber(call)));
    cast<Instruction>(call)->eraseFromParent();
  }
  kernel.eraseFromParent();
}

uint64_t makeSharedMemoryDynamic(Module &module) {
  constexpr unsigned sharedAddressSpace = 3;
  Type *byte = Type::getInt8Ty(module.getContext());
  auto *all = new GlobalVariable(module, ArrayType::get(byte, 0), /*isConstant=*/false,
                                 GlobalValue::ExternalLinkage, nullptr, "cg_shared", nullptr,
                                 GlobalValue::NotThreadLocal, sharedAddressSpace);
  uint64_t bytes = 0;
  for (GlobalVariable &global : make_early_inc_range(module.globals())) {
    if (global.getAddressSpace() != sharedAddressSpace || &global == all)
      continue;
    all->setAlignment(std::max(all->getAlign().valueOrOne(), global.getAlign().valueOrOne()));
    bytes = alignTo(bytes, global.getAlign().valueOrOne());
    global.replaceAllUsesWith(ConstantExpr::getGetElementPtr(
        byte, all, ConstantInt::get(Type::getInt64Ty(module.getContext()), bytes)));
    bytes += module.getDataLayout().getTypeAllocSize(global.getValueType());
    global.eraseFromParent();
  }
  return bytes;
}

Expected<std::string> compileToPtx(Module &module, StringRef kernel, StringRef chip) {
  // PTX 9.0 is that of CUDA 13.0, the oldest driver that the runtime accepts.
  std::unique_ptr<TargetMachine> machine =
      createTargetMachine(triple, chip, "+ptx90", CodeGenOptLevel::Aggressive);
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());

  if (Function *lookup = module.getFunction(tensorMapFunction); lookup && !lookup->use_empty())
    addTensorMaps(*module.getFunction(kernel), *lookup);
  if (getArchitecture(chip) >= 90)
    selectVectorAtomics(*module.getFunction(kernel));
  selectStreamingLoads(*module.getFunction(kernel));
  splitVectorAtomics(*module.getFunction(kernel));
  if (any_of(module, [](Function &function) { return function.getName().starts_with("__nv_"); }))
    if (Error error = linkLibdevice(module))
      return error;
  internalizeModule(module, [&](const GlobalValue &value) { return value.getName() == kernel; });
  return optimizeAndEmit(module, *machine, OptimizationLevel::O3, CodeGenFileType::AssemblyFile);
}

} // namespace cg
