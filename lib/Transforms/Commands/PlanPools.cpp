#include "cg/Analysis/CommandGraph.h"
#include "cg/Analysis/Layout.h"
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

/// Temporaries of symbolic size may be large, so they share memory even at the cost of an edge, if
/// their commands are over this many apart.
constexpr unsigned symbolicDistance = 4;
/// The same for the bytes of an argument. A weight's gradient may still read them on a branch.
constexpr unsigned lendingDistance = 8;

Size getPaddedBytes(MemRefType type) { return roundUp(getSpanBytes(type), poolAlignment); }

/// A step of the function that uses a temporary, and the commands in it that do so.
struct Visit {
  Operation *step = nullptr;
  SmallVector<unsigned> commands;
};

/// A `cg.alloc`, or an argument that lends its bytes to some.
struct Temporary {
  MemRefType getType() const { return cast<MemRefType>(buffer.getType()); }

  Value buffer;
  /// At most.
  int64_t bytes;
  Visit first, last;
};

/// Whether a buffer's uses allow it to lie in an argument. That is less aligned than a workspace
/// must be, and a foreign call would be recorded again whenever it moves.
bool mayBorrow(Value buffer) {
  return llvm::all_of(buffer.getUsers(), [&](Operation *user) {
    if (auto call = dyn_cast<LibraryOp>(user))
      return call.getWorkspace() != buffer;
    return isa<SliceOp>(user) ? mayBorrow(user->getResult(0)) : isa<LaunchOp, FillOp, CopyOp>(user);
  });
}

struct Layout {
  SmallVector<int64_t> offsets;
  int64_t bytes = 0;
};

class PoolPlanner {
public:
  /// Takes the temporaries of one side: those of constant size, or the others.
  PoolPlanner(func::FuncOp function, bool onHost, bool isSymbolic)
      : function(function), onHost(onHost) {
    for (auto region : function.getOps<RegionOpInterface>())
      graphs.try_emplace(region, region);
    for (AllocOp op : function.getOps<AllocOp>()) {
      if (isHostBuffer(op.getType()) != onHost ||
          getSpanBytes(op.getType()).isConstant() == isSymbolic)
        continue;
      Temporary &temporary = temporaries.emplace_back(op, getPaddedBytes(op.getType()).max());
      addUses(temporary, op);
    }
    llvm::stable_sort(temporaries, isLarger);
  }

  /// Moves large temporaries into the arguments that are marked `cg.scratch`, where they fit.
  void borrowFromArguments(int64_t slack) {
    SmallVector<Temporary, 0> lenders;
    for (BlockArgument argument : llvm::make_filter_range(function.getArguments(), isScratch)) {
      Size bytes = getSpanBytes(cast<MemRefType>(argument.getType()));
      if (bytes.max() >= largeBytes)
        addUses(lenders.emplace_back(argument, bytes.max()), argument);
    }
    if (lenders.empty())
      return;
    SmallVector<Temporary, 0> all = temporaries;
    int64_t bytesWithout = pack(/*distance=*/0).bytes;
    llvm::stable_sort(lenders, isLarger);
    SmallVector<SmallVector<Loan, 0>> loans(lenders.size());
    llvm::erase_if(temporaries, [&](const Temporary &temporary) {
      if (temporary.bytes < largeBytes || !mayBorrow(temporary.buffer))
        return false;
      for (auto [lender, own] : llvm::zip_equal(lenders, loans))
        if (std::optional<int64_t> offset = findRoom(temporary, lender, own)) {
          own.push_back({temporary, *offset});
          return true;
        }
      return false;
    });
    if (bytesWithout - pack(/*distance=*/0).bytes <= 2 * slack) {
      temporaries = std::move(all);
      return;
    }
    orderSharers([&](Order order) {
      for (auto [lender, own] : llvm::zip_equal(lenders, loans))
        for (const Loan &loan : own) {
          order(lender, loan.borrower);
          order(loan.borrower, lender);
          for (const Loan &other : own)
            if (shareBytes(loan.borrower, loan.offset, other.borrower, other.offset))
              order(loan.borrower, other.borrower);
        }
    });
    // The temporaries that remain are packed under the new edges.
    for (auto &[step, graph] : graphs)
      graph = CommandGraph(cast<RegionOpInterface>(step));
    for (auto [lender, own] : llvm::zip_equal(lenders, loans))
      for (const Loan &loan : own)
        replaceBySlice(loan.borrower, lender.buffer, loan.offset);
  }

