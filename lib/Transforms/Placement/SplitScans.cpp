#include "Splitting.h"
#include "cg/Analysis/Layout.h"
#include "cg/Analysis/Reductions.h"
#include "cg/Builders/Tensors.h"
#include "cg/Passes.h"
#include "cg/Support/Chips.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_SPLITSCANS
#include "cg/Passes.h.inc"

namespace {

int64_t chooseParts(ScanOp op, const Chip &chip) {
  Size length = getShape(op)[op.getDimension()];
  Shape others(getShape(op));
  others[op.getDimension()] = 1;
  int64_t rows = std::max<int64_t>(getNumElements(others).hint(), 1);
  int64_t columns = getLengthToSplit(length);
  // A block takes one contiguous row, and otherwise a thread takes a row. Parts cost a second read.
  bool isContiguous = getStrides(op)[op.getDimension()] == 1;
  int64_t wanted = isContiguous ? 8 * chip.getWaveBlocks() : chip.getSaturatingThreads();
  int64_t parts = std::min(wanted / rows, columns / (isContiguous ? 4096 : 16));
  return parts < 4 ? 1 : parts;
}

/// Reduces each part, scans those totals, and starts each part from the total of those before it.
void split(ScanOp op, const Chip &chip) {
  int64_t parts = chooseParts(op, chip);
  if (parts == 1 || op.getCarries())
    return;
  OpBuilder builder(op);
  Location loc = op.getLoc();
  auto along = static_cast<int64_t>(op.getDimension());
  Shape shape(getShape(op)), low(shape.size(), 0), high = low;
  Size length = roundUp(ceilDiv(shape[along], parts), 8);
  if (length.isConstant())
    parts = ceilDiv(shape[along], length).hint();
  TypedAttr identity = getIdentity(op.getKind(), op.getType().getElementType());
  // The last part's total is not needed.
  high[along] = maximum((parts - 1) * length - shape[along], 0);
  Value covered = createPad(builder, loc, op.getSource(), low, high, identity);
  Index index(builder.getMultiDimIdentityMap(shape.size()).getResults());
  index[along] = index[along] * length + builder.getAffineDimExpr(shape.size());
  shape[along] = parts - 1;
  shape.push_back(length);
  Value totals = createReduce(builder, loc, op.getKind(),
                              createView(builder, loc, covered, shape, index), std::ssize(low));
  Value scanned = createScan(builder, loc, op.getKind(), totals, along);
  for (Value each : {totals, scanned})
    setStrides(each.getDefiningOp(),
               getDenseStrides(getShape(each), getDimensionOrder(getStrides(op))));
  low[along] = 1;
  high[along] = 0;
  op.getCarriesMutable().assign(createPad(builder, loc, scanned, low, high, identity));
  op.setLengthAttr(getSizeAttr(op.getContext(), length));
  if (auto inner = scanned.getDefiningOp<ScanOp>())
    split(inner, chip);
}

struct SplitScans : impl::SplitScansBase<SplitScans> {
  using Base::Base;

  void runOnTensors() override {
    for (ScanOp op : llvm::to_vector(getOperation().getOps<ScanOp>()))
      split(op, Chip(multiprocessors));
  }
};

} // namespace
} // namespace cg
