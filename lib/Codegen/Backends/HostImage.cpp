// Rewrites an NVVM kernel for the CPU, so that the host device tests the code that a GPU would run.
// Each thread becomes a coroutine that suspends at barriers and shuffles.

#include "Images.h"
#include "cg/Builders/Assembly.h"
#include "cg/Runtime/HostKernel.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/ReplaceConstant.h"
#include "llvm/Transforms/Utils/Cloning.h"

using namespace llvm;
using cg::host::Thread;
using cg::host::ThreadState;

namespace cg {
namespace {

constexpr unsigned sharedAddressSpace = 3, maxSlots = 144;

class HostRewriter {
public:
  HostRewriter(Module &module, Function &kernel)
      : module(module), kernel(kernel), b(module.getContext()) {}

  Error run(ArrayRef<int64_t> bytes) {
    if (Error error = inlineHelpers())
      return error;
    dissolveDescriptors();
    splitVectorAtomics(kernel);
    exportClusterSize();
    createEntry(bytes);
    if (Error error = placeSharedMemory())
      return error;
    // Rewriting splits blocks, so the instructions are listed first.
    for (Instruction *instruction : to_vector(make_pointer_range(instructions(entry)))) {
      b.SetInsertPoint(instruction);
      if (auto *call = dyn_cast<CallInst>(instruction)) {
        if (Error error = rewriteCall(*call))
          return error;
      } else if (isa<ReturnInst>(instruction) && instruction->getParent() != exit) {
        b.CreateBr(finish);
        instruction->eraseFromParent();
      } else if (isSharedOffset(*instruction)) {
        Value *start = b.CreateLoad(b.getInt64Ty(), getField(offsetof(Thread, shared)));
        Value *own = b.CreatePtrToInt(instruction->getOperand(0), b.getInt64Ty());
        instruction->replaceAllUsesWith(b.CreateTrunc(b.CreateSub(own, start), b.getInt32Ty()));
      } else if (auto *address = dyn_cast<GetElementPtrInst>(instruction)) {
        // A bad address must reach its check as a number, not as poison.
        address->setNoWrapFlags(GEPNoWrapFlags::none());
      } else {
        checkAccess(*instruction);
      }
    }
    createExits();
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
    clusterBlocks = blocks;
    exportWord(host::clusterSymbol, blocks);
  }

  Value *getField(size_t offset) {
    return b.CreateConstGEP1_64(b.getInt8Ty(), entry->getArg(1), offset);
  }
  Value *loadWord(size_t offset) { return b.CreateLoad(b.getInt32Ty(), getField(offset)); }
  void storeWord(size_t offset, Value *word) { b.CreateStore(word, getField(offset)); }
  void setState(ThreadState state) {
    storeWord(offsetof(Thread, state), b.getInt32(static_cast<uint32_t>(state)));
  }

  /// Moves the body into a function that takes its arguments as an array, as CUDA does.
  void createEntry(ArrayRef<int64_t> bytes) {
    PointerType *pointer = b.getPtrTy();
    // The kernel's name is dropped, since it might clash with the entry's or a C function's.
    kernel.setName("");
    entry = Function::Create(FunctionType::get(pointer, {pointer, pointer}, false),
                             Function::ExternalLinkage, host::startSymbol, module);
    entry->addFnAttr(Attribute::NoUnwind);
    prologue = BasicBlock::Create(b.getContext(), "", entry);
    BasicBlock *first = &kernel.getEntryBlock();
    entry->splice(entry->end(), &kernel);
    b.SetInsertPoint(prologue);
    SmallVector<Value *> values;
    for (Argument &argument : kernel.args()) {
      Value *slot = b.CreateLoad(
          pointer, b.CreateConstGEP1_64(pointer, entry->getArg(0), argument.getArgNo()));
      argument.replaceAllUsesWith(
          values.emplace_back(b.CreateAlignedLoad(argument.getType(), slot, Align(1))));
    }
    firstTensorMap = bytes.size();
    for (auto [number, value] : enumerate(values))
      extents[value] = {number,
                        bytes[number] < 0 ? values[-1 - bytes[number]] : b.getInt64(bytes[number])};
    b.CreateBr(first);
    for (Function &function : module)
      if (&function != entry && !function.isDeclaration())
        function.deleteBody();
    finish = BasicBlock::Create(b.getContext(), "", entry);
    exit = BasicBlock::Create(b.getContext(), "", entry);
  }

