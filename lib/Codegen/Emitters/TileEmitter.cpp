// The emitter for small half-precision matmuls on tensor cores. A block computes one tile of the
// result, with split-K across its warps. Each thread loads its `mma` fragments straight from global
// memory, as whole vectors. That permutes K relative to the instruction's layout, which is harmless
// because both operands are permuted alike.

#include "Emitters.h"
#include "ScalarOps.h"
#include "TensorCores.h"
#include "cg/Analysis/Matmuls.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace cg {
namespace {

class TileEmitter {
public:
  TileEmitter(KernelBuilder &kernel, ArrayRef<ReduceOp> matmuls)
      : kernel(kernel), b(kernel.b), indices(kernel.indices), matmuls(matmuls), sizes(matmuls),
        tile(chooseTile(sizes, kernel.chip)) {}

  void run() {
    kernel.beginGrid("tile", sizes.countTiles(tile.rows, tile.columns), tile.warps * warpSize);
    Index place = indices.unflatten(kernel.block, {sizes.batch, ceilDiv(sizes.rows, tile.rows),
                                                   ceilDiv(sizes.columns, tile.columns)});
    batch = place[0];
    firstRow = place[1] * tile.rows;
    firstColumn = place[2] * tile.columns;
    warp = kernel.thread.floorDiv(warpSize);
    inFragment = (kernel.thread % warpSize).floorDiv(4);

    int64_t width = std::clamp<int64_t>(
        llvm::bit_floor<uint64_t>(tile.rows * tile.columns / kernel.threads), 2, 8);
    AffineExpr resultLane = indices.beginLanes(width);
    SmallVector<Output> outputs = findOutputs(resultLane, width);
    for (const Output &output : ArrayRef(outputs).take_front(2))
      for (Value result : kernel.getResults())
        kernel.elements.preload(result, indices.unflatten(output.position, getShape(result)));

    SmallVector<Value> sums = accumulateAll();
    Value shared = share(sums);
    indices.resumeLanes(resultLane, width);
    for (const Output &output : outputs)
      emitResults(output, shared);
  }

private:
  /// A vector of the results that this thread computes.
  struct Output {
    AffineExpr position, row, column;
    SmallVector<Value> conditions;
  };

  SmallVector<Output> findOutputs(AffineExpr resultLane, int64_t width) {
    int64_t across = tile.columns / width, count = tile.rows * across;
    return llvm::map_to_vector(llvm::seq(ceilDiv(count, kernel.threads)), [&](int64_t step) {
      ClampedIndex number = indices.clamp(kernel.thread + step * kernel.threads, count);
      AffineExpr rowInTile = number.expr.floorDiv(across), vectorInTile = number.expr % across;
      ClampedIndex row = indices.clamp(firstRow + rowInTile, sizes.rows);
      ClampedIndex vector =
          indices.clamp(firstColumn.floorDiv(width) + vectorInTile, sizes.columns / width);
      return Output{getMatmulPosition(indices, matmuls.front(), batch, row.expr,
                                      vector.expr * width + resultLane),
                    rowInTile,
                    vectorInTile * width + resultLane,
                    {number.isValid, row.isValid, vector.isValid}};
    });
  }

  /// Emits the loop over K. Returns this thread's accumulators: four for each matmul and each 16 by
  /// 8 part of the tile.
  SmallVector<Value> accumulateAll() {
    lane = indices.beginLanes(vectorDepth);
    // Rows and columns past the edge of the matrix are clamped to the last one, and are not stored.
    for (int64_t offset = 0; offset < tile.rows; offset += fragmentSide)
      rows.push_back(indices.clamp(firstRow + offset + inFragment, sizes.rows).expr);
    for (int64_t offset = 0; offset < tile.columns; offset += fragmentSide)
      columns.push_back(indices.clamp(firstColumn + offset + inFragment, sizes.columns).expr);

    SmallVector<Value> sums(sizes.matmuls * tile.rows * tile.columns / warpSize,
                            arith::ConstantOp::create(b, b.getF32FloatAttr(0)));
    int64_t depth = sizes.depth.max(), roundDepth = Tile::stepDepth * tile.warps;
    int64_t trips = std::max<int64_t>(depth / (roundDepth * tile.unroll), 1);
    // Peel the first iteration, so that programmatic dependent launch can load its weights before
    // the kernel waits for its predecessors.
    sums = accumulate(indices.getConstant(0), tile.unroll, sums);
    if (trips > 1)
      sums = indices.emitLoop(trips - 1, sums, [&](AffineExpr trip, ValueRange carried) {
        ElementEmitter::Scope scope(kernel.elements);
        return accumulate(trip + 1, tile.unroll, carried);
      });
    int64_t rest = ceilDiv(depth, roundDepth) - trips * tile.unroll;
    return rest > 0 ? accumulate(indices.getConstant(trips), rest, sums) : sums;
  }

  /// Loads eight consecutive values along K of one operand, as four 32-bit words. Past the end of K
  /// they are zeros, which add nothing.
  Value loadFragment(ReduceOp op, Value factor, AffineExpr row, AffineExpr column,
                     ClampedIndex vector) {
    Index index =
        indices.unflatten(getMatmulPosition(indices, op, batch, row, column), getShape(op));
    index.push_back(indices.simplify(vector.expr * vectorDepth + lane));
    Value halves = indices.broadcast(kernel.elements.emitStored(factor, index));
    Value words = vector::BitCastOp::create(b, VectorType::get(4, b.getI32Type()), halves);
    return vector.isValid ? arith::SelectOp::create(b, vector.isValid, words,
                                                    createInteger(b, words.getType(), 0))
                          : words;
  }

