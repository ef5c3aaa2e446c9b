// The GPU's own instructions, as the host device runs them.

#include "HostThread.h"
#include "cg/Builders/Assembly.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/Module.h"

using namespace llvm;
using cg::host::Thread;
using cg::host::ThreadState;

namespace cg {
namespace {

constexpr unsigned maxSlots = 144;

class InstructionRewriter {
public:
  explicit InstructionRewriter(HostThread &thread) : thread(thread), b(thread.b) {}

  Error rewriteCall(CallInst &call) {
    StringRef fullName = call.getCalledFunction() ? call.getCalledFunction()->getName() : "",
              name = fullName;
    if (auto *assembly = dyn_cast<InlineAsm>(call.getCalledOperand());
        assembly && rewriteAssembly(call, assembly->getAsmString()))
      return Error::success();
    if (fullName == tensorMapFunction) {
      Value *number = b.CreateAdd(call.getArgOperand(0), b.getInt32(thread.firstTensorMap));
      call.replaceAllUsesWith(
          b.CreateLoad(b.getPtrTy(), b.CreateGEP(b.getPtrTy(), thread.entry->getArg(0), number)));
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
      call.replaceAllUsesWith(thread.loadWord(*registers + sizeof(uint32_t) * (name.back() - 'x')));
    else if (name == "read.ptx.sreg.laneid")
      call.replaceAllUsesWith(thread.loadWord(offsetof(Thread, lane)));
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
      thread.suspendBefore(call, ThreadState::AtShuffle);
    else if (name == "barrier.cta.sync.aligned.all")
      thread.suspendBefore(call, ThreadState::AtBarrier);
    else
      return createStringError("the host device lacks " + fullName + "; compile with host=false");
    call.eraseFromParent();
    return Error::success();
  }

private:
  Value *rewriteShuffle(CallInst &call, host::ShuffleMode mode) {
    Type *type = call.getArgOperand(1)->getType();
    thread.storeWord(offsetof(Thread, shuffle.mode), b.getInt32(static_cast<uint32_t>(mode)));
    thread.storeWord(offsetof(Thread, shuffle.value), call.getArgOperand(1));
    thread.storeWord(offsetof(Thread, shuffle.operand), call.getArgOperand(2));
    thread.storeWord(offsetof(Thread, shuffle.clamp), call.getArgOperand(3));
    thread.suspendBefore(call, ThreadState::AtShuffle);
    Value *result = b.CreateLoad(type, thread.getField(offsetof(Thread, shuffle.result)));
    if (call.getType() == type)
      return result;
    Value *pair = b.CreateInsertValue(PoisonValue::get(call.getType()), result, 0);
    return b.CreateInsertValue(
        pair, b.CreateIsNotNull(thread.loadWord(offsetof(Thread, shuffle.isInRange))), 1);
  }

  Value *rewriteMultiply(CallInst &call, bool isBfloat) {
    thread.storeWord(offsetof(Thread, multiply.isBfloat), b.getInt32(isBfloat));
    // The fields are in the order of the operands.
    for (unsigned number : seq(call.arg_size()))
      thread.storeWord(offsetof(Thread, multiply.rows) + sizeof(uint32_t) * number,
                       call.getArgOperand(number));
    thread.suspendBefore(call, ThreadState::AtMultiply);
    return b.CreateLoad(call.getType(), thread.getField(offsetof(Thread, multiply.sums)));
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
    thread.storeWord(offsetof(Thread, shuffle.mode),
                     b.getInt32(static_cast<uint32_t>(host::ShuffleMode::Ballot)));
    thread.storeWord(offsetof(Thread, shuffle.value),
                     b.CreateZExt(call.getArgOperand(1), b.getInt32Ty()));
    thread.suspendBefore(call, ThreadState::AtShuffle);
    return thread.loadWord(offsetof(Thread, shuffle.result));
  }

  Value *rewriteLoadMatrices(CallInst &call, bool isTransposed) {
    thread.storeWord(offsetof(Thread, loadMatrices.isTransposed), b.getInt32(isTransposed));
    LoadInst *row = b.CreateAlignedLoad(FixedVectorType::get(b.getInt32Ty(), 4),
                                        call.getArgOperand(0), Align(16));
    b.CreateAlignedStore(row, thread.getField(offsetof(Thread, loadMatrices.row)), Align(4));
    b.SetInsertPoint(row);
    thread.checkAccess(*row);
    b.SetInsertPoint(&call);
    thread.suspendBefore(call, ThreadState::AtLoadMatrices);
    return b.CreateLoad(call.getType(), thread.getField(offsetof(Thread, loadMatrices.words)));
  }

  /// The operands are an address in shared memory, a value, and the rank of the block that gets it.
  void rewriteRemoteStore(CallInst &call) {
    Value *ownRank = b.CreateURem(thread.loadWord(offsetof(Thread, blockIndex)),
                                  b.getInt32(thread.clusterBlocks));
    b.CreateStore(call.getArgOperand(1),
                  b.CreateGEP(ArrayType::get(b.getInt8Ty(), host::sharedMemoryBytes),
                              call.getArgOperand(0), b.CreateSub(call.getArgOperand(2), ownRank)));
  }

  /// Calls the `host::Instruction` of that name, until it completes.
  void rewriteInstruction(CallInst &call, StringRef name) {
    b.SetInsertPoint(thread.prologue->getTerminator());
    if (!thread.slots)
      thread.slots = b.CreateAlloca(ArrayType::get(b.getInt64Ty(), maxSlots));
    b.SetInsertPoint(&call);
    auto getSlot = [&](size_t number) {
      return b.CreateConstGEP1_64(b.getInt64Ty(), thread.slots, 1 + number);
    };
    b.CreateStore(b.getInt64(call.arg_size()), thread.slots);
    for (auto [number, operand] : enumerate(call.args()))
      b.CreateStore(operand->getType()->isIntegerTy() ? b.CreateZExt(operand, b.getInt64Ty())
                                                      : operand.get(),
                    getSlot(number));
    BasicBlock *attempt = call.getParent()->splitBasicBlock(&call),
               *done = attempt->splitBasicBlock(&call);
    attempt->getTerminator()->eraseFromParent();
    b.SetInsertPoint(attempt);
    Value *isDone = b.CreateCall(
        thread.module.getOrInsertFunction(name, b.getInt1Ty(), b.getPtrTy(), b.getPtrTy()),
        {thread.entry->getArg(1), getSlot(0)});
    if (name == "cg_barrier_wait") {
      BasicBlock *waiting = BasicBlock::Create(b.getContext(), "", thread.entry);
      b.CreateCondBr(isDone, done, waiting);
      b.SetInsertPoint(waiting);
      BranchInst *again = b.CreateBr(attempt);
      b.SetInsertPoint(again);
      thread.suspendBefore(*again, ThreadState::Polling);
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
      thread.suspendBefore(call, ThreadState::AtBarrier);
    else if (!text.starts_with("griddepcontrol.") && !text.starts_with("barrier.cluster.") &&
             !text.starts_with("mbarrier.init.") && !text.starts_with("cp.async.bulk.prefetch."))
      return false;
    call.eraseFromParent();
    return true;
  }

  HostThread &thread;
  IRBuilder<> &b;
};

} // namespace

Error rewriteGpuInstruction(HostThread &thread, CallInst &call) {
  return InstructionRewriter(thread).rewriteCall(call);
}

} // namespace cg