  Error placeSharedMemory() {
    uint64_t offset = 0;
    b.SetInsertPoint(prologue->getTerminator());
    for (GlobalVariable &global : make_early_inc_range(module.globals())) {
      if (global.getAddressSpace() != sharedAddressSpace)
        continue;
      uint64_t size = module.getDataLayout().getTypeAllocSize(global.getValueType());
      offset = alignTo(offset, global.getAlign().valueOrOne());
      Value *base = b.CreateLoad(global.getType(), getField(offsetof(Thread, shared)));
      Value *start = b.CreateConstGEP1_64(b.getInt8Ty(), base, offset);
      convertUsersOfConstantsToInstructions({&global});
      global.replaceAllUsesWith(start);
      global.eraseFromParent();
      extents[start] = {host::sharedMemoryArgument, b.getInt64(size)};
      offset = alignTo(offset + size, 16);
    }
    if (offset > host::sharedMemoryBytes)
      exportWord(host::sharedBytesSymbol, offset);
    return offset <= (usesHopper ? host::maxSharedMemoryBytes : host::sharedMemoryBytes)
               ? Error::success()
               : createStringError("the kernel takes over 48 KiB of shared memory");
  }

  /// Ends the thread if an access leaves its buffer, or is misaligned as a GPU would not allow.
  void checkAccess(Instruction &instruction) {
    auto *atomic = dyn_cast<AtomicRMWInst>(&instruction);
    Value *address =
        atomic ? atomic->getPointerOperand() : getLoadStorePointerOperand(&instruction);
    if (!address)
      return;
    Value *base = address;
    while (!extents.contains(base) && (isa<GetElementPtrInst, AddrSpaceCastInst>(base)))
      base = cast<Instruction>(base)->getOperand(0);
    auto extent = extents.find(base);
    if (extent == extents.end())
      return;
    auto [argument, bytes] = extent->second;
    uint64_t size = module.getDataLayout().getTypeStoreSize(
        atomic ? atomic->getType() : getLoadStoreType(&instruction));
    Align alignment = atomic ? atomic->getAlign() : getLoadStoreAlignment(&instruction);
    Value *number = b.CreatePtrToInt(address, b.getInt64Ty());
    Value *offset = b.CreateSub(number, b.CreatePtrToInt(base, b.getInt64Ty()));
    Value *last = b.CreateSub(bytes, b.getInt64(size));
    Value *isBad = b.CreateOr(b.CreateICmpUGT(offset, last), b.CreateIsNeg(last));
    isBad = b.CreateOr(isBad, b.CreateIsNotNull(b.CreateAnd(number, alignment.value() - 1)));

    BasicBlock *before = instruction.getParent(), *after = before->splitBasicBlock(&instruction);
    before->getTerminator()->eraseFromParent();
    BasicBlock *&fault = faults[argument];
    if (!fault) {
      b.SetInsertPoint(fault = BasicBlock::Create(b.getContext(), "", entry));
      storeWord(offsetof(Thread, faultArgument), b.getInt32(argument));
      b.CreateBr(finish);
    }
    b.SetInsertPoint(before);
    b.CreateCondBr(isBad, fault, after);
  }

  Value *createSuspend(bool isFinal) {
    return b.CreateIntrinsic(Intrinsic::coro_suspend,
                             {ConstantTokenNone::get(b.getContext()), b.getInt1(isFinal)});
  }

  void suspendBefore(Instruction &instruction, ThreadState state) {
    isCoroutine = true;
    setState(state);
    BasicBlock *before = instruction.getParent(), *after = before->splitBasicBlock(&instruction);
    before->getTerminator()->eraseFromParent();
    b.SetInsertPoint(before);
    Value *outcome = createSuspend(/*isFinal=*/false);
    b.CreateSwitch(outcome, exit)->addCase(b.getInt8(0), after);
    b.SetInsertPoint(&instruction);
  }

