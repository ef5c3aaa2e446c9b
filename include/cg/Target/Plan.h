// From compiled IR to a plan, and from a plan to everything that cg-translate writes.

#ifndef CG_TARGET_PLAN_H
#define CG_TARGET_PLAN_H

#include "cg/Analysis/Constants.h"
#include "cg/Runtime/PlanFile.h"
#include "cg/Runtime/PlanTable.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

namespace cg {

/// A constant at its place among those of its space. The data is borrowed.
struct PlacedConstant {
  plan::Space space;
  uint64_t offset, size;
  ConstantData data;
};

struct CompiledPlan {
  plan::PlanT table;
  /// In ascending order of offset within each space.
  std::vector<PlacedConstant> constants;
};

/// An argument that a plan holds in place of binding it. See `cg_weight`.
struct Weight {
  bool isState;
  uint64_t offset;
  const char *data;
};
/// By the numbers of the arguments.
using Weights = llvm::DenseMap<size_t, Weight>;

struct SavedPlan {
  static bool isPlanFile(llvm::StringRef path);
  static llvm::Expected<SavedPlan> read(llvm::StringRef path);
  /// Its constants for the device are followed by the weights and the state. The name may be empty
  /// if there is one entry.
  llvm::Expected<CompiledPlan> getEntry(llvm::StringRef name) const;

  std::unique_ptr<llvm::MemoryBuffer> file;
  plan::FileContents contents;
};

/// Takes the output of --cg-pipeline, and checks it for races once more. A plan that is only to
/// be read needs no weights, and then lacks those that are elided.
mlir::FailureOr<CompiledPlan> buildPlan(mlir::ModuleOp module, bool needsWeights,
                                        const Weights &weights = Weights());

/// Passes the constants of `space` to `write`, piece by piece, padding included.
void writeConstants(const CompiledPlan &plan, plan::Space space,
                    llvm::function_ref<void(llvm::StringRef)> write);

void writePlanFile(const CompiledPlan &plan, llvm::raw_ostream &os);
/// `data` has what follows the table, in pieces that are yet to be padded.
void writeLinkedFile(const plan::PlanT &root, llvm::ArrayRef<plan::Bytes> data,
                     llvm::raw_ostream &os);
void writePtx(const CompiledPlan &plan, llvm::raw_ostream &os);
void writeDot(const CompiledPlan &plan, llvm::raw_ostream &os);

/// The graph-building source of the C++ project, alone.
llvm::Error writeCppSource(const CompiledPlan &plan, llvm::raw_ostream &os);
/// The whole project. `folder` must be new, empty, or a project written before.
llvm::Error writeCppProject(const CompiledPlan &plan, llvm::StringRef folder);

} // namespace cg

#endif
