#include "cg/Analysis/CommandGraph.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Builders/Blocks.h"
#include "cg/Builders/Edges.h"
#include "cg/Passes.h"
#include "cg/Support/Chips.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"

#include <map>
#include <set>

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_BATCHLAUNCHES
#include "cg/Passes.h.inc"

namespace {

/// Below this count, large in-place kernels do as well on parallel branches as in one batch.
constexpr size_t fewestUpdates = 4;
/// This many pointers fill the 4 KiB of parameters that every driver takes.
constexpr size_t maxArguments = 500;

/// Each matmul of a batch has shared memory of its own.
constexpr int64_t maxMatmuls = 3, maxSharedBytes = 48 << 10;

struct Member {
  LaunchOp launch;
  gpu::GPUFuncOp function;
  Size firstBlock;
  unsigned firstArgument = 0;
};

/// These kernels have no barriers, so threads beyond their block size may skip them.
bool isBatchable(gpu::GPUFuncOp function) {
  auto emitter = function ? function->getAttrOfType<StringAttr>(emitterAttrName) : nullptr;
  return emitter && (emitter == "loop" || emitter == "scatter") &&
         !function->hasAttr(earlyAttrName);
}

/// These have barriers, so they merge only with those of the same block size.
bool isMatmul(gpu::GPUFuncOp function) {
  auto emitter = function ? function->getAttrOfType<StringAttr>(emitterAttrName) : nullptr;
  return emitter && (emitter == "gemv" || emitter == "tile") && !function->hasAttr(earlyAttrName);
}

/// Without the buffers in shared memory, which follow them.
Block::BlockArgListType getArguments(gpu::GPUFuncOp function) {
  return function.getArguments().take_front(function.getNumArguments());
}

int64_t getSharedBytes(gpu::GPUFuncOp function) {
  int64_t bytes = 0;
  for (BlockArgument buffer : function.getWorkgroupAttributions())
    bytes += roundUp(getSpanBytes(cast<MemRefType>(buffer.getType())), vectorBytes).max();
  return bytes;
}

/// The kernel of a batch. It takes the buffers of each member in turn, and then `sizes`.
struct Batch {
  Value getParameter(Size size) {
    return getArguments(function).take_back(sizes.size())[llvm::find(sizes, size) - sizes.begin()];
  }
  Value emitIndex(ImplicitLocOpBuilder &b, Size size) {
    if (size.isConstant())
      return arith::ConstantIndexOp::create(b, size.hint());
    return arith::IndexCastOp::create(b, b.getIndexType(), getParameter(size));
  }
  Value isBelow(ImplicitLocOpBuilder &b, Value id, Size limit) {
    return arith::CmpIOp::create(b, arith::CmpIPredicate::ult, id, emitIndex(b, limit));
  }

  gpu::GPUFuncOp function;
  ArrayRef<Size> sizes;
};

/// A binary search for the member that the block belongs to.
void emitDispatch(ImplicitLocOpBuilder &b, Batch batch, ArrayRef<Member> members) {
  OpBuilder::InsertionGuard guard(b);
  Value block = gpu::BlockIdOp::create(b, gpu::Dimension::x);
  if (size_t half = members.size() / 2; half > 0) {
    auto branch = scf::IfOp::create(b, batch.isBelow(b, block, members[half].firstBlock),
                                    /*withElseRegion=*/true);
    b.setInsertionPointToStart(branch.thenBlock());
    emitDispatch(b, batch, members.take_front(half));
    b.setInsertionPointToStart(branch.elseBlock());
    return emitDispatch(b, batch, members.drop_front(half));
  }
  Member member = members.front();
  Value thread = gpu::ThreadIdOp::create(b, gpu::Dimension::x);
  auto branch = scf::IfOp::create(b, batch.isBelow(b, thread, member.launch.getBlock()->front()),
                                  /*withElseRegion=*/false);
  b.setInsertionPointToStart(branch.thenBlock());
  IRMapping mapping;
  if (isMatmul(member.function))
    branch->setDiscardableAttr(memberAttrName, b.getUnitAttr());
  for (auto [number, buffer] : llvm::enumerate(member.function.getWorkgroupAttributions())) {
    mapping.map(buffer, batch.function.addWorkgroupAttribution(buffer.getType(), b.getLoc()));
    batch.function.setworkgroupAttributionAttrs(
        batch.function.getNumWorkgroupAttributions() - 1,
        member.function.getworkgroupAttributionAttrs(number));
  }
  size_t buffers = member.launch.getBuffers().size();
  mapping.map(member.function.getArguments().take_front(buffers),
              batch.function.getArguments().drop_front(member.firstArgument));
  for (auto [parameter, size] : llvm::zip_equal(getArguments(member.function).drop_front(buffers),
                                                member.launch.getSizeArguments()))
    mapping.map(parameter, batch.getParameter(size));
  for (Operation &op : member.function.front().without_terminator()) {
    if (isa<gpu::BlockIdOp>(op))
      mapping.map(
          op.getResult(0),
          arith::SubIOp::create(b, block, batch.emitIndex(b, member.firstBlock)).getResult());
    else
      b.clone(op, mapping);
  }
}

class Batcher {
public:
  explicit Batcher(const Chip &chip) : maxSmallBlocks(4 * chip.getWaveBlocks()) {}