  Value *rewriteShuffle(CallInst &call, host::ShuffleMode mode) {
    Type *type = call.getArgOperand(1)->getType();
    storeWord(offsetof(Thread, shuffle.mode), b.getInt32(static_cast<uint32_t>(mode)));
    storeWord(offsetof(Thread, shuffle.value), call.getArgOperand(1));
    storeWord(offsetof(Thread, shuffle.operand), call.getArgOperand(2));
    storeWord(offsetof(Thread, shuffle.clamp), call.getArgOperand(3));
    suspendBefore(call, ThreadState::AtShuffle);
    Value *result = b.CreateLoad(type, getField(offsetof(Thread, shuffle.result)));
    if (call.getType() == type)
      return result;
    Value *pair = b.CreateInsertValue(PoisonValue::get(call.getType()), result, 0);
    return b.CreateInsertValue(pair,
                               b.CreateIsNotNull(loadWord(offsetof(Thread, shuffle.isInRange))), 1);
  }

  Value *rewriteMultiply(CallInst &call, bool isBfloat) {
    storeWord(offsetof(Thread, multiply.isBfloat), b.getInt32(isBfloat));
    // The fields are in the order of the operands.
    for (unsigned number : seq(call.arg_size()))
      storeWord(offsetof(Thread, multiply.rows) + sizeof(uint32_t) * number,
                call.getArgOperand(number));
    suspendBefore(call, ThreadState::AtMultiply);
    return b.CreateLoad(call.getType(), getField(offsetof(Thread, multiply.sums)));
  }

  /// Each digit of the selector names one of the eight bytes of two words. Its highest bit would
  /// spread that byte's sign.
  Value *rewritePermute(CallInst &call) {
    Value *both = b.CreateOr(b.CreateZExt(call.getArgOperand(0), b.getInt64Ty()),
                             b.CreateShl(b.CreateZExt(call.getArgOperand(1), b.getInt64Ty()), 32));
    Value *bytes = b.CreateBitCast(both, FixedVectorType::get(b.getInt8Ty(), 8));
    Value *result = PoisonValue::get(FixedVectorType::get(b.getInt8Ty(), 4));
    for (uint64_t number : seq(4)) {
      Value *digit = b.CreateLShr(call.getArgOperand(2), 4 * number);
      Value *byte = b.CreateExtractElement(bytes, b.CreateAnd(digit, 7));
      byte = b.CreateSelect(b.CreateIsNull(b.CreateAnd(digit, 8)), byte, b.CreateAShr(byte, 7));
      result = b.CreateInsertElement(result, byte, number);
    }
    return b.CreateBitCast(result, b.getInt32Ty());
  }

  Value *rewriteBallot(CallInst &call) {
    storeWord(offsetof(Thread, shuffle.mode),
              b.getInt32(static_cast<uint32_t>(host::ShuffleMode::Ballot)));
    storeWord(offsetof(Thread, shuffle.value), b.CreateZExt(call.getArgOperand(1), b.getInt32Ty()));
    suspendBefore(call, ThreadState::AtShuffle);
    return loadWord(offsetof(Thread, shuffle.result));
  }

  Value *rewriteLoadMatrices(CallInst &call, bool isTransposed) {
    storeWord(offsetof(Thread, loadMatrices.isTransposed), b.getInt32(isTransposed));
    LoadInst *row = b.CreateAlignedLoad(FixedVectorType::get(b.getInt32Ty(), 4),
                                        call.getArgOperand(0), Align(16));
    b.CreateAlignedStore(row, getField(offsetof(Thread, loadMatrices.row)), Align(4));
    b.SetInsertPoint(row);
    checkAccess(*row);
    b.SetInsertPoint(&call);
    suspendBefore(call, ThreadState::AtLoadMatrices);
    return b.CreateLoad(call.getType(), getField(offsetof(Thread, loadMatrices.words)));
  }

  /// The operands are an address in shared memory, a value, and the rank of the block that gets it.
  void rewriteRemoteStore(CallInst &call) {
    Value *ownRank =
        b.CreateURem(loadWord(offsetof(Thread, blockIndex)), b.getInt32(clusterBlocks));
    b.CreateStore(call.getArgOperand(1),
                  b.CreateGEP(ArrayType::get(b.getInt8Ty(), host::sharedMemoryBytes),
                              call.getArgOperand(0), b.CreateSub(call.getArgOperand(2), ownRank)));
  }

