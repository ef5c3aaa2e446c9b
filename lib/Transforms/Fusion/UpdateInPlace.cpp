#include "cg/Analysis/Checks.h"
#include "cg/Analysis/Inputs.h"
#include "cg/Analysis/Layout.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Analysis/Reads.h"
#include "cg/Builders/Blocks.h"
#include "cg/Builders/Tensors.h"
#include "cg/Passes.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_UPDATEINPLACE
#include "cg/Passes.h.inc"

namespace {

/// The operand that a scatter or a foreign call changes to give `tensor`, or null.
OpOperand *getTarget(Value tensor) {
  if (auto fusion = tensor.getDefiningOp<FusionOp>())
    for (ScatterOp scatter : fusion.getOps<ScatterOp>())
      return &fusion->getOpOperand(cast<BlockArgument>(scatter.getTarget()).getArgNumber());
  auto call = tensor.getDefiningOp<ForeignCallOp>();
  return call ? call.getUpdated(cast<OpResult>(tensor)) : nullptr;
}

BlockArgument getInner(OpOperand &operand) {
  return operand.getOwner()->getRegion(0).getArgument(operand.getOperandNumber());
}

void tie(OpResult result, OpOperand &operand) {
  if (auto call = dyn_cast<ForeignCallOp>(result.getOwner())) {
    SmallVector<int64_t> inPlace(call.getInPlace());
    inPlace.push_back(result.getResultNumber());
    return call.setInPlace(inPlace);
  }
  auto fusion = cast<FusionOp>(result.getOwner());
  SmallVector<int64_t> tied(fusion.getNumResults(), -1);
  if (fusion.getTied())
    tied.assign(*fusion.getTied());
  tied[result.getResultNumber()] = operand.getOperandNumber();
  fusion.setTied(tied);
}

/// Whether each thread reads of `operand` only the addresses at which it stores its results.
bool readsOnlyOwnElements(OpOperand &operand) {
  auto fusion = cast<FusionOp>(operand.getOwner());
  // Threads past the end compute the last element again. In place they could read its new value,
  // and fail a check on that.
  DenseSet<Value> derived{getInner(operand)};
  for (Operation &op : *fusion.getBody()) {
    if (llvm::none_of(getUsedValues(&op), [&](Value used) { return derived.contains(used); }))
      continue;
    if (hasChecks(&op))
      return false;
    derived.insert_range(op.getResults());
  }
  // The threads of a row store its results only after the row's reductions, so those may read it.
  SmallVector<ReduceOp> reductions(fusion.getOps<ReduceOp>());
  // That is not so of a norm before a matmul, which each block repeats.
  bool hasMatmul = !fusion.getOps<ContractOp>().empty();
  bool hasOneKindOfRow = !hasMatmul && llvm::all_of(reductions, [&](ReduceOp op) {
    return op.getDimensions() == reductions.front().getDimensions() &&
           getShape(op.getSource()) == getShape(reductions.front().getSource());
  });
  OperandRange results = fusion.getBody()->getTerminator()->getOperands();
  auto isStored = [&](Value tensor) { return llvm::is_contained(results, tensor); };
  SmallVector<Value> computed(results);
  for (ReduceOp op : hasOneKindOfRow ? reductions : SmallVector<ReduceOp>())
    computed.push_back(op.getSource());
  auto isDone = [&](Value tensor) { return hasOneKindOfRow && tensor.getDefiningOp<ReduceOp>(); };
  return llvm::all_of(computed, [&](Value result) {
    IndexSpace space(fusion.getContext());
    Index index = space.addVariables(getShape(result));
    auto isOwn = [&](const Read &read) {
      // In a reduction kernel several threads read the same terms, and results of its two sizes are
      // mapped to threads differently.
      bool isShared = (!reductions.empty() || hasMatmul) &&
                      (!read.isRegular || getNumElements(result) != getNumElements(read.tensor));
      // A term may be a view, which has no strides of its own.
      bool isSamePlace = isStored(result)
                             ? space.linearize(read.index, getStrides(operand.get())) ==
                                   space.linearize(index, getStrides(result))
                             : space.flatten(read.index, getShape(read.tensor)) ==
                                   space.flatten(index, getShape(result));
      return !isShared && isSamePlace;
    };
    return llvm::all_of(collectReads(space, result, index, isDone), [&](const Read &read) {
      return read.tensor != getInner(operand) || isOwn(read);
    });
  });
}

void collectReaders(Value tensor, SmallVectorImpl<Operation *> &readers) {
  for (OpOperand &use : tensor.getUses()) {
    if (auto view = dyn_cast<ViewOp>(use.getOwner()))
      collectReaders(view, readers);
    else if (!isa<UpdateOp>(use.getOwner()) || use.getOperandNumber() != 0)
      readers.push_back(use.getOwner());
  }
}

class InPlacePlanner {
public:
  explicit InPlacePlanner(func::FuncOp function) : body(function.front()) {}

