#include "KernelTable.h"
#include "cg/Analysis/Checks.h"
#include "cg/Analysis/Layout.h"
#include "cg/Analysis/NormalForm.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/Support/Path.h"

using namespace mlir;

namespace cg {

/// As in "_model_py_41". PyTorch's profiler shows nothing of a kernel but its name.
static std::string describePlace(Location loc) {
  auto place = loc->findInstanceOf<FileLineColRange>();
  if (!place)
    return "";
  std::string file(llvm::sys::path::filename(place.getFilename()).take_back(40));
  std::ranges::replace_if(file, std::not_fn(llvm::isAlnum), '_');
  return "_" + file + "_" + std::to_string(place.getStartLine());
}

/// Names a kernel after its most telling ops, and its source line.
static std::string describe(FusionOp fusion) {
  SetVector<StringRef> telling, plain;
  for (Operation *op : fusion.getOps<CooperativeOpInterface>())
    telling.insert(op->getName().stripDialect());
  fusion.getBody()->walk([&](Operation *op) {
    if (isa<ContractOp>(op))
      telling.insert("matmul");
    else if (auto reduce = dyn_cast<ReduceOp>(op))
      telling.insert(
          reduce.getKind() == arith::AtomicRMWKind::addf ? "sum" : stringifyEnum(reduce.getKind()));
    else if (isa<tensor::ExtractOp>(op) && op->getNumOperands() > 1)
      telling.insert("gather");
    else if (auto special = dyn_cast<SpecialOp>(op))
      telling.insert(special.getFunction());
    else if (isa<math::MathDialect>(op->getDialect()) ||
             isa<ConcatOp, InsertSliceOp, ScatterOp>(op))
      telling.insert(op->getName().stripDialect());
    else if (isa<arith::ArithDialect>(op->getDialect()) && !isa<arith::ConstantOp>(op))
      plain.insert(op->getName().stripDialect());
  });
  ArrayRef<StringRef> words = telling.empty() ? plain.getArrayRef() : telling.getArrayRef();
  return "fused_" + (words.empty() ? "copy" : llvm::join(words.take_front(4), "_")) +
         describePlace(fusion.getLoc());
}

KernelOp KernelTable::getOrCreate(FusionOp fusion, ValueRange buffers) {
  OpBuilder builder(fusion.getContext());
  // Host regions run the same kernels, on host buffers. There, nothing is passed by value.
  bool onHost = isa<HostOp>(fusion->getParentOp());
  ArrayAttr types =
      builder.getTypeArrayAttr(llvm::map_to_vector(buffers, [&](Value buffer) -> Type {
        auto type = cast<MemRefType>(buffer.getType());
        return getBufferType(type, getStrides(type), isHostBuffer(type) && !onHost);
      }));
  DenseI64ArrayAttr alignments = builder.getDenseI64ArrayAttr(llvm::map_to_vector(
      buffers, [](Value buffer) { return std::min(getAlignment(buffer), vectorBytes); }));

  // A failed check is reported with its location, so that is part of the kernel.
  bool mayFail = llvm::any_of(*fusion.getBody(), [](Operation &op) { return hasChecks(&op); });
  auto flags = mayFail ? OperationEquivalence::None : OperationEquivalence::IgnoreLocations;
  SmallVector<KernelOp> &candidates = kernels[{types, alignments}];
  for (KernelOp kernel : candidates)
    if (kernel.getTiedAttr() == fusion.getTiedAttr() &&
        OperationEquivalence::isRegionEquivalentTo(&kernel.getRegion(), &fusion.getRegion(), flags))
      return kernel;

  auto kernel = KernelOp::create(builder, fusion.getLoc(), builder.getStringAttr(describe(fusion)),
                                 types, alignments, fusion.getTiedAttr());
  IRMapping mapping;
  fusion.getRegion().cloneInto(&kernel.getRegion(), mapping);
  symbols.insert(kernel);
  return candidates.emplace_back(kernel);
}

} // namespace cg
