// The emitter for GEMV, and for matmuls with so few rows that reading the weight matrix bounds
// their time. The matrix is read once: threads split K (the depth), and each accumulates all rows
// of a few columns. As a prologue, each block repeats the small reductions that normalize the
// input, such as an RMS norm. The epilogue gives each result element to one thread.

#include "Emitters.h"
#include "cg/Analysis/Matmuls.h"

using namespace mlir;

namespace cg {
namespace {

constexpr int64_t maxThreads = 512;
/// Limits on a thread's use of registers: its vector loads in flight, and its accumulators.
constexpr int64_t wantedLoads = 8, maxLoads = 16, maxSums = 64;

/// A block has `groups` groups of `sharers` threads. Each group computes `columns` columns of the
/// result, and its threads split K.
struct Tiling {
  /// Whether vector lanes and adjacent threads run along K, which suits a matrix that is contiguous
  /// in K. Otherwise they run along the columns.
  bool isAlongDepth;
  int64_t width, columns, sharers, groups;
  /// The steps along K in one iteration of a thread's loop.
  int64_t unroll;
};

Tiling tileAlongDepth(const MatmulSizes &sizes, int64_t width, const Chip &chip) {
  int64_t rows = sizes.rows.max(), depth = getTunedLength(sizes.depth);
  width = getCommonDivisor(width, sizes.depth);
  int64_t vectors = ceilDiv(depth, width);
  int64_t steps = ceilDiv(vectors, vectors > maxThreads ? maxThreads : maxThreads / 2);
  int64_t sharers = ceilDiv(vectors, steps);
  sharers = sharers > warpSize ? ceilDiv(sharers, warpSize) * warpSize : ceilToPowerOfTwo(sharers);
  Tiling tiling{true,
                width,
                1,
                sharers,
                std::max<int64_t>(4 * warpSize / sharers, 1),
                std::clamp<int64_t>(wantedLoads / sizes.matmuls, 1, steps)};
  // A thread with more columns reuses each load of the input rows more often. Add columns while the
  // registers allow it and the grid still fills the GPU.
  for (int64_t more = 2;
       more * tiling.unroll * sizes.matmuls <= wantedLoads &&
       more * rows * sizes.matmuls <= maxSums / 2 &&
       sizes.countTiles(rows, more * tiling.groups).hint() >= chip.getWaveBlocks();
       more *= 2)
    tiling.columns = more;
  return tiling;
}

Tiling tileAlongColumns(const MatmulSizes &sizes, int64_t width, const Chip &chip) {
  int64_t rows = sizes.rows.max(), depth = getTunedLength(sizes.depth);
  width = getCommonDivisor(width, sizes.columns);
  while (width > 1 && width * rows * sizes.matmuls > maxSums / 2)
    width /= 2;
  // Use fewer groups to get more blocks, but at least two: two adjacent vectors fill a 32-byte
  // memory sector.
  int64_t groups = 8;
  while (groups > 2 && sizes.countTiles(rows, groups * width).hint() < chip.getWaveBlocks())
    groups /= 2;
  int64_t sharers =
      std::clamp(ceilToPowerOfTwo(ceilDiv(depth * std::max(sizes.matmuls, rows / 2), wantedLoads)),
                 warpSize / groups, maxThreads / 2 / groups);
  int64_t unroll =
      std::clamp<int64_t>(maxLoads / std::max(sizes.matmuls, rows), 1, ceilDiv(depth, sharers));
  return {false, width, width, sharers, groups, unroll};
}

class GemvEmitter {
public:
  GemvEmitter(KernelBuilder &kernel, ArrayRef<ContractOp> matmuls)
      : kernel(kernel), b(kernel.b), indices(kernel.indices), matmuls(matmuls), sizes(matmuls),
        rows(sizes.rows.max()) {
    int64_t width =
        getRepeatedWidth(kernel, kernel.chooseWidth(sizes.batch * sizes.columns * sizes.depth));
    tiling = isContiguousInDepth(matmuls.front()) ? tileAlongDepth(sizes, width, kernel.chip)
                                                  : tileAlongColumns(sizes, width, kernel.chip);
  }

