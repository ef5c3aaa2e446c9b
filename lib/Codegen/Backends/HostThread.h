// A kernel's body as one thread of the host device: a function that checks its accesses, and a
// coroutine if it ever waits for other threads.

#ifndef CG_LIB_CODEGEN_BACKENDS_HOSTTHREAD_H
#define CG_LIB_CODEGEN_BACKENDS_HOSTTHREAD_H

#include "cg/Runtime/HostKernel.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/Support/Error.h"

namespace cg {

class HostThread {
public:
  explicit HostThread(llvm::Module &module) : module(module), b(module.getContext()) {}

  /// Moves the kernel's body into a function that takes its arguments as an array, as CUDA does.
  void createEntry(llvm::Function &kernel, llvm::ArrayRef<int64_t> bytes);
  /// Completes `finish` and `exit`, once it is known whether the thread waits.
  void createExits();

  /// These take the offset of a field of `host::Thread`.
  llvm::Value *getField(size_t offset);
  llvm::Value *loadWord(size_t offset);
  void storeWord(size_t offset, llvm::Value *word);

  /// Ends the thread if an access leaves its buffer, or is misaligned as a GPU would not allow.
  void checkAccess(llvm::Instruction &instruction);
  void suspendBefore(llvm::Instruction &instruction, host::ThreadState state);

  llvm::Module &module;
  llvm::IRBuilder<> b;
  llvm::Function *entry = nullptr;
  llvm::BasicBlock *prologue = nullptr, *finish = nullptr, *exit = nullptr;
  /// For the start of each buffer, its argument number and its size.
  llvm::DenseMap<llvm::Value *, std::pair<uint32_t, llvm::Value *>> extents;
  uint32_t clusterBlocks = 1, firstTensorMap = 0;
  /// For the operands of a `host::Instruction`.
  llvm::Value *slots = nullptr;

private:
  void setState(host::ThreadState state);
  llvm::Value *createSuspend(bool isFinal);

  llvm::DenseMap<uint64_t, llvm::BasicBlock *> faults;
  bool isCoroutine = false;
};

/// Replaces a call of an NVVM intrinsic, or of inline PTX, by the host device's model of it.
llvm::Error rewriteGpuInstruction(HostThread &thread, llvm::CallInst &call);

} // namespace cg

#endif
