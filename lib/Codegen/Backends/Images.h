// Compiles one kernel, as NVVM in LLVM IR, for each target.

#ifndef CG_LIB_CODEGEN_BACKENDS_IMAGES_H
#define CG_LIB_CODEGEN_BACKENDS_IMAGES_H

#include "llvm/IR/Module.h"
#include "llvm/Passes/OptimizationLevel.h"
#include "llvm/Support/Error.h"
#include "llvm/Target/TargetMachine.h"

namespace cg {

/// `chip` if LLVM knows it, and otherwise the nearest older one, whose PTX the driver compiles for
/// it. Empty for a chip before sm_80, and for what is not the name of one.
std::string findTarget(llvm::StringRef chip);

/// Turns a module's shared memory into one dynamic array, and gives its bytes.
uint64_t makeSharedMemoryDynamic(llvm::Module &module);

llvm::Expected<std::string> compileToPtx(llvm::Module &module, llvm::StringRef kernel,
                                         llvm::StringRef chip);

/// An object that follows HostKernel.h. Pointer parameter `i` may be used for `bytes[i]` bytes.
/// If that is negative, parameter `-1 - bytes[i]` holds the number.
llvm::Expected<std::string> compileToHostObject(llvm::Module &module, llvm::StringRef kernel,
                                                llvm::ArrayRef<int64_t> bytes);

/// On a kernel: the number of blocks in each of its clusters.
inline constexpr llvm::StringLiteral clusterAttribute = "nvvm.cluster_dim";

/// Replaces each atomic on a vector by one for each lane. Only kernels that ignore their results
/// have them.
void splitVectorAtomics(llvm::Function &kernel);

std::unique_ptr<llvm::TargetMachine>
createTargetMachine(llvm::StringRef triple, llvm::StringRef cpu, llvm::StringRef features,
                    llvm::CodeGenOptLevel level,
                    std::optional<llvm::CodeModel::Model> model = std::nullopt);
llvm::Expected<std::string> optimizeAndEmit(llvm::Module &module, llvm::TargetMachine &machine,
                                            llvm::OptimizationLevel level,
                                            llvm::CodeGenFileType type);

} // namespace cg

#endif