  /// Calls the `host::Instruction` of that name, until it completes.
  void rewriteInstruction(CallInst &call, StringRef name) {
    b.SetInsertPoint(prologue->getTerminator());
    if (!slots)
      slots = b.CreateAlloca(ArrayType::get(b.getInt64Ty(), maxSlots));
    b.SetInsertPoint(&call);
    auto getSlot = [&](size_t number) {
      return b.CreateConstGEP1_64(b.getInt64Ty(), slots, 1 + number);
    };
    b.CreateStore(b.getInt64(call.arg_size()), slots);
    for (auto [number, operand] : enumerate(call.args()))
      b.CreateStore(operand->getType()->isIntegerTy() ? b.CreateZExt(operand, b.getInt64Ty())
                                                      : operand.get(),
                    getSlot(number));
    BasicBlock *attempt = call.getParent()->splitBasicBlock(&call),
               *done = attempt->splitBasicBlock(&call);
    attempt->getTerminator()->eraseFromParent();
    b.SetInsertPoint(attempt);
    Value *isDone =
        b.CreateCall(module.getOrInsertFunction(name, b.getInt1Ty(), b.getPtrTy(), b.getPtrTy()),
                     {entry->getArg(1), getSlot(0)});
    if (name == "cg_barrier_wait") {
      BasicBlock *waiting = BasicBlock::Create(b.getContext(), "", entry);
      b.CreateCondBr(isDone, done, waiting);
      b.SetInsertPoint(waiting);
      BranchInst *again = b.CreateBr(attempt);
      b.SetInsertPoint(again);
      suspendBefore(*again, ThreadState::Polling);
    } else {
      b.CreateBr(done);
    }
    b.SetInsertPoint(&call);
    if (auto *type = dyn_cast<StructType>(call.getType())) {
      Value *results = PoisonValue::get(type);
      for (unsigned number : seq(type->getNumElements()))
        results = b.CreateInsertValue(
            results, b.CreateLoad(type->getElementType(number), getSlot(number)), number);
      call.replaceAllUsesWith(results);
    }
  }

  /// Tells whether `text` is inline PTX that cg emits. Programmatic dependent launch needs no code
  /// here, since the host device runs one kernel at a time.
  bool rewriteAssembly(CallInst &call, StringRef text) {
    if (text.consume_front("/* "))
      rewriteInstruction(call, text.split(' ').first);
    else if (text.contains("st.async."))
      rewriteRemoteStore(call);
    else if (text.starts_with("lop3.") && text.ends_with("0x6a;"))
      call.replaceAllUsesWith(b.CreateXor(b.CreateAnd(call.getArgOperand(0), call.getArgOperand(1)),
                                          call.getArgOperand(2)));
    else if (text.contains("mbarrier.try_wait."))
      suspendBefore(call, ThreadState::AtBarrier);
    else if (!text.starts_with("griddepcontrol.") && !text.starts_with("barrier.cluster.") &&
             !text.starts_with("mbarrier.init.") && !text.starts_with("cp.async.bulk.prefetch."))
      return false;
    call.eraseFromParent();
    return true;
  }

