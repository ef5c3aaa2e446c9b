#include "cg/Analysis/Reads.h"
#include "cg/Analysis/Checks.h"
#include "cg/Analysis/Constants.h"
#include "cg/Analysis/Inputs.h"
#include "cg/Analysis/Layout.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Analysis/Pieces.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace cg {

/// The reads of its own operands that an op makes for one element of its result.
static SmallVector<Read> getDirectReads(IndexSpace &space, const Read &read) {
  Operation *op = read.tensor.getDefiningOp();
  if (auto view = dyn_cast<ViewOp>(op))
    return {{view.getSource(), space.apply(view.getMap(), read.index), read.isRegular}};
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return {{reduce.getSource(),
             reduce.getSourceIndex(read.index, space.addVariables(reduce.getReducedShape())),
             false}};
  if (auto contract = dyn_cast<ContractOp>(op)) {
    Index terms = read.index;
    terms.push_back(space.addVariable(getShape(contract.getLhs()).back()));
    return {{contract.getLhs(), terms, false}, {contract.getRhs(), terms, false}};
  }
  SmallVector<Read> reads;
  if (isa<CooperativeOpInterface, ScoresOp>(op))
    for (Value operand : getTensorInputs(op))
      reads.push_back({operand, space.addVariables(getShape(operand)), false});
  if (auto generic = dyn_cast<linalg::GenericOp>(op)) {
    Index loops = read.index;
    for (Size size : llvm::drop_begin(getLoopShape(generic), loops.size()))
      loops.push_back(space.addVariable(size));
    bool isSequential = loops.size() != read.index.size();
    for (Value input : generic.getInputs())
      reads.push_back({input, loops, read.isRegular && !isSequential});
    for (Value init : isSequential ? ValueRange(generic.getOutputs()) : ValueRange())
      reads.push_back({init, read.index, read.isRegular});
    generic.walk([&](tensor::ExtractOp gather) {
      Index index = space.addVariables(getShape(gather.getTensor()));
      // The layout of a gathered matrix decides how a matmul reads it.
      for (auto [expr, coordinate] : llvm::zip_equal(index, gather.getIndices()))
        if (auto loop = coordinate.getDefiningOp<linalg::IndexOp>();
            loop && gather->hasAttr(uncheckedAttrName))
          expr = loops[loop.getDim()];
      reads.push_back({gather.getTensor(), index, false});
    });
    return reads;
  }
  for (const Piece &piece : getPieces(op)) {
    std::optional<SmallVector<AffineExpr>> margins = piece.getMargins(space, read.index);
    if (!margins)
      continue;
    reads.push_back({piece.tensor, piece.getIndex(space, read.index),
                     read.isRegular && reads.empty() && margins->empty()});
    if (margins->empty())
      break;
  }
  if (isa<RelayoutOp, ParameterOp>(op))
    reads.push_back({op->getOperand(0), read.index, read.isRegular});
  return reads;
}

SmallVector<Read> collectReads(IndexSpace &space, Value tensor, ArrayRef<AffineExpr> index,
                               function_ref<bool(Value)> isStored, bool expandRoot) {
  SmallVector<Read> reads, pending{{tensor, Index(index), true}};
  if (expandRoot)
    pending = getDirectReads(space, pending.front());
  DenseSet<std::tuple<Value, AffineExpr, int>> seen;
  while (!pending.empty()) {
    Read read = pending.pop_back_val();
    AffineExpr position = space.flatten(read.index, getShape(read.tensor));
    if (getSplatValue(read.tensor) || !seen.insert({read.tensor, position, read.isRegular}).second)
      continue;
    if (isa<BlockArgument>(read.tensor) || isStored(read.tensor))
      reads.push_back(read);
    else
      llvm::append_range(pending, llvm::reverse(getDirectReads(space, read)));
  }
  return reads;
}

ReductionShape::ReductionShape(ReduceOp op)
    : op(op), rows(getNumElements(op.getResult())), columns(getNumElements(op.getReducedShape())) {}

Index ReductionShape::getResultIndex(IndexSpace &space, AffineExpr row) const {
  return space.unflattenInMemoryOrder(row, getShape(op), getStrides(op));
}

Index ReductionShape::getSourceIndex(IndexSpace &space, AffineExpr row, AffineExpr column) const {
  Strides source = getApparentStrides(op.getSource());
  Strides reduced = llvm::map_to_vector(op.getDimensions(), [&](int64_t i) { return source[i]; });
  return op.getSourceIndex(getResultIndex(space, row),
                           space.unflattenInMemoryOrder(column, op.getReducedShape(), reduced));
}

Size ReductionShape::getContiguousColumns() const {
  Strides strides = getApparentStrides(op.getSource());
  Size run = 1;
  SmallVector<int64_t> order = getDimensionOrder(strides);
  for (int64_t dimension : llvm::reverse(order))
    if (strides[dimension] == run && llvm::is_contained(op.getDimensions(), dimension))
      run *= getShape(op.getSource())[dimension];
  return run;
}

int64_t ReductionShape::countLargeInputs() const {
  IndexSpace space(op.getContext());
  Value source = op.getSource();
  auto isStored = [](Value tensor) {
    Operation *producer = tensor.getDefiningOp();
    return !isFusible(producer) || isAlwaysStored(producer);
  };
  return std::max<int64_t>(
      llvm::count_if(
          collectReads(space, source, space.addVariables(getShape(source)), isStored),
          [&](const Read &read) { return getNumElements(read.tensor) == getNumElements(source); }),
      1);
}

bool ReductionShape::hasContiguousRows(function_ref<bool(Value)> isStored) const {
  IndexSpace space(op.getContext());
  AffineExpr row = space.addVariable(rows), column = space.addVariable(columns);
  Index index = getSourceIndex(space, row, column);
  return runAlongRows(space, collectReads(space, op.getSource(), index, isStored), row, column);
}

bool runAlongRows(IndexSpace &space, ArrayRef<Read> reads, AffineExpr row, AffineExpr column) {
  int64_t balance = 0;
  for (const Read &read : reads) {
    Strides strides = getStrides(read.tensor);
    AffineExpr address = space.linearize(read.index, strides);
    int64_t span = getSpan(getShape(read.tensor), strides).hint();
    int64_t alongRow = std::abs(space.getFirstStep(address, column));
    int64_t acrossRows = std::abs(space.getFirstStep(address, row));
    if (alongRow != 0)
      balance += acrossRows == 0 || alongRow <= acrossRows ? span : -span;
    else if (acrossRows == 1 && address.isFunctionOfDim(1))
      balance -= span;
  }
  return balance >= 0;
}

} // namespace cg