  void run() {
    SmallVector<UpdateOp> updates;
    SmallVector<OpResult> changed;
    body.walk([&](Operation *op) {
      if (auto update = dyn_cast<UpdateOp>(op))
        updates.push_back(update);
      llvm::append_range(changed, llvm::make_filter_range(op->getResults(), getTarget));
    });
    for (UpdateOp update : updates)
      overwriteArgument(update);
    for (OpResult result : changed)
      if (!getOverwritten(result))
        overwriteTemporary(result);
    for (UpdateOp update : updates)
      computeIntoArgument(update);
    body.walk([&](FusionOp fusion) {
      for (OpResult result : fusion.getResults())
        overwriteDeadOperand(result);
    });

    ExtraEdges predecessors;
    for (auto [reader, writer] : edges)
      predecessors[writer].push_back(reader);
    for (auto region : body.getOps<RegionOpInterface>())
      sortByDependencies(region.getBlock(), predecessors);
  }

private:
  /// The results of the scatters and calls that lead to `tensor`, last first. `tensor` becomes the
  /// target of the first.
  static SmallVector<OpResult> followChanges(Value &tensor) {
    SmallVector<OpResult> results;
    tensor = lookInside(getViewBase(tensor));
    while (OpOperand *target = getTarget(tensor)) {
      results.push_back(cast<OpResult>(tensor));
      tensor = lookInside(target->get());
    }
    return results;
  }

  /// Lets a chain of changes from an argument to its `cg.update` write in place: all of them, or
  /// none.
  void overwriteArgument(UpdateOp update) {
    Value first = update.getValue();
    SmallVector<OpResult> results = followChanges(first);
    size_t earlierEdges = edges.size();
    if (first != update.getArgument() ||
        !llvm::all_of(results, [&](OpResult result) { return tryToOverwrite(*getTarget(result)); }))
      return dropEdges(earlierEdges);
    for (OpResult result : results)
      tie(result, *getTarget(result));
  }

  /// A scatter must be in place, if need be on a copy. A foreign call makes its own copy.
  void overwriteTemporary(OpResult result) {
    OpOperand &target = *getTarget(result);
    if (!isa<BlockArgument>(target.get()) && tryToOverwrite(target))
      tie(result, target);
    else if (isa<FusionOp>(result.getOwner()))
      tie(result, giveCopy(target));
  }

  void computeIntoArgument(UpdateOp update) {
    Value first = update.getValue(), argument = update.getArgument();
    followChanges(first);
    auto fusion = first.getDefiningOp<FusionOp>();
    if (!fusion || first.getType() != argument.getType() ||
        !isSameLayout(getShape(first), getStrides(first), getStrides(argument)))
      return;
    auto operands = fusion->getOpOperands();
    auto *read =
        llvm::find_if(operands, [&](OpOperand &operand) { return operand.get() == argument; });
    if ((read != operands.end() && !readsOnlyOwnElements(*read)) ||
        !orderReadersBefore(fusion, argument))
      return;
    if (read == operands.end())
      read = &addOperand(fusion, argument);
    tie(cast<OpResult>(first), *read);
  }

  /// Only where it saves much, since the operand's other readers must then run first.
  void overwriteDeadOperand(OpResult result) {
    constexpr int64_t fewestBytes = 64 << 20;
    auto fusion = cast<FusionOp>(result.getOwner());
    Value inner = fusion.getBody()->getTerminator()->getOperand(result.getResultNumber());
    auto isRowMajor = [](Value tensor) {
      return isSameLayout(getShape(tensor), getStrides(tensor),
                          getRowMajorStrides(getShape(tensor)));
    };
    if (getNumElements(result).min() * getElementBytes(getElementTypeOrSelf(result)) <
            fewestBytes ||
        fusion.getTied() || !fusion.getOps<CooperativeOpInterface>().empty() ||
        !inner.hasOneUse() ||
        !llvm::all_of(result.getUsers(), llvm::IsaPred<FusionOp, ViewOp, RoutineOpInterface>) ||
        isChangedOrReturned(result))
      return;
    for (OpOperand &operand : fusion->getOpOperands()) {
      Value old = operand.get();
      bool isAlike = old.getType() == result.getType()
                         ? isSameLayout(getShape(old), getStrides(old), getStrides(result))
                         : getElementTypeOrSelf(old) == getElementTypeOrSelf(result) &&
                               getNumElements(old) == getNumElements(result) && isRowMajor(old) &&
                               isRowMajor(result);
      if (!isAlike || !isExpendable(old, fusion->getBlock()) || isChangedOrReturned(old) ||
          !readsOnlyOwnElements(operand) || !orderReadersBefore(fusion, old))
        continue;
      if (old.getType() != result.getType())
        reshapeResult(result, getTensorType(old));
      return tie(result, operand);
    }
  }

  /// Whether `tensor` is a temporary of `block`, or lies in an argument that the caller gives up.
  static bool isExpendable(Value tensor, Block *block) {
    bool isTemporary = isa_and_present<FusionOp, RoutineOpInterface>(tensor.getDefiningOp()) &&
                       tensor.getParentBlock() == block;
    auto argument = dyn_cast<BlockArgument>(getFirstOccupant(tensor));
    return argument ? (isTemporary || tensor == argument) && isScratch(argument) : isTemporary;
  }