  /// Commands at one depth of the graph do not depend on each other, so merging them makes no
  /// cycle. Small ones merge only if they wait for the same commands, which keeps branches apart.
  /// Matmuls, such as the projections of an attention layer, merge in a round of their own. What
  /// follows them then waits for the same command.
  void run(CaptureOp capture, bool takesMatmuls) {
    Block &block = *capture.getBody();
    DenseMap<Value, std::pair<int, int>> depthsAndNumbers;
    std::map<int, SmallVector<Member>> updates;
    std::map<std::set<int>, SmallVector<Member>> siblings;
    std::map<std::pair<std::set<int>, int64_t>, SmallVector<Member>> matmuls;
    for (auto [number, command] : llvm::enumerate(block.getOps<CommandOpInterface>())) {
      int depth = 0;
      std::set<int> predecessors;
      for (Value token : command.getAfter()) {
        depth = std::max(depth, depthsAndNumbers.lookup(token).first + 1);
        predecessors.insert(depthsAndNumbers.lookup(token).second);
      }
      depthsAndNumbers[command.getToken()] = {depth, number};
      auto launch = dyn_cast<LaunchOp>(*command);
      auto function =
          launch && !launch.getStream()
              ? symbols.lookupNearestSymbolFrom<gpu::GPUFuncOp>(launch, launch.getKernel())
              : nullptr;
      if (takesMatmuls && isMatmul(function) &&
          getSharedBytes(function) <= maxSharedBytes / maxMatmuls)
        matmuls[{predecessors, launch.getBlock()->front()}].push_back({launch, function});
      if (takesMatmuls || !isBatchable(function))
        continue;
      if (llvm::is_contained(launch.getAccesses(), static_cast<int32_t>(Access::ReadWrite)))
        updates[depth].push_back({launch, function});
      if (launch.getGrid()->front().hint() <= maxSmallBlocks && !function->hasAttr(apartAttrName))
        siblings[predecessors].push_back({launch, function});
    }
    for (auto &[depth, level] : updates)
      mergeAll(level, fewestUpdates);
    for (auto &[predecessors, level] : siblings)
      mergeAll(level, 2);
    for (auto &[key, level] : matmuls)
      if (std::ssize(level) <= maxMatmuls)
        mergeAll(level, 2);
    if (merged.empty())
      return;
    for (Operation *launch : std::exchange(merged, {}))
      launch->erase();
    sortByDependencies(block);
    CommandGraph graph(capture);
    setEdges(graph, graph.getAncestors());
  }

private:
  void mergeAll(ArrayRef<Member> candidates, size_t fewest) {
    auto members = llvm::filter_to_vector(
        candidates, [&](const Member &member) { return !merged.contains(member.launch); });
    for (MutableArrayRef<Member> rest = members; rest.size() >= fewest;) {
      size_t count = 0, arguments = 0;
      int64_t blocks = 0;
      bool hasSymbols = false;
      for (Member &member : rest) {
        Size grid = member.launch.getGrid()->front();
        // Each member after a symbolic one takes its first block as a size too.
        hasSymbols |= !grid.isConstant();
        arguments += member.launch.getBuffers().size() + member.launch.getSizeArguments().size() +
                     hasSymbols;
        blocks += grid.hint();
        count += count == 0 || (arguments <= maxArguments && blocks <= INT32_MAX) ? 1 : 0;
      }
      merge(rest.take_front(count));
      rest = rest.drop_front(count);
    }
  }

