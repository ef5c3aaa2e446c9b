#include "cg/Analysis/CommandGraph.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/AddressRanges.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_VERIFYCOMMANDS
#include "cg/Passes.h.inc"

namespace {

/// The bytes that ops have written so far, at the hints. A strided buffer counts with its gaps.
class WrittenBytes {
public:
  explicit WrittenBytes(func::FuncOp function) : function(function) {}

  void write(Value buffer) {
    Footprint footprint(buffer);
    written[footprint.root].insert(getRange(footprint));
  }

  LogicalResult read(Operation *op, Value buffer, bool readsAll) {
    Footprint footprint(buffer);
    llvm::AddressRange range = getRange(footprint);
    if (range.empty() || !startsUnwritten(footprint.root))
      return success();
    const llvm::AddressRanges &ranges = written[footprint.root];
    const auto *next = llvm::partition_point(
        ranges, [&](const llvm::AddressRange &each) { return each.end() <= range.start(); });
    if (next != ranges.end() && (readsAll ? next->contains(range) : next->intersects(range)))
      return success();
    InFlightDiagnostic error = op->emitError("this reads bytes that nothing has written");
    error.attachNote(buffer.getLoc())
        << "the buffer is defined here; fill it first, or read the one that was written";
    return error;
  }

  LogicalResult verifyOutputs() {
    for (BlockArgument argument : function.getArguments())
      if (startsUnwritten(argument) && getNumElements(argument).hint() > 0 &&
          written[argument].empty())
        return emitError(argument.getLoc(), "nothing writes this output");
    return success();
  }

private:
  static llvm::AddressRange getRange(const Footprint &footprint) {
    return {static_cast<uint64_t>(footprint.begin.hint()),
            static_cast<uint64_t>(footprint.end.hint())};
  }

  bool startsUnwritten(Value root) {
    if (auto argument = dyn_cast<BlockArgument>(root))
      return function.getArgAttr(argument.getArgNumber(), outputAttrName) != nullptr;
    return isa<PoolOp, AllocOp>(root.getDefiningOp());
  }

  func::FuncOp function;
  DenseMap<Value, llvm::AddressRanges> written;
};

LogicalResult verify(Operation *op, WrittenBytes &written) {
  if (auto region = dyn_cast<RegionOpInterface>(op))
    return success(llvm::all_of(region.getBlock().without_terminator(), [&](Operation &nested) {
      return succeeded(verify(&nested, written));
    }));
  if (auto command = dyn_cast<CommandOpInterface>(op); command || isa<DirectCallOp>(op)) {
    auto uses = command ? command.getBufferUses() : cast<DirectCallOp>(op).getBufferUses();
    for (BufferUse use : uses)
      if (!use.writes() && failed(written.read(op, use.getBuffer(), isa<CopyOp>(op))))
        return failure();
    for (BufferUse use : uses)
      if (use.writes())
        written.write(use.getBuffer());
    return success();
  }
  if (isa<UploadOp, ReadBackOp>(op)) {
    LogicalResult result = written.read(op, op->getOperand(0), /*readsAll=*/true);
    written.write(op->getOperand(1));
    return result;
  }
  if (isa<PoolOp, AllocOp, SliceOp, ConstantOp, SynchronizeOp>(op))
    return success();
  InFlightDiagnostic error = op->emitError("unsupported op '") << op->getName() << "' on buffers";
  error.attachNote()
      << "use cg.copy, cg.fill or cg.library, or put the op in a kernel for cg.launch";
  return error;
}

struct VerifyCommands : impl::VerifyCommandsBase<VerifyCommands> {
  void runOnOperation() override {
    markAllAnalysesPreserved();
    if (getOperation().isExternal())
      return;
    WrittenBytes written(getOperation());
    for (Operation &op : getOperation().front().without_terminator())
      if (failed(verify(&op, written)))
        return signalPassFailure();
    if (failed(written.verifyOutputs()))
      signalPassFailure();
  }
};

} // namespace
} // namespace cg
