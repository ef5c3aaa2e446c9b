#include "Splitting.h"
#include "cg/Analysis/Alternatives.h"
#include "cg/Analysis/Inputs.h"
#include "cg/Analysis/Layout.h"
#include "cg/Analysis/Reads.h"
#include "cg/Analysis/Reductions.h"
#include "cg/Analysis/Riders.h"
#include "cg/Builders/Tensors.h"
#include "cg/Passes.h"
#include "cg/Support/Chips.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_SPLITREDUCTIONS
#include "cg/Passes.h.inc"

namespace {

constexpr int64_t fewestNormElementsToSplit = 120000;

/// Bounds a search through the graph, so that compiling stays linear.
constexpr size_t maxSearched = 64;

/// Whether the result is spread back over the rows, as in a softmax or a norm.
bool isNormalization(ReduceOp op) {
  SetVector<Operation *> users(llvm::from_range, op->getUsers());
  for (size_t next = 0; next < users.size(); ++next) {
    if (!isa<ViewOp, linalg::GenericOp>(users[next]))
      continue;
    Size size = getNumElements(users[next]->getResult(0));
    if (size == getNumElements(op.getSource()))
      return true;
    if (size == getNumElements(op))
      users.insert_range(users[next]->getUsers());
  }
  return false;
}

/// Whether the terms depend on another reduction of the same rows, as those of an argmax do.
bool isSecondPass(ReduceOp op) {
  SetVector<Value> reached;
  reached.insert(op.getSource());
  for (size_t next = 0; next < reached.size(); ++next) {
    Operation *producer = reached[next].getDefiningOp();
    if (auto earlier = dyn_cast_if_present<ReduceOp>(producer);
        earlier && getShape(earlier.getSource()) == getShape(op.getSource()) &&
        earlier.getDimensions() == op.getDimensions())
      return true;
    if (isa_and_present<ViewOp, linalg::GenericOp>(producer) && reached.size() < maxSearched)
      reached.insert_range(getTensorInputs(producer));
  }
  return false;
}

int64_t chooseParts(const ReductionShape &shape, bool contiguousRows, const Chip &chip) {
  int64_t wantedBlocks = 8 * chip.getWaveBlocks();
  bool normalizes = isNormalization(shape.op);
  int64_t rows = std::max<int64_t>(shape.rows.hint(), 1), columns = shape.columns.hint();
  if (!normalizes)
    columns = getLengthToSplit(shape.columns);
  // A block takes one contiguous row, or about 512 bytes of adjacent rows.
  int64_t rowBytes = rows * getElementBytes(shape.op.getType().getElementType());
  int64_t blocks = contiguousRows ? rows : llvm::divideCeilSigned(rowBytes, 512);
  int64_t shortestPart = contiguousRows ? 8192 : 128;
  int64_t fewestParts = 4;
  if (normalizes) {
    // A normalization is one kernel as it is and five when split, which pays only if it is large.
    if (rows * columns < fewestNormElementsToSplit)
      return 1;
    bool fillsGpu = blocks > chip.getWaveBlocks();
    fewestParts = contiguousRows ? 5 : 8;
    fewestParts *= fillsGpu ? 16 : 1;
  }
  if (blocks > wantedBlocks / 2 || columns < fewestParts * shortestPart)
    return 1;
  // A cluster holds a row from one pass to the next, on several multiprocessors. This is tested
  // late, since counting the inputs may follow a residual stream through every layer.
  if (contiguousRows && chip.maxClusterBlocks > 1 && (normalizes || isSecondPass(shape.op)) &&
      shape.columns.max() <= chip.getLongestHeldRow() / shape.countLargeInputs())
    return 1;
  if (blocks >= chip.getWaveBlocks() / 4 && takes(shape.op, Alternative::WholeReductions))
    return 1;
  int64_t most = std::min(llvm::divideCeilSigned(wantedBlocks, blocks), columns / shortestPart);
  for (int64_t parts = most; parts > most / 2; --parts)
    if (isKnownMultiple(shape.columns, parts * (contiguousRows ? 8 : 1)))
      return parts;
  return most;
}

Value split(OpBuilder &builder, const ReductionShape &shape, int64_t parts, bool contiguousRows) {
  ReduceOp op = shape.op;
  Location loc = op.getLoc();
  Type element = op.getType().getElementType();
  Type wide = getAccumulatorType(element);
  Size length = ceilDiv(shape.columns, parts);
  if (length * parts != shape.columns)
    length = roundUp(length, 8);

  IndexSpace space(builder.getContext());
  Index i = space.addVariables({shape.rows, shape.columns});
  Value matrix = createView(builder, loc, op.getSource(), {shape.rows, shape.columns},
                            shape.getSourceIndex(space, i[0], i[1]));
  matrix = createPad(builder, loc, matrix, {0, 0}, {0, parts * length - shape.columns},
                     getIdentity(op.getKind(), element));
  ArrayRef<AffineExpr> d = builder.getMultiDimIdentityMap(3).getResults();
  Value blocked = contiguousRows ? createReshape(builder, loc, matrix, {shape.rows, parts, length})
                                 : createView(builder, loc, matrix, {parts, length, shape.rows},
                                              {d[2], d[0] * length + d[1]});
  Value partial =
      createReduce(builder, loc, op.getKind(), createFloatCast(builder, loc, blocked, wide),
                   contiguousRows ? 2 : 1);
  Value total = createReduce(builder, loc, op.getKind(), partial, contiguousRows ? 1 : 0);

  IndexSpace resultSpace(builder.getContext());
  AffineExpr row = resultSpace.linearize(resultSpace.addVariables(getShape(op)), getStrides(op));
  return createView(builder, loc, createFloatCast(builder, loc, total, element), getShape(op), row);
}

/// A block of the row kernel takes a part, so parts must be many, and equally long.
std::optional<int64_t> chooseRiderParts(const ReductionShape &shape, const Chip &chip) {
  int64_t rows = shape.columns.max(),
          shortest = std::max<int64_t>(rows / (8 * chip.getWaveBlocks()), 16);
  for (int64_t length = shortest; length <= std::min(rows / fewestRiderParts, 4 * shortest);
       ++length)
    if (rows % length == 0)
      return rows / length;
  return std::nullopt;
}

/// In a group norm with its channels last, each result reads short runs that lie between those of
/// its neighbours. This first reduces across the runs, which reads whole lines, and then along
/// them. Gives null for any other reduction. The first step is added to `pending`.
Value reduceRunsLast(OpBuilder &builder, const ReductionShape &shape,
                     SmallVectorImpl<ReduceOp> &pending) {
  constexpr int64_t longestRun = 48, fewestElements = 1 << 22, fewestRuns = 64;
  ReduceOp op = shape.op;
  Size run = shape.getContiguousColumns();
  if (run.max() > longestRun || run == 1 || shape.columns.hint() < fewestRuns * run.hint() ||
      getNumElements(op.getSource()).hint() < fewestElements)
    return {};
  Strides strides = getApparentStrides(op.getSource());
  SmallVector<int64_t> across, along;
  for (int64_t dimension : op.getDimensions()) {
    if (strides[dimension].hint() < run.hint())
      along.push_back(dimension - std::ssize(across));
    else
      across.push_back(dimension);
  }
  for (int64_t dimension : llvm::reverse(across))
    strides.erase(strides.begin() + dimension);
  Location loc = op.getLoc();
  Type element = op.getType().getElementType();
  Value wide = createFloatCast(builder, loc, op.getSource(), getAccumulatorType(element));
  auto first = createReduce(builder, loc, op.getKind(), wide, across).getDefiningOp<ReduceOp>();
  setStrides(first, getDenseStrides(getShape(first), getDimensionOrder(strides)));
  pending.push_back(first);
  Value total = createFloatCast(builder, loc,
                                createReduce(builder, loc, op.getKind(), first, along), element);
  setStrides(total.getDefiningOp(), getStrides(op));
  return total;
}

struct SplitReductions : impl::SplitReductionsBase<SplitReductions> {
  using Base::Base;

