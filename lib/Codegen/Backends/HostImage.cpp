// Rewrites an NVVM kernel for the CPU, so that the host device tests the code that a GPU would run.
// Each thread becomes a coroutine that suspends at barriers and shuffles.

#include "HostThread.h"
#include "Images.h"
#include "cg/Builders/Assembly.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/ReplaceConstant.h"
#include "llvm/Transforms/Utils/Cloning.h"

using namespace llvm;
using cg::host::Thread;

namespace cg {
namespace {

constexpr unsigned sharedAddressSpace = 3;

class HostRewriter {
public:
  HostRewriter(Module &module, Function &kernel)
      : module(module), kernel(kernel), thread(module), b(thread.b) {}

  Error run(ArrayRef<int64_t> bytes) {
    if (Error error = inlineHelpers())
      return error;
    dissolveDescriptors();
    splitVectorAtomics(kernel);
    exportClusterSize();
    thread.createEntry(kernel, bytes);
    if (Error error = placeSharedMemory())
      return error;
    // Rewriting splits blocks, so the instructions are listed first.
    for (Instruction *instruction : to_vector(make_pointer_range(instructions(thread.entry)))) {
      b.SetInsertPoint(instruction);
      if (auto *call = dyn_cast<CallInst>(instruction)) {
        if (Error error = rewriteGpuInstruction(thread, *call))
          return error;
      } else if (isa<ReturnInst>(instruction) && instruction->getParent() != thread.exit) {
        b.CreateBr(thread.finish);
        instruction->eraseFromParent();
      } else if (isSharedOffset(*instruction)) {
        Value *start = b.CreateLoad(b.getInt64Ty(), thread.getField(offsetof(Thread, shared)));
        Value *own = b.CreatePtrToInt(instruction->getOperand(0), b.getInt64Ty());
        instruction->replaceAllUsesWith(b.CreateTrunc(b.CreateSub(own, start), b.getInt32Ty()));
      } else if (auto *address = dyn_cast<GetElementPtrInst>(instruction)) {
        // A bad address must reach its check as a number, not as poison.
        address->setNoWrapFlags(GEPNoWrapFlags::none());
      } else {
        thread.checkAccess(*instruction);
      }
    }
    thread.createExits();
    return Error::success();
  }

private:
  /// A GPU's addresses in shared memory fit into 32 bits.
  static bool isSharedOffset(Instruction &instruction) {
    auto *cast = dyn_cast<PtrToIntInst>(&instruction);
    return cast && cast->getPointerAddressSpace() == sharedAddressSpace &&
           cast->getType()->isIntegerTy(32);
  }

  void exportWord(StringRef name, uint32_t value) {
    auto *word = cast<GlobalVariable>(module.getOrInsertGlobal(name, b.getInt32Ty()));
    word->setInitializer(b.getInt32(value));
    word->setConstant(true);
  }

  Error inlineHelpers() {
    for (int depth = 0; depth < 64; ++depth) {
      SmallVector<CallInst *> calls;
      for (Instruction &instruction : instructions(kernel))
        if (auto *call = dyn_cast<CallInst>(&instruction))
          if (call->getCalledFunction() && !call->getCalledFunction()->isDeclaration())
            calls.push_back(call);
      if (calls.empty())
        return Error::success();
      InlineFunctionInfo info;
      for (CallInst *call : calls)
        InlineFunction(*call, info);
    }
    return createStringError("the host device cannot run recursive functions");
  }

  /// Takes pointers out of memref descriptors, so that each access can be traced to its buffer.
  void dissolveDescriptors() {
    for (Instruction &instruction : instructions(kernel))
      if (auto *extraction = dyn_cast<ExtractValueInst>(&instruction))
        if (Value *field =
                FindInsertedValue(extraction->getAggregateOperand(), extraction->getIndices()))
          extraction->replaceAllUsesWith(field);
  }

  void exportClusterSize() {
    uint32_t blocks = 1;
    if (kernel.getFnAttribute(clusterAttribute).getValueAsString().getAsInteger(10, blocks))
      return;
    thread.clusterBlocks = blocks;
    exportWord(host::clusterSymbol, blocks);
  }

  Error placeSharedMemory() {
    uint64_t offset = 0;
    b.SetInsertPoint(thread.prologue->getTerminator());
    for (GlobalVariable &global : make_early_inc_range(module.globals())) {
      if (global.getAddressSpace() != sharedAddressSpace)
        continue;
      uint64_t size = module.getDataLayout().getTypeAllocSize(global.getValueType());
      offset = alignTo(offset, global.getAlign().valueOrOne());
      Value *base = b.CreateLoad(global.getType(), thread.getField(offsetof(Thread, shared)));
      Value *start = b.CreateConstGEP1_64(b.getInt8Ty(), base, offset);
      convertUsersOfConstantsToInstructions({&global});
      global.replaceAllUsesWith(start);
      global.eraseFromParent();
      thread.extents[start] = {host::sharedMemoryArgument, b.getInt64(size)};
      offset = alignTo(offset + size, 16);
    }
    if (offset > host::sharedMemoryBytes)
      exportWord(host::sharedBytesSymbol, offset);
    return offset <= (usesHopper ? host::maxSharedMemoryBytes : host::sharedMemoryBytes)
               ? Error::success()
               : createStringError("the kernel takes over 48 KiB of shared memory");
  }

  Module &module;
  Function &kernel;
  HostThread thread;
  IRBuilder<> &b;
  bool usesHopper = module.getFunction(tensorMapFunction) != nullptr;
};

} // namespace

Expected<std::string> compileToHostObject(Module &module, StringRef kernel,
                                          ArrayRef<int64_t> bytes) {
  // The loader may map an image's sections more than 2 GiB apart, so addresses must be absolute.
  std::unique_ptr<TargetMachine> machine = createTargetMachine(
      "x86_64-unknown-linux-gnu", "x86-64-v2", "", CodeGenOptLevel::Less, CodeModel::Large);
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());
  if (Error error = HostRewriter(module, *module.getFunction(kernel)).run(bytes))
    return error;
  // libdevice names its functions after those of the C library.
  for (Function &function : module)
    if (StringRef name = function.getName(); name.consume_front("__nv_"))
      function.setName(name.str());
  return optimizeAndEmit(module, *machine, OptimizationLevel::O1, CodeGenFileType::ObjectFile);
}

} // namespace cg
