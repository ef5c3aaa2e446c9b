#include "cg/Analysis/CommandGraph.h"
#include "cg/Support/Limits.h"
#include "llvm/ADT/MapVector.h"

#include <map>

using namespace mlir;

namespace cg {

Footprint::Footprint(Value buffer) : root(buffer), type(cast<MemRefType>(buffer.getType())) {
  while (auto slice = root.getDefiningOp<SliceOp>()) {
    begin += slice.getOffset();
    root = slice.getSource();
  }
  end = begin + getSpanBytes(type);
}

/// A stride in bytes, and how many times at most it can be taken.
using Steps = std::pair<int64_t, int64_t>;

/// Whether some choice of steps, largest strides first, adds up to `distance`.
static bool canReach(ArrayRef<Steps> steps, int64_t distance, int &budget) {
  if (steps.empty())
    return distance == 0;
  int64_t rest = 0;
  for (auto [stride, count] : steps.drop_front())
    rest += stride * count;
  auto [stride, count] = steps.front();
  int64_t fewest = llvm::divideCeilSigned(std::max<int64_t>(distance - rest, 0), stride);
  for (int64_t taken = fewest; taken <= std::min(count, distance / stride); ++taken) {
    --budget;
    if (budget < 0 || canReach(steps.drop_front(), distance - taken * stride, budget))
      return true;
  }
  return false;
}

static bool mayIntersect(Size begin, Size end, Size otherBegin, Size otherEnd) {
  return !isKnownAtMost(end, otherBegin) && !isKnownAtMost(otherEnd, begin) && begin != end &&
         otherBegin != otherEnd;
}

bool Footprint::overlaps(const Footprint &other) const {
  if (root != other.root || !mayIntersect(begin, end, other.begin, other.end))
    return false;
  // The buffers overlap if some steps forward from our first byte, and some steps back from the
  // other's last byte, reach the same byte.
  std::map<int64_t, int64_t, std::greater<>> counts;
  for (MemRefType buffer : {type, other.type}) {
    int64_t bytes = getElementBytes(buffer.getElementType());
    counts[1] += bytes - 1;
    for (auto [size, stride] : llvm::zip_equal(getShape(buffer), getStrides(buffer))) {
      if (!areConstant({size, stride}))
        return true;
      if (stride != 0)
        counts[stride.hint() * bytes] += size.hint() - 1;
    }
  }
  int budget = 100000;
  std::optional<int64_t> distance = (other.end - 1 - begin).getConstant();
  return !distance || canReach(SmallVector<Steps>(counts.begin(), counts.end()), *distance, budget);
}

bool mayOverlap(Operation *predecessor, Operation *command) {
  auto launch = dyn_cast<LaunchOp>(command);
  auto call = dyn_cast<LibraryOp>(command);
  return isa<CaptureOp>(command->getParentOp()) && isa<LaunchOp, LibraryOp>(predecessor) &&
         ((call && call.getEarly()) || (launch && launch.getEarly()));
}

CommandGraph::CommandGraph(RegionOpInterface region) {
  for (auto command : region.getBlock().getOps<CommandOpInterface>()) {
    llvm::BitVector before(commands.size());
    for (Value token : command.getAfter()) {
      unsigned predecessor = getNumber(token.getDefiningOp());
      before |= ancestors[predecessor];
      before.set(predecessor);
    }
    numbers[command] = commands.size();
    commands.push_back(command);
    ancestors.push_back(std::move(before));
  }
}

SmallVector<llvm::BitVector> CommandGraph::getEndedAtStart() const {
  SmallVector<llvm::BitVector> ended;
  while (ended.size() < size())
    ended.push_back(getEndedAtNextStart(ended));
  return ended;
}

llvm::BitVector CommandGraph::getEndedAtNextStart(ArrayRef<llvm::BitVector> earlier) const {
  CommandOpInterface command = commands[earlier.size()];
  llvm::BitVector ended(size());
  for (Value token : command.getAfter()) {
    unsigned predecessor = getNumber(token.getDefiningOp());
    if (mayOverlap(token.getDefiningOp(), command)) {
      ended |= earlier[predecessor];
    } else {
      ended |= ancestors[predecessor];
      ended.set(predecessor);
    }
  }
  return ended;
}

namespace {

struct Touch {
  unsigned command;
  BufferUse use;
  Footprint footprint;
  /// Later writes have covered the bytes outside this range.
  Size begin = footprint.begin, end = footprint.end;
};

/// Drops the earlier accesses that `write` overwrites. A later command that conflicts with one of
/// them also conflicts with `write`, so no race is lost.
void cover(SmallVector<Touch> &touches, const Touch &write) {
  for (Touch &touch : touches) {
    if (isKnownAtMost(write.begin, touch.begin) && isKnownAtMost(touch.begin, write.end))
      touch.begin = write.end;
    if (isKnownAtMost(touch.end, write.end) && isKnownAtMost(write.begin, touch.end))
      touch.end = write.begin;
  }
  llvm::erase_if(touches, [](const Touch &touch) { return isKnownAtMost(touch.end, touch.begin); });
}

} // namespace

void CommandGraph::forEachConflict(function_ref<void(const Conflict &)> visit) const {
  struct Touches {
    SmallVector<Touch> reads, writes;
  };
  DenseMap<Value, Touches> earlier;
  for (unsigned number : llvm::seq(size())) {
    for (BufferUse use : (*this)[number].getBufferUses()) {
      Touch touch{number, use, Footprint(use.getBuffer())};
      Touches &touches = earlier[touch.footprint.root];
      auto compareWith = [&](SmallVector<Touch> &others) {
        for (const Touch &other : others)
          if (mayIntersect(other.begin, other.end, touch.begin, touch.end) &&
              other.footprint.overlaps(touch.footprint))
            visit({other.command, number, other.use, use});
        if (use.writes() && isDense(getShape(use.getType()), getStrides(use.getType())))
          cover(others, touch);
      };
      compareWith(touches.writes);
      if (use.writes())
        compareWith(touches.reads);
      (use.writes() ? touches.writes : touches.reads).push_back(touch);
    }
  }
}

LogicalResult checkRaces(RegionOpInterface region) {
  for (auto command : region.getBlock().getOps<CommandOpInterface>())
    if (command.getStream())
      return command.emitOpError("is on a stream; run --cg-streams-to-dependencies first");
  if (llvm::hasNItemsOrMore(region.getBlock().getOps<CommandOpInterface>(), limits::graphNodes + 1))
    return region.emitError("the graph is too large: it has over ")
           << limits::graphNodes << " nodes";
  CommandGraph graph(region);
  llvm::BitVector reported(graph.size());
  SmallVector<llvm::BitVector> ended = graph.getEndedAtStart();
  graph.forEachConflict([&](const Conflict &conflict) {
    bool isOrdered = graph.precedes(conflict.first, conflict.second);
    bool isTooEarly = conflict.secondUse.isEarly && !ended[conflict.second][conflict.first];
    if ((isOrdered && !isTooEarly) || reported[conflict.second])
      return;
    reported.set(conflict.second);
    if (isOrdered) {
      InFlightDiagnostic error = graph[conflict.second].emitError(
          "race: this command reads bytes early, while a command that writes them may still run");
      error.attachNote(graph[conflict.first].getLoc())
          << "the other command is here; read the buffer after the wait";
      return;
    }
    auto verb = [](BufferUse use) { return use.writes() ? "writes" : "reads"; };
    if (conflict.first == conflict.second) {
      InFlightDiagnostic error = graph[conflict.second].emitError(
          "command writes bytes that another of its arguments covers");
      error.attachNote(conflict.firstUse.getBuffer().getLoc()) << "one argument is defined here";
      error.attachNote(conflict.secondUse.getBuffer().getLoc())
          << "and the other here; pass one buffer as read_write, or use two that do not overlap";
      return;
    }
    InFlightDiagnostic error = graph[conflict.second].emitError("race: this command ")
                               << verb(conflict.secondUse) << " bytes that an unordered command "
                               << verb(conflict.firstUse);
    error.attachNote(graph[conflict.first].getLoc())
        << "the other command is here; order the two with a token, a stream or an event";
  });
  return success(reported.none());
}

} // namespace cg