  /// Gives each temporary an offset in one pool.
  void packIntoPool(int64_t slack) {
    if (temporaries.empty())
      return;
    Layout layout = pack(std::nullopt);
    if (layout.bytes > slack) {
      Layout tight = pack(/*distance=*/0);
      int64_t limit = tight.bytes + std::min(tight.bytes / 4, 2 * slack) + slack;
      if (layout.bytes > limit) {
        // Share only between commands that are far apart, as long as that fits, so that a branch
        // can still overlap with the next few commands.
        for (unsigned distance = 16; layout.bytes > tight.bytes + slack; distance /= 2)
          layout = pack(distance);
        orderPairs([&](size_t a, size_t b) {
          return shareBytes(temporaries[a], layout.offsets[a], temporaries[b], layout.offsets[b]);
        });
      }
    }
    Value pool = createPool(layout.bytes);
    for (auto [temporary, offset] : llvm::zip_equal(temporaries, layout.offsets))
      replaceBySlice(temporary, pool, offset);
  }

  /// Offsets that suit one shape would overlap at another. So temporaries that are never live
  /// together share a pool, all from its start, and that is as large as the largest of them.
  void sharePools() {
    Shape sizes;
    SmallVector<size_t> chosen;
    for (const Temporary &temporary : temporaries) {
      llvm::BitVector isFree(sizes.size(), true);
      for (auto [pool, other] : llvm::zip(chosen, temporaries))
        if (isFree[pool] && areLiveTogether(temporary, other, symbolicDistance))
          isFree.reset(pool);
      Size bytes = getSpanBytes(temporary.getType());
      // The best is the last pool that is known to be large enough, since it is the smallest.
      int best = isFree.find_last();
      while (best >= 0 && !isKnownAtMost(bytes, sizes[best]))
        best = isFree.find_prev(best);
      best = best < 0 ? isFree.find_last() : best;
      chosen.push_back(best < 0 ? sizes.size() : best);
      if (best < 0)
        sizes.push_back(bytes);
      else
        sizes[best] = maximum(sizes[best], bytes);
    }
    if (sizes.size() < temporaries.size())
      orderPairs([&](size_t a, size_t b) { return chosen[a] == chosen[b]; });
    auto pools = llvm::map_to_vector(sizes, [&](Size bytes) { return createPool(bytes); });
    for (auto [temporary, pool] : llvm::zip_equal(temporaries, chosen))
      replaceBySlice(temporary, pools[pool], 0);
  }

private:
  struct Loan {
    Temporary borrower;
    int64_t offset;
  };
  using Range = std::pair<int64_t, int64_t>;

  static bool isLarger(const Temporary &a, const Temporary &b) { return a.bytes > b.bytes; }

  static bool shareBytes(const Temporary &a, int64_t atA, const Temporary &b, int64_t atB) {
    return atA < atB + b.bytes && atB < atA + a.bytes;
  }

  /// The lowest offset at which `bytes` fit between the ranges that are `taken`.
  static int64_t findGap(MutableArrayRef<Range> taken, int64_t bytes) {
    llvm::sort(taken);
    int64_t offset = 0;
    for (auto [begin, end] : taken) {
      if (offset + bytes <= begin)
        break;
      offset = std::max(offset, end);
    }
    return offset;
  }

  /// A result is free before its first use, and any other argument after its last.
  std::optional<int64_t> findRoom(const Temporary &temporary, const Temporary &lender,
                                  ArrayRef<Loan> loans) {
    unsigned number = cast<BlockArgument>(lender.buffer).getArgNumber();
    Size needed = getSpanBytes(temporary.getType()), available = getSpanBytes(lender.getType());
    if (!isKnownAtMost(needed, available) ||
        !(function.getArgAttr(number, outputAttrName)
              ? endsBefore(temporary, lender, lendingDistance)
              : endsBefore(lender, temporary, lendingDistance)))
      return std::nullopt;
    SmallVector<Range> taken;
    for (const auto &[other, offset] : loans)
      if (areLiveTogether(temporary, other, lendingDistance))
        taken.emplace_back(offset, offset + other.bytes);
    int64_t offset = findGap(taken, temporary.bytes);
    return isKnownAtMost(needed + offset, available) ? std::optional(offset) : std::nullopt;
  }

  Value createPool(Size bytes) {
    auto builder = OpBuilder::atBlockBegin(&function.front());
    return PoolOp::create(builder, function.getLoc(),
                          getByteBufferType(function.getContext(), bytes, onHost));
  }

