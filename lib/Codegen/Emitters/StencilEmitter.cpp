// The emitter for `cg.depthwise`. A thread takes a few channels of a small patch of the result, so
// that each input that it loads serves several taps. Adjacent threads take adjacent channels.

#include "Emitters.h"
#include "ScalarOps.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace cg {
namespace {

constexpr int64_t blockThreads = 128;
/// This many blocks on a multiprocessor leave each thread 128 registers.
constexpr int32_t residentBlocks = 4;

struct Patch {
  int64_t channels, rows, columns;
};

Patch choosePatch(DepthwiseOp op, const Chip &chip) {
  constexpr int64_t fewTaps = 9;
  ArrayRef<Size> shape = getShape(op), filter = getShape(op.getFilter());
  bool isSmall = (filter[0] * filter[1]).max() <= fewTaps;
  // The widest of these that wastes the fewest columns.
  auto countCovered = [&](int64_t columns) { return roundUp(shape[3], columns).hint(); };
  int64_t columns = isSmall ? 4 : 8;
  if (countCovered(7) < countCovered(columns))
    columns = 7;
  Patch patch{getCommonDivisor(isSmall ? 4 : 2, shape[1]), std::min<int64_t>(shape[2].max(), 2),
              std::min(columns, shape[3].max())};
  auto isTooLarge = [&] {
    return getNumElements(op).hint() / (patch.channels * patch.rows * patch.columns) <
           chip.getSaturatingThreads() / 4;
  };
  if (isTooLarge() || patch.channels * patch.columns > 16)
    patch.rows = 1;
  while (patch.columns > 1 && isTooLarge())
    patch.columns = (patch.columns + 1) / 2;
  return patch;
}

class StencilEmitter {
public:
  StencilEmitter(KernelBuilder &kernel, DepthwiseOp op)
      : kernel(kernel), b(kernel.b), indices(kernel.indices), op(op), shape(getShape(op)),
        patch(choosePatch(op, kernel.chip)) {}

  void run() {
    Shape patches{shape[0], ceilDiv(shape[2], patch.rows), ceilDiv(shape[3], patch.columns),
                  shape[1] / patch.channels};
    Size count = getNumElements(patches);
    kernel.beginGrid("stencil", ceilDiv(count, blockThreads), blockThreads);
    kernel.setResidentBlocks(residentBlocks);
    AffineExpr lane = indices.beginLanes(patch.channels);
    ClampedIndex own = indices.clamp(kernel.block * blockThreads + kernel.thread, count);
    place = indices.unflatten(own.expr, patches);
    // Variables of their own keep the many addresses simple.
    for (auto [expr, size] : llvm::zip_equal(place, patches))
      expr = indices.bind(indices.emit(expr, count.max() > INT32_MAX ? 64 : 32), size);
    channel = indices.simplify(place[3] * patch.channels + lane);
    store(accumulate(), own.isValid);
  }

private:
  /// A row or a column of the input, `offset` after the first that the patch reads.
  ClampedIndex locateInput(size_t axis, int64_t offset) {
    auto [known, isNew] = inputs[axis].try_emplace(offset);
    if (!isNew)
      return known->second;
    Size size = getShape(op.getInput())[2 + axis];
    AffineExpr position = indices.simplify(
        place[1 + axis] * ((axis == 0 ? patch.rows : patch.columns) * op.getStrides()[axis]) +
        (offset - op.getPadding()[axis]));
    if (indices.getInterval(position).isWithin(size))
      return known->second = {position, nullptr};
    Value value = indices.emit(position, size.max() > INT32_MAX / 2 ? 64 : 32);
    Value isInside = arith::CmpIOp::create(b, arith::CmpIPredicate::ult, value,
                                           indices.emitSize(size, value.getType()));
    Value safe = arith::SelectOp::create(b, isInside, value, createInteger(b, value.getType(), 0));
    return known->second = {indices.bind(safe, size), isInside};
  }

  /// The padding is read as zeros.
  Value loadInput(int64_t down, int64_t across) {
    Value &loaded = pixels[{down, across}];
    if (loaded)
      return loaded;
    ClampedIndex row = locateInput(0, down), column = locateInput(1, across);
    Value stored = indices.broadcast(
        kernel.elements.emitStored(op.getInput(), {place[0], channel, row.expr, column.expr}));
    Value isInside = row.isValid && column.isValid
                         ? arith::AndIOp::create(b, row.isValid, column.isValid)
                     : row.isValid ? row.isValid
                                   : column.isValid;
    if (isInside)
      stored = arith::SelectOp::create(
          b, isInside, stored,
          createConstant(b, stored.getType(), b.getZeroAttr(getElementTypeOrSelf(stored))));
    return loaded = fromStorage(b, stored, op.getType().getElementType());
  }

  /// Goes down the input row by row, so that few of its values are live at once.
  SmallVector<Value> accumulate() {
    ArrayRef<Size> filter = getShape(op.getFilter());
    ArrayRef<int64_t> strides = op.getStrides(), dilations = op.getDilations();
    SmallVector<std::array<int64_t, 3>> uses;
    for (int64_t row : llvm::seq(patch.rows))
      for (int64_t tap : llvm::seq(filter[0].max()))
        uses.push_back({row * strides[0] + tap * dilations[0], row, tap});
    llvm::sort(uses);
    SmallVector<Value> sums(patch.rows * patch.columns,
                            indices.broadcast(emitConstant(b, b.getF32FloatAttr(0))));
    for (auto [down, row, tapRow] : uses)
      for (int64_t tap : llvm::seq(filter[1].max())) {
        Value weight = indices.broadcast(kernel.elements.emit(
            op.getFilter(), {indices.getConstant(tapRow), indices.getConstant(tap), channel}));
        for (int64_t column : llvm::seq(patch.columns)) {
          Value &sum = sums[row * patch.columns + column];
          Value term =
              arith::MulFOp::create(b, loadInput(down, column * strides[1] + tap * dilations[1]),
                                    weight, arith::FastMathFlags::contract);
          sum = arith::AddFOp::create(b, sum, term, arith::FastMathFlags::contract);
        }
      }
    return sums;
  }

  void store(ArrayRef<Value> sums, Value isValid) {
    for (int64_t down : llvm::seq(patch.rows)) {
      ClampedIndex row = indices.clamp(place[1] * patch.rows + down, shape[2]);
      kernel.emitIf({isValid, row.isValid}, [&] {
        for (int64_t across : llvm::seq(patch.columns)) {
          ClampedIndex column = indices.clamp(place[2] * patch.columns + across, shape[3]);
          kernel.emitIf(column.isValid, [&] {
            Index index{place[0], channel, row.expr, column.expr};
            kernel.elements.supply(op, index, sums[down * patch.columns + across]);
            kernel.storeIf({}, kernel.computeEpilogue(op, index));
          });
        }
      });
    }
  }

  KernelBuilder &kernel;
  ImplicitLocOpBuilder &b;
  IndexEmitter &indices;
  DepthwiseOp op;
  ArrayRef<Size> shape;
  Patch patch;
  /// The batch entry, the row and column of the patch, and its group of channels.
  Index place;
  AffineExpr channel;
  std::array<DenseMap<int64_t, ClampedIndex>, 2> inputs;
  DenseMap<std::pair<int64_t, int64_t>, Value> pixels;
};

} // namespace

void emitStencilKernel(KernelBuilder &kernel, DepthwiseOp op) { StencilEmitter(kernel, op).run(); }

} // namespace cg