  void run() {
    kernel.elements.streamsLargeArguments = true;
    int64_t blockColumns = tiling.groups * tiling.columns;
    Size tiles = ceilDiv(sizes.columns, blockColumns);
    kernel.beginGrid("gemv", sizes.batch * tiles, tiling.groups * tiling.sharers);
    lane = indices.beginLanes(tiling.width);
    batch = floorDiv(kernel.block, tiles);
    firstColumn = kernel.block % tiles * blockColumns;
    group = tiling.isAlongDepth ? kernel.thread.floorDiv(tiling.sharers)
                                : kernel.thread % tiling.groups;
    sharer = tiling.isAlongDepth ? kernel.thread % tiling.sharers
                                 : kernel.thread.floorDiv(tiling.groups);
    findColumns();

    // Peel the first iteration, so that its loads are in flight while the norms are computed.
    SmallVector<ClampedIndex> first = getDepths(indices.getConstant(0), tiling.unroll);
    for (ClampedIndex depth : first)
      forEachTerm(depth.expr, [&](ContractOp op, const Index &index) {
        for (Value factor : op.getOperands())
          kernel.elements.preload(factor, index);
      });
    SmallVector<Output> outputs = findOutputs();
    for (const Output &output : outputs)
      for (Value result : kernel.getResults())
        kernel.elements.preload(result, indices.unflatten(output.position, getShape(result)));
    emitRepeatedReductions(kernel, lane);

    SmallVector<Value> sums(sizes.matmuls * rows * tiling.columns,
                            arith::ConstantOp::create(b, b.getF32FloatAttr(0)));
    sums = accumulate(first, sums);
    // With a constant K the loop runs only full iterations, which need no clamping.
    Size steps = ceilDiv(getDepthVectors(), tiling.sharers);
    Size trips = steps.isConstant()
                     ? maximum(getDepthVectors() / (tiling.sharers * tiling.unroll), 1)
                     : ceilDiv(steps, tiling.unroll);
    if (trips.max() > 1)
      sums = indices.emitLoop(trips - 1, sums, [&](AffineExpr trip, ValueRange carried) {
        ElementEmitter::Scope scope(kernel.elements);
        return accumulate(getDepths(trip + 1, tiling.unroll), carried);
      });
    if (steps.isConstant())
      sums = accumulate(
          getDepths(indices.getConstant(trips), (steps - trips * tiling.unroll).max()), sums);
    emitResults(outputs, shareSums(sums));
  }

private:
  /// An element of the results that this thread computes.
  struct Output {
    AffineExpr position, group, slot;
    SmallVector<Value> conditions;
  };

  Size getDepthVectors() const { return sizes.depth / (tiling.isAlongDepth ? tiling.width : 1); }
  /// The number of warps that hold a partial sum of one result element.
  int64_t countParts() const {
    return ceilDiv(tiling.isAlongDepth ? tiling.sharers : kernel.threads, warpSize);
  }

  /// The row-major position of a result element in this block's batch entry.
  AffineExpr getPosition(AffineExpr row, AffineExpr column) {
    return getMatmulPosition(indices, matmuls.front(), batch, row, column);
  }

  /// Sets this thread's columns. A group past the last column is clamped to it, and stores nothing.
  void findColumns() {
    AffineExpr own = firstColumn + group * tiling.columns;
    if (!tiling.isAlongDepth)
      columns = {indices.clamp(own.floorDiv(tiling.width), sizes.columns / tiling.width).expr *
                     tiling.width +
                 lane};
    for (int64_t column = 0; tiling.isAlongDepth && column < tiling.columns; ++column)
      columns.push_back(indices.clamp(own + column, sizes.columns).expr);
  }

  SmallVector<Output> findOutputs() {
    int64_t blockColumns = tiling.groups * tiling.columns, count = rows * blockColumns;
    return llvm::map_to_vector(llvm::seq(ceilDiv(count, kernel.threads)), [&](int64_t step) {
      ClampedIndex number = indices.clamp(kernel.thread + step * kernel.threads, count);
      AffineExpr row = number.expr.floorDiv(blockColumns), inBlock = number.expr % blockColumns;
      ClampedIndex column = indices.clamp(firstColumn + inBlock, sizes.columns);
      return Output{getPosition(row, column.expr),
                    inBlock.floorDiv(tiling.columns),
                    row * tiling.columns + inBlock % tiling.columns,
                    {number.isValid, column.isValid}};
    });
  }

  SmallVector<ClampedIndex> getDepths(AffineExpr trip, int64_t steps) {
    return llvm::map_to_vector(llvm::seq(std::max<int64_t>(steps, 0)), [&](int64_t step) {
      ClampedIndex depth =
          indices.clamp((trip * tiling.unroll + step) * tiling.sharers + sharer, getDepthVectors());
      if (tiling.isAlongDepth)
        depth.expr = indices.simplify(depth.expr * tiling.width + lane);
      return depth;
    });
  }

  /// Visits the terms that this thread adds at one index along K, in the order of its accumulators.
  void forEachTerm(AffineExpr depth, function_ref<void(ContractOp, const Index &)> visit) {
    for (ContractOp op : matmuls)
      for (int64_t row : llvm::seq(rows))
        for (AffineExpr column : columns) {
          Index index =
              indices.unflatten(getPosition(indices.getConstant(row), column), getShape(op));
          index.push_back(depth);
          visit(op, index);
        }
  }

