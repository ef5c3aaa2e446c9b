#include "cg/Analysis/CommandGraph.h"
#include "cg/Builders/Assembly.h"
#include "cg/Passes.h"
#include "cg/Support/Chips.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <set>

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_OVERLAPLAUNCHES
#include "cg/Passes.h.inc"

namespace {

/// The most that a thread loads before the wait. These values stay in registers across it.
constexpr int64_t maxEarlyBytes = 320;

struct Uses {
  SmallVector<LaunchOp> launches;
  /// The arguments that cannot be read before the wait: some launch writes them, or an unfinished
  /// predecessor may.
  llvm::SmallDenseSet<size_t> late;
};

/// Emits `griddepcontrol` as inline PTX, since LLVM may move memory accesses across its intrinsics.
Operation *createControl(ImplicitLocOpBuilder &b, StringRef action) {
  return createAssembly(b, "griddepcontrol." + action + ";");
}

int64_t getBytes(Value value) {
  auto vector = dyn_cast<VectorType>(value.getType());
  return std::max<int64_t>(
      (vector ? vector.getNumElements() : 1) * getElementBytes(getElementTypeOrSelf(value)), 4);
}

/// Only the first blocks of a large reduction start early, and all would pay with registers.
int64_t getEarlyBytes(gpu::GPUFuncOp function, LaunchOp launch) {
  constexpr int64_t mostThreadsAtOnce = 1 << 18;
  bool isLarge =
      (launch.getGrid()->front() * launch.getBlock()->front()).hint() > mostThreadsAtOnce;
  return isLarge && function->getAttrOfType<StringAttr>(emitterAttrName) == "row" ? 0
                                                                                  : maxEarlyBytes;
}

/// A short key/value cache has left the L2 cache since the last call, and loading it would take
/// most of the kernel's time. Asking for it early is safe even while it is written.
void prefetchCache(ImplicitLocOpBuilder &b, gpu::GPUFuncOp function, LaunchOp launch) {
  constexpr int64_t fewestBytes = 1 << 16, mostBytes = 4 << 20;
  Size blocks = launch.getGrid()->front();
  for (auto [argument, buffer] : llvm::zip(function.getArguments(), launch.getBuffers())) {
    Size bytes = getSpanBytes(cast<MemRefType>(buffer.getType()));
    if (!isa<BlockArgument>(Footprint(buffer).root) || !areConstant({bytes, blocks}) ||
        isHostBuffer(cast<MemRefType>(buffer.getType())) || bytes.max() < fewestBytes ||
        bytes.max() > mostBytes)
      continue;
    int64_t share = bytes.max() / blocks.max() / vectorBytes * vectorBytes;
    if (share == 0)
      continue;
    auto constant = [&](int64_t value) -> Value {
      return arith::ConstantIndexOp::create(b, value);
    };
    Value isFirst = arith::CmpIOp::create(
        b, arith::CmpIPredicate::eq, gpu::ThreadIdOp::create(b, gpu::Dimension::x), constant(0));
    auto branch = scf::IfOp::create(b, isFirst, /*withElseRegion=*/false);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(branch.thenBlock());
    Value start = arith::AndIOp::create(
        b, memref::ExtractAlignedPointerAsIndexOp::create(b, argument), constant(-vectorBytes));
    Value address = arith::AddIOp::create(
        b, start,
        arith::MulIOp::create(b, gpu::BlockIdOp::create(b, gpu::Dimension::x), constant(share)));
    createAssembly(b, "cp.async.bulk.prefetch.L2.global [$0], " + Twine(share) + ";", "l,",
                   arith::IndexCastOp::create(b, b.getI64Type(), address).getResult());
  }
}

void moveBefore(Operation *op, Operation *wait) {
  if (!op || op->getBlock() != wait->getBlock() || op->isBeforeInBlock(wait))
    return;
  for (Value operand : op->getOperands())
    moveBefore(operand.getDefiningOp(), wait);
  op->moveBefore(wait);
}

/// Inserts the wait for predecessors, after the loads that do not depend on them. Gives the
/// arguments that those loads read.
std::set<int64_t> insertWait(gpu::GPUFuncOp function, Block &body, const Uses &uses) {
  DenseSet<Operation *> independent;
  SmallVector<Operation *> early;
  std::set<int64_t> arguments;
  int64_t bytes = 0, budget = getEarlyBytes(function, uses.launches.front());
  for (Operation &op : body) {
    // Loads after a check stay after it, since they may be valid only if it passes.
    if (op.walk([](cf::AssertOp) { return WalkResult::interrupt(); }).wasInterrupted())
      break;
    if (op.getNumRegions() > 0 || op.getNumResults() != 1 ||
        !llvm::all_of(op.getOperands(), [&](Value operand) {
          return isa<BlockArgument>(operand) || operand.getParentBlock() != &body ||
                 independent.contains(operand.getDefiningOp());
        }))
      continue;
    if (isa<memref::LoadOp, vector::LoadOp>(op)) {
      auto buffer = dyn_cast<BlockArgument>(op.getOperand(0));
      if (!buffer || buffer.getArgNumber() >= function.getNumArguments() ||
          uses.late.contains(buffer.getArgNumber()) || bytes + getBytes(op.getResult(0)) > budget)
        continue;
      bytes += getBytes(op.getResult(0));
      arguments.insert(buffer.getArgNumber());
      early.push_back(&op);
    } else if (!isMemoryEffectFree(&op) || isa<gpu::ShuffleOp>(op)) {
      continue;
    }
    independent.insert(&op);
  }

  auto b = ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &body);
  for (auto barrier : body.getOps<gpu::BarrierOp>())
    if (barrier->removeDiscardableAttr(setupAttrName))
      b.setInsertionPointAfter(barrier);
  Operation *wait = createControl(b, "wait");
  for (Operation *op : early)
    moveBefore(op, wait);
  return arguments;
}

