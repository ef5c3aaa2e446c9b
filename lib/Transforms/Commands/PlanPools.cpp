#include "cg/Analysis/CommandGraph.h"
#include "cg/Builders/Edges.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_PLANPOOLS
#include "cg/Passes.h.inc"

namespace {

/// Sharing the bytes of a smaller buffer is not worth an extra edge, which costs parallelism.
constexpr int64_t largeBytes = 1 << 20;

int64_t getPaddedBytes(MemRefType type) {
  return llvm::divideCeilSigned(getSpanBytes(type), poolAlignment) * poolAlignment;
}

/// A step of the function that uses a temporary, and the commands in it that do so.
struct Visit {
  Operation *step = nullptr;
  SmallVector<unsigned> commands;
};

struct Temporary {
  AllocOp op;
  int64_t bytes;
  Visit first, last;
};

struct Layout {
  SmallVector<int64_t> offsets;
  int64_t bytes = 0;
};

class PoolPlanner {
public:
  PoolPlanner(func::FuncOp function, bool onHost) : function(function), onHost(onHost) {
    for (auto region : function.getOps<RegionOpInterface>())
      graphs.try_emplace(region, region);
    for (AllocOp op : function.getOps<AllocOp>()) {
      if (isHostBuffer(op.getType()) != onHost)
        continue;
      Temporary &temporary = temporaries.emplace_back(op, getPaddedBytes(op.getType()));
      addUses(temporary, op);
    }
    llvm::stable_sort(temporaries,
                      [](const Temporary &a, const Temporary &b) { return a.bytes > b.bytes; });
  }

  void run(int64_t slack) {
    if (temporaries.empty())
      return;
    Layout layout = pack(std::nullopt);
    if (layout.bytes > slack) {
      Layout tight = pack(/*distance=*/0);
      int64_t limit = tight.bytes + tight.bytes / 4 + slack;
      if (layout.bytes > limit) {
        // Share only between commands that are far apart, as long as that fits, so that a branch
        // can still overlap with the next few commands.
        for (unsigned distance = 16; layout.bytes > tight.bytes + slack; distance /= 2)
          layout = pack(distance);
        orderSharers(layout);
      }
    }
    auto builder = OpBuilder::atBlockBegin(&function.front());
    auto type = MemRefType::get({layout.bytes}, builder.getI8Type());
    Value pool = PoolOp::create(builder, function.getLoc(), getBufferType(type, {1}, onHost));
    for (auto [temporary, offset] : llvm::zip_equal(temporaries, layout.offsets)) {
      AllocOp op = temporary.op;
      builder.setInsertionPoint(op);
      op.replaceAllUsesWith(
          SliceOp::create(builder, op.getLoc(), op.getType(), pool, offset).getResult());
      op.erase();
    }
  }

private:
  void addUses(Temporary &temporary, Value buffer) {
    for (Operation *user : buffer.getUsers()) {
      if (auto slice = dyn_cast<SliceOp>(user)) {
        addUses(temporary, slice);
        continue;
      }
      Operation *step = function.front().findAncestorOpInBlock(*user);
      if (!temporary.first.step || step->isBeforeInBlock(temporary.first.step))
        temporary.first = {step, {}};
      if (!temporary.last.step || temporary.last.step->isBeforeInBlock(step))
        temporary.last = {step, {}};
      for (Visit *visit : {&temporary.first, &temporary.last})
        if (visit->step == step && step != user)
          visit->commands.push_back(graphs.at(step).getNumber(user));
    }
  }

  /// Whether every use of `a` comes before every use of `b`. The graph must order them, unless they
  /// are over `distance` commands apart in program order, in which case an edge will be added.
  bool endsBefore(const Temporary &a, const Temporary &b, std::optional<unsigned> distance) const {
    if (!a.last.step || !b.first.step)
      return false;
    if (a.last.step != b.first.step)
      return a.last.step->isBeforeInBlock(b.first.step);
    if (a.last.commands.empty())
      return false;
    const CommandGraph &graph = graphs.at(a.last.step);
    return llvm::all_of(a.last.commands, [&](unsigned earlier) {
      return llvm::all_of(b.first.commands, [&](unsigned later) {
        return graph.precedes(earlier, later) || (distance && earlier + *distance < later);
      });
    });
  }

  /// First-fit packing, from the largest temporary down. Each takes the lowest gap between those
  /// whose lifetimes overlap its own.
  Layout pack(std::optional<unsigned> distance) const {
    Layout layout;
    for (const Temporary &temporary : temporaries) {
      auto inText = temporary.bytes >= largeBytes ? distance : std::nullopt;
      SmallVector<std::pair<int64_t, int64_t>> taken;
      for (auto [offset, other] : llvm::zip(layout.offsets, temporaries))
        if (!endsBefore(temporary, other, inText) && !endsBefore(other, temporary, inText))
          taken.emplace_back(offset, offset + other.bytes);
      llvm::sort(taken);
      int64_t offset = 0;
      for (auto [begin, end] : taken) {
        if (offset + temporary.bytes <= begin)
          break;
        offset = std::max(offset, end);
      }
      layout.offsets.push_back(offset);
      layout.bytes = std::max(layout.bytes, offset + temporary.bytes);
    }
    return layout;
  }

  void orderSharers(const Layout &layout) {
    for (auto &[step, graph] : graphs) {
      SmallVector<llvm::BitVector> predecessors = graph.getAncestors();
      for (auto [a, offsetA] : llvm::zip_equal(temporaries, layout.offsets))
        for (auto [b, offsetB] : llvm::zip_equal(temporaries, layout.offsets))
          if (a.last.step == step && b.first.step == step && offsetA < offsetB + b.bytes &&
              offsetB < offsetA + a.bytes && endsBefore(a, b, /*distance=*/0))
            for (unsigned earlier : a.last.commands)
              for (unsigned later : b.first.commands)
                predecessors[later].set(earlier);
      setEdges(graph, predecessors);
    }
  }

  func::FuncOp function;
  bool onHost;
  DenseMap<Operation *, CommandGraph> graphs;
  SmallVector<Temporary, 0> temporaries;
};

struct PlanPools : impl::PlanPoolsBase<PlanPools> {
  using Base::Base;

  /// Plans the bodies that `function` calls first. Gives the size of its pools on the device.
  int64_t plan(func::FuncOp function, SymbolTable &symbols, DenseMap<Operation *, int64_t> &sizes) {
    if (auto [known, isNew] = sizes.try_emplace(function, 0); !isNew || function.isExternal())
      return known->second;
    function.walk([&](ConditionalOp op) {
      int64_t bytes = 0;
      for (StringRef name : op.getBodies().getAsValueRange<FlatSymbolRefAttr>())
        bytes = std::max(bytes, plan(symbols.lookup<func::FuncOp>(name), symbols, sizes));
      OpBuilder builder(op->getParentOp());
      if (bytes > 0 && !op.getWorkspace())
        op.getWorkspaceMutable().assign(
            AllocOp::create(builder, op.getLoc(), MemRefType::get({bytes}, builder.getI8Type())));
    });
    for (bool onHost : {true, false})
      PoolPlanner(function, onHost).run(slack);
    int64_t total = 0;
    for (PoolOp pool : function.getOps<PoolOp>())
      total += isHostBuffer(pool.getType()) ? 0 : getPaddedBytes(pool.getType());
    return sizes[function] = total;
  }

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    DenseMap<Operation *, int64_t> sizes;
    for (auto function : getOperation().getOps<func::FuncOp>())
      plan(function, symbols, sizes);
  }
};

} // namespace
} // namespace cg
