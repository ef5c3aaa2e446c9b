#include "HostThread.h"
#include "llvm/IR/Module.h"

using namespace llvm;
using cg::host::Thread;
using cg::host::ThreadState;

namespace cg {

Value *HostThread::getField(size_t offset) {
  return b.CreateConstGEP1_64(b.getInt8Ty(), entry->getArg(1), offset);
}

Value *HostThread::loadWord(size_t offset) {
  return b.CreateLoad(b.getInt32Ty(), getField(offset));
}

void HostThread::storeWord(size_t offset, Value *word) { b.CreateStore(word, getField(offset)); }

void HostThread::setState(ThreadState state) {
  storeWord(offsetof(Thread, state), b.getInt32(static_cast<uint32_t>(state)));
}

void HostThread::createEntry(Function &kernel, ArrayRef<int64_t> bytes) {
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
    Value *slot =
        b.CreateLoad(pointer, b.CreateConstGEP1_64(pointer, entry->getArg(0), argument.getArgNo()));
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

void HostThread::checkAccess(Instruction &instruction) {
  auto *atomic = dyn_cast<AtomicRMWInst>(&instruction);
  Value *address = atomic ? atomic->getPointerOperand() : getLoadStorePointerOperand(&instruction);
  if (!address)
    return;
  Value *base = address;
  while (!extents.contains(base) && (isa<GetElementPtrInst, AddrSpaceCastInst>(base)))
    base = cast<Instruction>(base)->getOperand(0);
  auto extent = extents.find(base);
  if (extent == extents.end())
    return;
  auto [argument, bytes] = extent->second;
  uint64_t size = module.getDataLayout().getTypeStoreSize(atomic ? atomic->getType()
                                                                 : getLoadStoreType(&instruction));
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

Value *HostThread::createSuspend(bool isFinal) {
  return b.CreateIntrinsic(Intrinsic::coro_suspend,
                           {ConstantTokenNone::get(b.getContext()), b.getInt1(isFinal)});
}

void HostThread::suspendBefore(Instruction &instruction, ThreadState state) {
  isCoroutine = true;
  setState(state);
  BasicBlock *before = instruction.getParent(), *after = before->splitBasicBlock(&instruction);
  before->getTerminator()->eraseFromParent();
  b.SetInsertPoint(before);
  Value *outcome = createSuspend(/*isFinal=*/false);
  b.CreateSwitch(outcome, exit)->addCase(b.getInt8(0), after);
  b.SetInsertPoint(&instruction);
}

void HostThread::createExits() {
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
    Value *id =
        b.CreateIntrinsic(Intrinsic::coro_id, {b.getInt32(host::frameAlignment), null, null, null});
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

} // namespace cg