  static void replaceBySlice(const Temporary &temporary, Value pool, Size offset) {
    auto op = temporary.buffer.getDefiningOp<AllocOp>();
    OpBuilder builder(op);
    op.replaceAllUsesWith(
        SliceOp::create(builder, op.getLoc(), op.getType(), pool, offset).getResult());
    op.erase();
  }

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

  bool areLiveTogether(const Temporary &a, const Temporary &b,
                       std::optional<unsigned> distance) const {
    return !endsBefore(a, b, distance) && !endsBefore(b, a, distance);
  }

  /// First-fit packing, from the largest temporary down. Each takes the lowest gap between those
  /// whose lifetimes overlap its own.
  Layout pack(std::optional<unsigned> distance) const {
    Layout layout;
    for (const Temporary &temporary : temporaries) {
      auto inText = temporary.bytes >= largeBytes ? distance : std::nullopt;
      SmallVector<Range> taken;
      for (auto [offset, other] : llvm::zip(layout.offsets, temporaries))
        if (areLiveTogether(temporary, other, inText))
          taken.emplace_back(offset, offset + other.bytes);
      int64_t offset = findGap(taken, temporary.bytes);
      layout.offsets.push_back(offset);
      layout.bytes = std::max(layout.bytes, offset + temporary.bytes);
    }
    return layout;
  }

  using Order = function_ref<void(const Temporary &, const Temporary &)>;

  /// `forEachPair` names buffers that share bytes. If the first of a pair ends before the second
  /// begins, in program order, the graph then says so too.
  void orderSharers(function_ref<void(Order)> forEachPair) {
    for (auto &[step, graph] : graphs) {
      SmallVector<llvm::BitVector> predecessors = graph.getAncestors();
      forEachPair([&](const Temporary &a, const Temporary &b) {
        if (a.last.step == step && b.first.step == step && endsBefore(a, b, /*distance=*/0))
          for (unsigned earlier : a.last.commands)
            for (unsigned later : b.first.commands)
              predecessors[later].set(earlier);
      });
      setEdges(graph, predecessors);
    }
  }

  void orderPairs(function_ref<bool(size_t, size_t)> areSharers) {
    orderSharers([&](Order order) {
      for (auto [first, a] : llvm::enumerate(temporaries))
        for (auto [second, b] : llvm::enumerate(temporaries))
          if (areSharers(first, second))
            order(a, b);
    });
  }

  func::FuncOp function;
  bool onHost;
  DenseMap<Operation *, CommandGraph> graphs;
  SmallVector<Temporary, 0> temporaries;
};

struct PlanPools : impl::PlanPoolsBase<PlanPools> {
  using Base::Base;

  /// Plans the bodies that `function` calls first. Gives the size of its pools on the device.
  Size plan(func::FuncOp function, SymbolTable &symbols, DenseMap<Operation *, Size> &sizes) {
    if (auto [known, isNew] = sizes.try_emplace(function, 0); !isNew || function.isExternal())
      return known->second;
    function.walk([&](ConditionalOp op) {
      Size bytes = 0;
      for (StringRef name : op.getBodies().getAsValueRange<FlatSymbolRefAttr>())
        bytes = maximum(bytes, plan(symbols.lookup<func::FuncOp>(name), symbols, sizes));
      OpBuilder builder(op->getParentOp());
      if (bytes != 0 && !op.getWorkspace())
        op.getWorkspaceMutable().assign(
            AllocOp::create(builder, op.getLoc(), getByteBufferType(op.getContext(), bytes)));
    });
    // The pool of constant size ends up first, so what lies in it does not move with the sizes.
    for (bool onHost : {true, false})
      for (bool isSymbolic : {true, false}) {
        PoolPlanner planner(function, onHost, isSymbolic);
        if (!onHost)
          planner.borrowFromArguments(slack);
        if (isSymbolic)
          planner.sharePools();
        else
          planner.packIntoPool(slack);
      }
    Size total = 0;
    for (PoolOp pool : function.getOps<PoolOp>())
      total += isHostBuffer(pool.getType()) ? 0 : getPaddedBytes(pool.getType());
    return sizes[function] = total;
  }

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    DenseMap<Operation *, Size> sizes;
    for (auto function : getOperation().getOps<func::FuncOp>())
      plan(function, symbols, sizes);
  }
};

} // namespace
} // namespace cg