SmallVector<int64_t> startEarly(gpu::GPUFuncOp function, const Uses &uses) {
  SmallVector<Block *> bodies;
  function.walk([&](scf::IfOp branch) {
    if (branch->removeDiscardableAttr(memberAttrName))
      bodies.push_back(branch.thenBlock());
  });
  if (bodies.empty())
    bodies.push_back(&function.front());
  std::set<int64_t> arguments;
  for (Block *body : bodies)
    arguments.merge(insertWait(function, *body, uses));
  auto b = ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &function.front());
  if (function->getAttrOfType<StringAttr>(emitterAttrName) == "attention")
    prefetchCache(b, function, uses.launches.front());
  createControl(b, "launch_dependents");
  // LLVM could move loads of `noalias` arguments across the wait, in either direction.
  for (unsigned number : llvm::seq(function.getNumArguments()))
    function.removeArgAttr(number, LLVM::LLVMDialect::getNoAliasAttrName());
  return {arguments.begin(), arguments.end()};
}

/// Some of cuDNN's kernels read a scale before they wait. So a library call starts early only if
/// the writers of all its inputs but the first have ended by then. Gives `getEndedAtStart`.
SmallVector<llvm::BitVector> startLibraryCallsEarly(const CommandGraph &graph) {
  for (unsigned number : llvm::seq(graph.size()))
    if (auto call = dyn_cast<LibraryOp>(*graph[number]))
      call.setEarly(true);
  SmallVector<llvm::BitVector> writers(graph.size(), llvm::BitVector(graph.size())), ended;
  graph.forEachConflict([&](const Conflict &conflict) {
    if (conflict.secondUse.isEarly)
      writers[conflict.second].set(conflict.first);
  });
  for (unsigned number : llvm::seq(graph.size())) {
    if (auto call = dyn_cast<LibraryOp>(*graph[number]))
      call.setEarly(!writers[number].test(graph.getEndedAtNextStart(ended)));
    ended.push_back(graph.getEndedAtNextStart(ended));
  }
  return ended;
}

using Kernels = llvm::MapVector<gpu::GPUFuncOp, Uses>;

/// Marks the launches of generated kernels as early, and notes which arguments they must wait for.
void collect(CaptureOp capture, SymbolTableCollection &symbols, Kernels &kernels) {
  DenseMap<OpOperand *, std::pair<gpu::GPUFuncOp, size_t>> arguments;
  for (LaunchOp launch : capture.getOps<LaunchOp>()) {
    auto function = symbols.lookupNearestSymbolFrom<gpu::GPUFuncOp>(launch, launch.getKernel());
    if (!function || !function->hasAttr(emitterAttrName) || function->hasAttr(earlyAttrName))
      continue;
    kernels[function].launches.push_back(launch);
    launch.setEarly(ArrayRef<int64_t>());
    for (auto [number, use] : llvm::enumerate(launch.getBufferUses())) {
      arguments[use.operand] = {function, number};
      if (use.access != Access::Read)
        kernels[function].late.insert(number);
    }
  }
  CommandGraph graph(capture);
  SmallVector<llvm::BitVector> ended = startLibraryCallsEarly(graph);
  graph.forEachConflict([&](const Conflict &conflict) {
    auto [function, number] = arguments.lookup(conflict.secondUse.operand);
    if (function && !ended[conflict.second][conflict.first])
      kernels[function].late.insert(number);
  });
}

struct OverlapLaunches : impl::OverlapLaunchesBase<OverlapLaunches> {
  using Base::Base;

  void runOnOperation() override {
    if (getArchitecture(chip) < 90)
      return;
    SymbolTableCollection symbols;
    Kernels kernels;
    for (auto function : getOperation().getOps<func::FuncOp>())
      for (CaptureOp capture : function.getOps<CaptureOp>())
        collect(capture, symbols, kernels);
    for (auto &[function, uses] : kernels) {
      auto early = DenseI64ArrayAttr::get(&getContext(), startEarly(function, uses));
      function->setAttr(earlyAttrName, early);
      for (LaunchOp launch : uses.launches)
        launch.setEarlyAttr(early);
    }
  }
};

} // namespace
} // namespace cg