  /// Whether the memory of `tensor` is already spoken for.
  static bool isChangedOrReturned(Value tensor) {
    return llvm::any_of(tensor.getUsers(), [&](Operation *user) {
      auto overwrites = [&](OpResult result) { return getOverwritten(result) == tensor; };
      return isa<YieldOp, UpdateOp>(user) || llvm::any_of(user->getOpResults(), overwrites) ||
             (isa<ViewOp>(user) && isChangedOrReturned(user->getResult(0)));
    });
  }

  /// Gives a fusion's row-major result another shape. Its users see the one that they saw.
  static void reshapeResult(OpResult result, RankedTensorType type) {
    Operation *fusion = result.getOwner(), *yield = fusion->getRegion(0).front().getTerminator();
    OpOperand &inner = yield->getOpOperand(result.getResultNumber());
    Shape shape(getShape(result));
    OpBuilder builder(yield);
    inner.set(createReshape(builder, yield->getLoc(), inner.get(), getShape(type)));
    auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
    result.setType(type);
    builder.setInsertionPointAfter(fusion);
    Value asBefore = createReshape(builder, fusion->getLoc(), result, shape);
    for (OpOperand *use : uses)
      use->set(asBefore);
  }

  static OpOperand &addOperand(FusionOp fusion, Value tensor) {
    fusion.getInputsMutable().append(tensor);
    fusion.getBody()->addArgument(tensor.getType(), tensor.getLoc());
    return fusion->getOpOperands().back();
  }

  /// The scatter gets a copy as its target. Its other ops go on reading the original.
  static OpOperand &giveCopy(OpOperand &target) {
    auto fusion = cast<FusionOp>(target.getOwner());
    Value original = target.get();
    OpBuilder builder(fusion);
    Location loc = fusion.getLoc();
    auto copy = FusionOp::create(builder, loc, original.getType(), original, /*tied=*/nullptr);
    Value inner =
        builder.createBlock(&copy.getRegion(), {}, original.getType(), loc)->getArgument(0);
    YieldOp::create(builder, loc,
                    RelayoutOp::create(builder, loc, inner, getStrides(original)).getResult());
    target.set(copy.getResult(0));
    BlockArgument scattered = getInner(target);
    if (!scattered.hasOneUse())
      scattered.replaceUsesWithIf(getInner(addOperand(fusion, original)), [](OpOperand &use) {
        return !isa<ScatterOp>(use.getOwner()) || use.getOperandNumber() != 0;
      });
    return fusion->getOpOperand(scattered.getArgNumber());
  }

  bool tryToOverwrite(OpOperand &target) {
    Operation *writer = target.getOwner();
    Value tensor = target.get();
    auto isTarget = [&](Value operand) { return getViewBase(operand) == tensor; };
    bool isSoleUse = isa<FusionOp>(writer)
                         ? getInner(target).hasOneUse()
                         : !isConstantLike(tensor.getDefiningOp()) &&
                               llvm::count_if(writer->getOperands(), isTarget) == 1;
    return isSoleUse && orderReadersBefore(writer, tensor);
  }

  /// Fails, and changes nothing, if some other reader of `tensor` must run after `writer`.
  bool orderReadersBefore(Operation *writer, Value tensor) {
    SmallVector<Operation *> readers;
    collectReaders(tensor, readers);
    llvm::erase(readers, writer);
    SetVector<Operation *> later = getDescendants(writer);
    for (Operation *reader : readers)
      if (later.contains(reader) || isa<YieldOp, UpdateOp>(reader) ||
          body.findAncestorOpInBlock(*writer)->isBeforeInBlock(body.findAncestorOpInBlock(*reader)))
        return false;
    for (Operation *reader : readers)
      if (reader->getBlock() == writer->getBlock() && writer->getBlock() != &body) {
        edges.emplace_back(reader, writer);
        successors[reader].push_back(writer);
      }
    return true;
  }

  void dropEdges(size_t kept) {
    while (edges.size() > kept)
      successors[edges.pop_back_val().first].pop_back();
  }

  SetVector<Operation *> getDescendants(Operation *op) const {
    SetVector<Operation *> reached;
    reached.insert(op);
    for (size_t next = 0; next < reached.size(); ++next) {
      reached.insert_range(reached[next]->getUsers());
      reached.insert_range(successors.lookup(reached[next]));
    }
    return reached;
  }

  Block &body;
  /// Each reader of an old value, and the op that overwrites it.
  SmallVector<std::pair<Operation *, Operation *>> edges;
  /// The same, by reader.
  ExtraEdges successors;
};

struct UpdateInPlace : impl::UpdateInPlaceBase<UpdateInPlace> {
  void runOnTensors() override { InPlacePlanner(getOperation()).run(); }
};

} // namespace
} // namespace cg