  Value add(Value lhs, Value rhs) {
    return arith::AddFOp::create(b, lhs, rhs, arith::FastMathFlags::contract);
  }

  SmallVector<Value> accumulate(ArrayRef<ClampedIndex> depths, SmallVector<Value> sums) {
    for (ClampedIndex depth : depths) {
      SmallVector<Value> before = sums;
      Value *sum = sums.begin();
      forEachTerm(depth.expr, [&](ContractOp op, const Index &index) {
        Value term = kernel.elements.emitProduct(op.getLhs(), index, op.getRhs(), index);
        indices.forEachLane([&] {
          *sum = add(*sum, indices.inActiveLane(term));
          sum += tiling.isAlongDepth ? 0 : 1;
        });
        sum += tiling.isAlongDepth ? 1 : 0;
      });
      if (depth.isValid)
        for (auto [now, old] : llvm::zip_equal(sums, before))
          now = arith::SelectOp::create(b, depth.isValid, now, old);
    }
    return sums;
  }

  AffineExpr getSharedAddress(AffineExpr part, AffineExpr owner, AffineExpr slot) {
    return indices.simplify(
        (part * tiling.groups + owner) * (sizes.matmuls * rows * tiling.columns) + slot);
  }

  /// Reduces the accumulators within each warp, and returns the shared memory that holds each
  /// warp's partial sums. This is a reduce-scatter: in each round a thread sends half of its
  /// accumulators to its partner and keeps the rest, so a round needs half as many shuffles as the
  /// one before.
  Value shareSums(SmallVector<Value> sums) {
    Value shared =
        kernel.addShared(b.getF32Type(), countParts() * tiling.groups * std::ssize(sums));
    AffineExpr firstSlot = indices.getConstant(0);
    SmallVector<Value> isWriter;
    int64_t highest = (tiling.isAlongDepth ? std::min(tiling.sharers, warpSize) : warpSize) / 2;
    for (int64_t mask = highest; mask >= (tiling.isAlongDepth ? 1 : tiling.groups); mask /= 2) {
      AffineExpr bit = indices.simplify(kernel.thread.floorDiv(mask) % 2);
      Value isLow = indices.emitIsNonNegative(-bit);
      // An odd count cannot be halved. Both partners get every sum, and the lower one stores them.
      if (sums.size() % 2 != 0) {
        for (Value &sum : sums)
          sum = add(sum, shuffle(b, sum, mask));
        isWriter.push_back(isLow);
        continue;
      }
      int64_t half = std::ssize(sums) / 2;
      for (int64_t i : llvm::seq(half)) {
        Value kept = arith::SelectOp::create(b, isLow, sums[i], sums[i + half]);
        Value sent = arith::SelectOp::create(b, isLow, sums[i + half], sums[i]);
        sums[i] = add(kept, shuffle(b, sent, mask));
      }
      sums.truncate(half);
      firstSlot = firstSlot + bit * half;
    }
    AffineExpr part = (tiling.isAlongDepth ? sharer : kernel.thread).floorDiv(warpSize);
    kernel.emitIf(isWriter, [&] {
      for (int64_t i : llvm::seq(std::ssize(sums)))
        kernel.elements.store(shared, sizeof(float), getSharedAddress(part, group, firstSlot + i),
                              sums[i]);
    });
    gpu::BarrierOp::create(b);
    return shared;
  }

  void emitResults(ArrayRef<Output> outputs, Value shared) {
    for (const Output &output : outputs)
      kernel.emitIf(output.conditions, [&] {
        AffineExpr slot = output.slot;
        for (ContractOp op : matmuls) {
          Value sum;
          for (int64_t part : llvm::seq(countParts())) {
            Value partial = kernel.elements.load(
                shared, sizeof(float),
                getSharedAddress(indices.getConstant(part), output.group, slot));
            sum = sum ? add(sum, partial) : partial;
          }
          kernel.elements.supply(op, indices.unflatten(output.position, getShape(op)), sum);
          slot = slot + rows * tiling.columns;
        }
        kernel.storeIf({},
                       kernel.computeResults(sizes.batch * rows * sizes.columns, output.position));
      });
  }

  KernelBuilder &kernel;
  ImplicitLocOpBuilder &b;
  IndexEmitter &indices;
  ArrayRef<ContractOp> matmuls;
  MatmulSizes sizes;
  /// A constant, since each row has accumulators of its own.
  int64_t rows;
  Tiling tiling{};
  AffineExpr lane, batch, firstColumn, group, sharer;
  /// This thread's columns, one for each access. An expression that uses `lane` is a whole vector.
  SmallVector<AffineExpr> columns;
};

} // namespace

void emitGemvKernel(KernelBuilder &kernel, ArrayRef<ContractOp> matmuls) {
  GemvEmitter(kernel, matmuls).run();
}

} // namespace cg