  void runOnTensors() override {
    Chip target(multiprocessors, chip);
    SmallVector<ReduceOp> pending(getOperation().getOps<ReduceOp>());
    // The rows and columns of the reductions that others could ride on.
    DenseSet<std::pair<Size, Size>> hosts;
    for (ReduceOp op : llvm::make_filter_range(pending, takesColumnRiders))
      hosts.insert({ReductionShape(op).rows, ReductionShape(op).columns});
    for (size_t next = 0; next < pending.size(); ++next) {
      ReduceOp op = pending[next];
      ReductionShape shape(op);
      bool contiguousRows =
          shape.hasContiguousRows([](Value tensor) { return !tensor.getDefiningOp<ViewOp>(); });
      int64_t parts = chooseParts(shape, contiguousRows, target);
      if (parts > 1 && !contiguousRows && hosts.contains({shape.columns, shape.rows}))
        parts = chooseRiderParts(shape, target).value_or(parts);
      OpBuilder builder(op);
      Value total = reduceRunsLast(builder, shape, pending);
      if (!total && parts > 1)
        total = split(builder, shape, parts, contiguousRows);
      if (!total)
        continue;
      // A scatter overwrites a whole tensor, and not a view of one.
      if (llvm::any_of(op->getUses(), [](OpOperand &use) {
            return isa<ScatterOp>(use.getOwner()) && use.getOperandNumber() == 0;
          }))
        total = RelayoutOp::create(builder, op.getLoc(), total, ArrayRef(getStrides(op)));
      op.replaceAllUsesWith(total);
      op.erase();
    }
  }
};

} // namespace
} // namespace cg