  Error rewriteCall(CallInst &call) {
    StringRef fullName = call.getCalledFunction() ? call.getCalledFunction()->getName() : "",
              name = fullName;
    if (auto *assembly = dyn_cast<InlineAsm>(call.getCalledOperand());
        assembly && rewriteAssembly(call, assembly->getAsmString()))
      return Error::success();
    if (fullName == tensorMapFunction) {
      Value *number = b.CreateAdd(call.getArgOperand(0), b.getInt32(firstTensorMap));
      call.replaceAllUsesWith(
          b.CreateLoad(b.getPtrTy(), b.CreateGEP(b.getPtrTy(), entry->getArg(0), number)));
      call.eraseFromParent();
      return Error::success();
    }
    if (!name.consume_front("llvm.nvvm."))
      return Error::success();
    auto registers = StringSwitch<std::optional<size_t>>(name.drop_back())
                         .Case("read.ptx.sreg.tid.", offsetof(Thread, threadIndex))
                         .Case("read.ptx.sreg.ctaid.", offsetof(Thread, blockIndex))
                         .Case("read.ptx.sreg.ntid.", offsetof(Thread, blockSize))
                         .Case("read.ptx.sreg.nctaid.", offsetof(Thread, gridSize))
                         .Default(std::nullopt);
    auto shuffle = StringSwitch<std::optional<host::ShuffleMode>>(name)
                       .StartsWith("shfl.sync.bfly", host::ShuffleMode::Xor)
                       .StartsWith("shfl.sync.up", host::ShuffleMode::Up)
                       .StartsWith("shfl.sync.down", host::ShuffleMode::Down)
                       .StartsWith("shfl.sync.idx", host::ShuffleMode::Index)
                       .Default(std::nullopt);
    if (registers)
      call.replaceAllUsesWith(loadWord(*registers + sizeof(uint32_t) * (name.back() - 'x')));
    else if (name == "read.ptx.sreg.laneid")
      call.replaceAllUsesWith(loadWord(offsetof(Thread, lane)));
    else if (shuffle)
      call.replaceAllUsesWith(rewriteShuffle(call, *shuffle));
    else if (name == "mma.m16n8k16.row.col.f32.f32" || name == "mma.m16n8k16.row.col.bf16")
      call.replaceAllUsesWith(rewriteMultiply(call, name.ends_with("bf16")));
    else if (name == "ex2.approx.ftz.f32")
      call.replaceAllUsesWith(b.CreateUnaryIntrinsic(Intrinsic::exp2, call.getArgOperand(0)));
    else if (name == "rcp.approx.ftz.f")
      call.replaceAllUsesWith(
          b.CreateFDiv(ConstantFP::get(call.getType(), 1), call.getArgOperand(0)));
    else if (name == "prmt")
      call.replaceAllUsesWith(rewritePermute(call));
    else if (name == "vote.ballot.sync")
      call.replaceAllUsesWith(rewriteBallot(call));
    else if (name.starts_with("ldmatrix.sync.aligned.m8n8.x4."))
      call.replaceAllUsesWith(rewriteLoadMatrices(call, name.contains(".trans.")));
    else if (name == "bar.warp.sync")
      suspendBefore(call, ThreadState::AtShuffle);
    else if (name == "barrier.cta.sync.aligned.all")
      suspendBefore(call, ThreadState::AtBarrier);
    else
      return createStringError("the host device lacks " + fullName + "; compile with host=false");
    call.eraseFromParent();
    return Error::success();
  }

  void createExits() {
    PointerType *pointer = b.getPtrTy();
    Value *null = ConstantPointerNull::get(pointer), *handle = null;
    b.SetInsertPoint(finish);
    setState(ThreadState::Done);
    if (isCoroutine)
      b.CreateSwitch(createSuspend(/*isFinal=*/true), exit);
    else
      b.CreateBr(exit);
    if (isCoroutine) {
      entry->setPresplitCoroutine();
      b.SetInsertPoint(&prologue->front());
      Value *id = b.CreateIntrinsic(Intrinsic::coro_id,
                                    {b.getInt32(host::frameAlignment), null, null, null});
      Value *size = b.CreateIntrinsic(Intrinsic::coro_size, {b.getInt64Ty()}, {});
      Value *frame = b.CreateCall(FunctionType::get(pointer, {pointer, b.getInt64Ty()}, false),
                                  b.CreateLoad(pointer, getField(offsetof(Thread, allocateFrame))),
                                  {entry->getArg(1), size});
      handle = b.CreateIntrinsic(Intrinsic::coro_begin, {id, frame});
    }
    b.SetInsertPoint(exit);
    if (isCoroutine)
      b.CreateIntrinsic(Intrinsic::coro_end,
                        {handle, b.getFalse(), ConstantTokenNone::get(b.getContext())});
    b.CreateRet(handle);

    Function *resume = Function::Create(FunctionType::get(b.getVoidTy(), {pointer}, false),
                                        Function::ExternalLinkage, host::resumeSymbol, module);
    resume->addFnAttr(Attribute::NoUnwind);
    b.SetInsertPoint(BasicBlock::Create(b.getContext(), "", resume));
    b.CreateIntrinsic(Intrinsic::coro_resume, {resume->getArg(0)});
    b.CreateRetVoid();
  }

  Module &module;
  Function &kernel, *entry = nullptr;
  IRBuilder<> b;
  BasicBlock *prologue = nullptr, *finish = nullptr, *exit = nullptr;
  /// For the start of each buffer, its argument number and its size.
  DenseMap<Value *, std::pair<uint32_t, Value *>> extents;
  DenseMap<uint64_t, BasicBlock *> faults;
  uint32_t clusterBlocks = 1, firstTensorMap = 0;
  /// For the operands of a `host::Instruction`.
  Value *slots = nullptr;
  bool usesHopper = module.getFunction(tensorMapFunction) != nullptr;
  bool isCoroutine = false;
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