  SmallVector<Value> accumulate(AffineExpr trip, int64_t steps, SmallVector<Value> sums) {
    struct Fragments {
      SmallVector<Value> rows, columns;
    };
    SmallVector<Fragments> loaded;
    AffineExpr zero = indices.getConstant(0);
    for (int64_t step : llvm::seq(steps)) {
      AffineExpr number = trip * tile.unroll * tile.warps + warp * steps + step;
      ClampedIndex vector =
          indices.clamp(number * 4 + kernel.thread % 4, sizes.depth / vectorDepth);
      for (ReduceOp op : matmuls) {
        auto [lhs, rhs] = *getHalfFactors(op);
        Fragments &fragments = loaded.emplace_back();
        for (AffineExpr column : columns)
          fragments.columns.push_back(loadFragment(op, rhs, zero, column, vector));
        for (AffineExpr row : rows)
          fragments.rows.push_back(loadFragment(op, lhs, row, zero, vector));
      }
    }
    MutableArrayRef<Value> next;
    for (auto [number, fragments] : llvm::enumerate(loaded)) {
      Type element = getElementTypeOrSelf((*getHalfFactors(matmuls[number % matmuls.size()]))[0]);
      next = next.empty() ? sums : next;
      for (size_t row = 0; row < rows.size(); row += 2)
        for (Value column : fragments.columns) {
          for (int64_t word : {0, 2})
            multiply(element, fragments.rows[row], fragments.rows[row + 1], column, word,
                     next.take_front(fragmentSums));
          next = next.drop_front(fragmentSums);
        }
    }
    return sums;
  }

  /// Emits one `mma.sync.m16n8k16` into `sums`, on words `first` and `first + 1` of each fragment.
  void multiply(Type element, Value upper, Value lower, Value column, int64_t first,
                MutableArrayRef<Value> sums) {
    auto get = [&](Value fragment, int64_t offset) -> Value {
      return vector::ExtractOp::create(b, fragment, first + offset);
    };
    multiplyFragments(b, element, {get(upper, 0), get(lower, 0), get(upper, 1), get(lower, 1)},
                      {get(column, 0), get(column, 1)}, sums);
  }

  AffineExpr getSharedAddress(AffineExpr part, int64_t product, AffineExpr row, AffineExpr column) {
    return indices.simplify(((part * sizes.matmuls + product) * tile.rows + row) *
                                (tile.columns + Tile::rowPadding) +
                            column);
  }

  /// Stores each warp's partial sums in shared memory for the split-K reduction, and returns that
  /// buffer.
  Value share(ArrayRef<Value> sums) {
    Value shared = kernel.addShared(b.getF32Type(), tile.warps * sizes.matmuls * tile.rows *
                                                        (tile.columns + Tile::rowPadding));
    AffineExpr pair = kernel.thread % 4 * 2 + indices.beginLanes(2);
    for (int64_t product : llvm::seq(sizes.matmuls))
      for (int64_t row = 0; row < tile.rows; row += 2 * fragmentSide)
        for (int64_t column = 0; column < tile.columns; column += fragmentSide)
          for (int64_t below : {int64_t(0), fragmentSide}) {
            Value both = vector::FromElementsOp::create(b, VectorType::get(2, b.getF32Type()),
                                                        sums.take_front(2));
            kernel.elements.store(
                shared, vectorBytes,
                getSharedAddress(warp, product, inFragment + row + below, pair + column), both);
            sums = sums.drop_front(2);
          }
    gpu::BarrierOp::create(b);
    return shared;
  }

  void emitResults(const Output &output, Value shared) {
    kernel.emitIf(output.conditions, [&] {
      for (int64_t product : llvm::seq(sizes.matmuls)) {
        Value sum;
        for (int64_t part : llvm::seq(tile.warps)) {
          Value partial = kernel.elements.load(
              shared, vectorBytes,
              getSharedAddress(indices.getConstant(part), product, output.row, output.column));
          sum = sum ? arith::AddFOp::create(b, sum, partial) : partial;
        }
        ReduceOp op = matmuls[product];
        kernel.elements.supply(op, indices.unflatten(output.position, getShape(op)), sum);
      }
      kernel.storeIf(
          {}, kernel.computeResults(sizes.batch * sizes.rows * sizes.columns, output.position));
    });
  }

  KernelBuilder &kernel;
  ImplicitLocOpBuilder &b;
  IndexEmitter &indices;
  ArrayRef<ReduceOp> matmuls;
  MatmulSizes sizes;
  Tile tile;
  AffineExpr lane, batch, firstRow, firstColumn, warp;
  /// The row or column of each fragment that this thread loads.
  AffineExpr inFragment;
  SmallVector<AffineExpr> rows, columns;
};

} // namespace

void emitTileKernel(KernelBuilder &kernel, ArrayRef<ReduceOp> matmuls) {
  TileEmitter(kernel, matmuls).run();
}

} // namespace cg
