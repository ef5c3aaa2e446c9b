#include "cg/Analysis/NormalForm.h"
#include "cg/Passes.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"

#include <map>

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_BATCHLAUNCHES
#include "cg/Passes.h.inc"

namespace {

/// Fewer launches do as well on parallel branches.
constexpr size_t fewestMembers = 4;
/// Their pointers fill the 4 KiB of parameters that every driver takes.
constexpr size_t maxArguments = 500;

struct Member {
  LaunchOp launch;
  gpu::GPUFuncOp function;
  int64_t firstBlock = 0;
  unsigned firstArgument = 0;
};

/// Loop kernels have no barriers, so threads beyond their block size may skip them.
bool isBatchable(LaunchOp launch, gpu::GPUFuncOp function) {
  auto emitter = function ? function->getAttrOfType<StringAttr>("cg.emitter") : nullptr;
  return emitter && emitter == "loop" &&
         !function.walk([](cf::AssertOp) { return WalkResult::interrupt(); }).wasInterrupted() &&
         llvm::any_of(launch.getBufferUses(),
                      [](BufferUse use) { return use.access == Access::ReadWrite; });
}

Value isBelow(ImplicitLocOpBuilder &b, Value id, int64_t limit) {
  return arith::CmpIOp::create(b, arith::CmpIPredicate::ult, id,
                               arith::ConstantIndexOp::create(b, limit));
}

/// A binary search for the member that the block belongs to.
void emitDispatch(ImplicitLocOpBuilder &b, gpu::GPUFuncOp batch, ArrayRef<Member> members) {
  OpBuilder::InsertionGuard guard(b);
  Value block = gpu::BlockIdOp::create(b, gpu::Dimension::x);
  if (size_t half = members.size() / 2; half > 0) {
    auto branch =
        scf::IfOp::create(b, isBelow(b, block, members[half].firstBlock), /*withElseRegion=*/true);
    b.setInsertionPointToStart(branch.thenBlock());
    emitDispatch(b, batch, members.take_front(half));
    b.setInsertionPointToStart(branch.elseBlock());
    return emitDispatch(b, batch, members.drop_front(half));
  }
  Member member = members.front();
  Value thread = gpu::ThreadIdOp::create(b, gpu::Dimension::x);
  auto branch = scf::IfOp::create(b, isBelow(b, thread, member.launch.getBlock()->front()),
                                  /*withElseRegion=*/false);
  b.setInsertionPointToStart(branch.thenBlock());
  IRMapping mapping;
  mapping.map(member.function.getArguments(),
              batch.getArguments().drop_front(member.firstArgument));
  for (Operation &op : member.function.front().without_terminator()) {
    if (isa<gpu::BlockIdOp>(op))
      mapping.map(
          op.getResult(0),
          arith::SubIOp::create(b, block, arith::ConstantIndexOp::create(b, member.firstBlock))
              .getResult());
    else
      b.clone(op, mapping);
  }
}

void merge(MutableArrayRef<Member> members, SymbolTableCollection &symbols) {
  SmallVector<Type> types;
  SmallVector<DictionaryAttr> attributes;
  SmallVector<Value> buffers;
  SmallVector<int32_t> accesses;
  SetVector<Value> after;
  int64_t blocks = 0, threads = 0;
  for (Member &member : members) {
    member.firstBlock = std::exchange(blocks, blocks + member.launch.getGrid()->front());
    member.firstArgument = types.size();
    threads = std::max(threads, member.launch.getBlock()->front());
    llvm::append_range(types, member.function.getArgumentTypes());
    member.function.getAllArgAttrs(attributes);
    llvm::append_range(buffers, member.launch.getBuffers());
    llvm::append_range(accesses, member.launch.getAccesses());
    after.insert_range(member.launch.getAfter());
  }
  LaunchOp last = members.back().launch;
  auto container = cast<gpu::GPUModuleOp>(members.back().function->getParentOp());
  ImplicitLocOpBuilder b(last.getLoc(), last.getContext());
  auto batch = gpu::GPUFuncOp::create(b, ("batched_" + members.back().function.getName()).str(),
                                      b.getFunctionType(types, {}));
  batch->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
  batch.setAllArgAttrs(attributes);
  batch.setKnownBlockSize(ArrayRef<int32_t>{static_cast<int32_t>(threads), 1, 1});
  StringAttr name = symbols.getSymbolTable(container).insert(batch);
  b.setInsertionPointToEnd(&batch.front());
  emitDispatch(b, batch, members);
  gpu::ReturnOp::create(b);

  b.setInsertionPoint(last);
  Value token =
      LaunchOp::create(b, Value(), after.getArrayRef(),
                       SymbolRefAttr::get(container.getSymNameAttr(), FlatSymbolRefAttr::get(name)),
                       b.getDenseI64ArrayAttr(blocks), b.getDenseI64ArrayAttr(threads), buffers,
                       b.getDenseI32ArrayAttr(accesses));
  for (Member &member : members) {
    member.launch.replaceAllUsesWith(token);
    member.launch.erase();
  }
}

/// Commands at one depth of the graph do not depend on each other, so merging them makes no cycle.
void batchByDepth(Block &block, SymbolTableCollection &symbols) {
  DenseMap<Value, int> depths;
  std::map<int, SmallVector<Member>> levels;
  for (auto command : block.getOps<CommandOpInterface>()) {
    int depth = 0;
    for (Value token : command.getAfter())
      depth = std::max(depth, depths.lookup(token) + 1);
    depths[command.getToken()] = depth;
    auto launch = dyn_cast<LaunchOp>(*command);
    auto function =
        launch && !launch.getStream()
            ? symbols.lookupNearestSymbolFrom<gpu::GPUFuncOp>(launch, launch.getKernel())
            : nullptr;
    if (isBatchable(launch, function))
      levels[depth].push_back({launch, function});
  }
  for (auto &[depth, level] : levels) {
    for (MutableArrayRef<Member> rest = level; rest.size() >= fewestMembers;) {
      size_t count = 0, arguments = 0;
      int64_t blocks = 0;
      for (Member &member : rest) {
        arguments += member.launch.getBuffers().size();
        blocks += member.launch.getGrid()->front();
        count += count == 0 || (arguments <= maxArguments && blocks <= INT32_MAX) ? 1 : 0;
      }
      merge(rest.take_front(count), symbols);
      rest = rest.drop_front(count);
    }
  }
  if (!levels.empty())
    sortByDependencies(block);
}

struct BatchLaunches : impl::BatchLaunchesBase<BatchLaunches> {
  void runOnOperation() override {
    SymbolTableCollection symbols;
    for (auto function : getOperation().getOps<func::FuncOp>())
      for (CaptureOp capture : function.getOps<CaptureOp>())
        batchByDepth(*capture.getBody(), symbols);
  }
};

} // namespace
} // namespace cg