  gpu::GPUFuncOp createKernel(MutableArrayRef<Member> members, ArrayRef<Size> sizes,
                              int64_t threads) {
    SmallVector<Type> types;
    SmallVector<DictionaryAttr> attributes;
    for (Member &member : members) {
      llvm::append_range(
          types, member.function.getArgumentTypes().take_front(member.launch.getBuffers().size()));
      member.function.getAllArgAttrs(attributes);
      attributes.truncate(types.size());
    }
    gpu::GPUFuncOp last = members.back().function;
    ImplicitLocOpBuilder b(last.getLoc(), last.getContext());
    types.append(sizes.size(), b.getI64Type());
    attributes.resize(types.size(), b.getDictionaryAttr({}));
    auto batch = gpu::GPUFuncOp::create(b, ("batched_" + last.getName()).str(),
                                        b.getFunctionType(types, {}));
    batch->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
    batch->setAttr(emitterAttrName, b.getStringAttr("batch"));
    batch.setAllArgAttrs(attributes);
    batch.setKnownBlockSize(ArrayRef<int32_t>{static_cast<int32_t>(threads), 1, 1});
    symbols.getSymbolTable(last->getParentOp()).insert(batch);
    b.setInsertionPointToEnd(&batch.front());
    emitDispatch(b, {batch, sizes}, members);
    gpu::ReturnOp::create(b);
    return batch;
  }

  void merge(MutableArrayRef<Member> members) {
    std::vector<Operation *> functions;
    SmallVector<Value> buffers;
    SmallVector<int32_t> accesses;
    SetVector<Value> after;
    SetVector<Size> sizes;
    Size blocks;
    int64_t threads = 0;
    LaunchOp first = members.front().launch;
    for (Member &member : members) {
      member.firstBlock = std::exchange(blocks, blocks + member.launch.getGrid()->front());
      member.firstArgument = buffers.size();
      sizes.insert_range(member.launch.getSizeArguments());
      if (!member.firstBlock.isConstant())
        sizes.insert(member.firstBlock);
      threads = std::max(threads, member.launch.getBlock()->front());
      functions.push_back(member.function);
      llvm::append_range(buffers, member.launch.getBuffers());
      llvm::append_range(accesses, member.launch.getAccesses());
      after.insert_range(member.launch.getAfter());
    }
    gpu::GPUFuncOp &batch = batches[functions];
    if (!batch)
      batch = createKernel(members, sizes.getArrayRef(), threads);

    auto locations =
        llvm::map_to_vector(members, [](Member &each) { return each.launch.getLoc(); });
    ImplicitLocOpBuilder b(FusedLoc::get(first.getContext(), locations), first);
    auto name =
        SymbolRefAttr::get(first.getKernel().getRootReference(), FlatSymbolRefAttr::get(batch));
    Value token = LaunchOp::create(
        b, Value(), after.getArrayRef(), name, getSizesAttr(b.getContext(), blocks),
        b.getDenseI64ArrayAttr(threads), buffers, b.getDenseI32ArrayAttr(accesses),
        /*early=*/nullptr,
        sizes.empty() ? nullptr : getSizesAttr(b.getContext(), sizes.getArrayRef()));
    for (Member &member : members) {
      member.launch.replaceAllUsesWith(token);
      merged.insert(member.launch);
    }
  }

  /// A kernel of this many blocks takes no longer than a launch.
  int64_t maxSmallBlocks;
  SymbolTableCollection symbols;
  /// By their members. The layers of a model repeat the same batches, which then share a kernel.
  std::map<std::vector<Operation *>, gpu::GPUFuncOp> batches;
  DenseSet<Operation *> merged;
};

struct BatchLaunches : impl::BatchLaunchesBase<BatchLaunches> {
  using Base::Base;

  void runOnOperation() override {
    Batcher batcher{Chip(multiprocessors)};
    for (auto function : getOperation().getOps<func::FuncOp>())
      for (CaptureOp capture : function.getOps<CaptureOp>())
        for (bool takesMatmuls : {true, false})
          batcher.run(capture, takesMatmuls);
  }
};

} // namespace
} // namespace cg
