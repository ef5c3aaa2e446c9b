// The emitter for small half-precision matmuls on tensor cores. A block computes one tile of the
// result, with split-K across its warps. Each thread loads its `mma` fragments straight from global
// memory, as whole vectors. That permutes K relative to the instruction's layout, which is harmless
// because both operands are permuted alike. Quantized weights are unpacked on the way.

#include "Emitters.h"
#include "ScalarOps.h"
#include "TensorCores.h"
#include "Unpacking.h"
#include "cg/Analysis/Matmuls.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace cg {
namespace {

class TileEmitter {
public:
  TileEmitter(KernelBuilder &kernel, ArrayRef<ContractOp> matmuls)
      : kernel(kernel), b(kernel.b), indices(kernel.indices), matmuls(matmuls), sizes(matmuls),
        packedBits(getPackedBits(ContractOp(matmuls.front()).getRhs())),
        tile(packedBits ? chooseUnpackingTile(sizes, *packedBits, kernel.chip)
                        : chooseTile(sizes, kernel.chip)),
        keptRows(packedBits ? std::min(tile.rows, sizes.rows.max()) : tile.rows) {}

  void run() {
    kernel.elements.streamsLargeArguments = packedBits && sizes.rows.max() <= maxSkinnyRows;
    kernel.beginGrid("tile", sizes.countTiles(tile.rows, tile.columns), tile.warps * warpSize);
    Index place = indices.unflatten(kernel.block, {sizes.batch, ceilDiv(sizes.rows, tile.rows),
                                                   ceilDiv(sizes.columns, tile.columns)});
    batch = place[0];
    firstRow = place[1] * tile.rows;
    firstColumn = place[2] * tile.columns;
    warp = kernel.thread.floorDiv(warpSize);
    inFragment = (kernel.thread % warpSize).floorDiv(4);

    int64_t width = std::clamp<int64_t>(
        llvm::bit_floor<uint64_t>(keptRows * tile.columns / kernel.threads), 2, 8);
    AffineExpr resultLane = indices.beginLanes(width);
    SmallVector<Output> outputs = findOutputs(resultLane, width);
    for (const Output &output : ArrayRef(outputs).take_front(2))
      for (Value result : kernel.getResults())
        kernel.elements.preload(result, indices.unflatten(output.position, getShape(result)));

    // All threads share the work on the rows, and both steps then use the same loads.
    int64_t each = std::clamp<int64_t>(sizes.depth.max() / kernel.threads, 2, vectorDepth);
    lane = indices.beginLanes(getRepeatedWidth(kernel, ceilToPowerOfTwo(each)));
    emitRepeatedReductions(kernel, lane);
    stageRows();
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
    int64_t across = tile.columns / width, count = keptRows * across;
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

  Index getTermIndex(ContractOp op, AffineExpr row, AffineExpr column, AffineExpr depth) {
    Index index =
        indices.unflatten(getMatmulPosition(indices, op, batch, row, column), getShape(op));
    index.push_back(indices.simplify(depth));
    return index;
  }

  /// A few rows may be computed in this kernel, as by a norm. The block does so once, into shared
  /// memory, where each of its groups of four threads would otherwise repeat it.
  void stageRows() {
    ContractOp op = matmuls.front();
    Value lhs = op.getLhs();
    int64_t width = indices.getWidth(), across = sizes.depth.max() / width,
            count = keptRows * across;
    if (!packedBits || !sizes.rows.isConstant() || sizes.rows.max() > maxSkinnyRows ||
        count * width > Tile::maxStagedElements)
      return;
    stagedFactor = lhs;
    staged = kernel.addShared(getElementTypeOrSelf(lhs), count * width);
    for (int64_t first = 0; first < count; first += kernel.threads) {
      ClampedIndex number = indices.clamp(kernel.thread + first, count);
      Value vector = kernel.elements.emitStored(
          lhs, getTermIndex(op, number.expr.floorDiv(across), indices.getConstant(0),
                            number.expr % across * width + lane));
      kernel.emitIf(number.isValid, [&] {
        kernel.elements.store(staged, vectorBytes, indices.simplify(number.expr * width + lane),
                              vector);
      });
    }
    gpu::BarrierOp::create(b);
  }

  /// Emits the loop over K. Returns this thread's accumulators: four for each matmul and each 16 by
  /// 8 part of the tile.
  SmallVector<Value> accumulateAll() {
    lane = indices.beginLanes(tile.runDepth);
    // Rows and columns past the edge of the matrix are clamped to the last one, and are not stored.
    for (int64_t offset = 0; offset < tile.rows; offset += fragmentSide)
      rows.push_back(indices.clamp(firstRow + offset + inFragment, sizes.rows).expr);
    for (int64_t offset = 0; offset < tile.columns; offset += fragmentSide)
      columns.push_back(indices.clamp(firstColumn + offset + inFragment, sizes.columns).expr);

    SmallVector<Value> sums(sizes.matmuls * std::max(tile.rows, 2 * fragmentSide) * tile.columns /
                                warpSize,
                            arith::ConstantOp::create(b, b.getF32FloatAttr(0)));
    int64_t depth = sizes.depth.max(), roundDepth = tile.getStepDepth() * tile.warps;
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

  using Words = SmallVector<Value>;

  /// Loads a run of consecutive values along K of one operand. Past the end of K they are zeros,
  /// which add nothing.
  Words loadRun(ContractOp op, bool isRight, AffineExpr line, ClampedIndex run) {
    Value factor = isRight ? op.getRhs() : op.getLhs();
    AffineExpr zero = indices.getConstant(0), depth = run.expr * tile.runDepth;
    auto locate = [&](AffineExpr along) {
      return getTermIndex(op, isRight ? zero : line, isRight ? line : zero, along);
    };
    Words words;
    if (isRight && packedBits)
      words = emitUnpackedWords(kernel, factor, locate(depth), tile.runDepth);
    indices.resumeLanes(lane, tile.runDepth);
    if (words.empty()) {
      Value halves =
          !isRight && factor == stagedFactor
              ? kernel.elements.load(staged, vectorBytes,
                                     indices.simplify(line * sizes.depth.max() + depth + lane))
              : indices.broadcast(kernel.elements.emitStored(factor, locate(depth + lane)));
      Value all =
          vector::BitCastOp::create(b, VectorType::get(tile.runDepth / 2, b.getI32Type()), halves);
      for (int64_t number : llvm::seq(tile.runDepth / 2))
        words.push_back(vector::ExtractOp::create(b, all, number));
    }
    for (Value &word : run.isValid ? MutableArrayRef(words) : MutableArrayRef<Value>())
      word = arith::SelectOp::create(b, run.isValid, word, createInteger(b, word.getType(), 0));
    return words;
  }

  SmallVector<Value> accumulate(AffineExpr trip, int64_t steps, SmallVector<Value> sums) {
    struct Fragments {
      SmallVector<Words> rows, columns;
    };
    SmallVector<Fragments> loaded;
    for (int64_t step : llvm::seq(steps)) {
      AffineExpr number = trip * tile.unroll * tile.warps + warp * steps + step;
      ClampedIndex run = indices.clamp(number * 4 + kernel.thread % 4, sizes.depth / tile.runDepth);
      for (ContractOp op : matmuls) {
        Fragments &fragments = loaded.emplace_back();
        for (AffineExpr column : columns)
          fragments.columns.push_back(loadRun(op, /*isRight=*/true, column, run));
        for (AffineExpr row : rows)
          fragments.rows.push_back(loadRun(op, /*isRight=*/false, row, run));
        // An `mma` has 16 rows.
        if (rows.size() == 1)
          fragments.rows.emplace_back(tile.runDepth / 2, createInteger(b, b.getI32Type(), 0));
      }
    }
    MutableArrayRef<Value> next;
    for (auto [number, fragments] : llvm::enumerate(loaded)) {
      Type element = getElementTypeOrSelf(matmuls[number % matmuls.size()]->getOperand(0));
      next = next.empty() ? sums : next;
      for (size_t row = 0; row < rows.size(); row += 2)
        for (const Words &column : fragments.columns) {
          const Words &upper = fragments.rows[row], &lower = fragments.rows[row + 1];
          for (size_t i = 0; i < column.size(); i += 2)
            multiplyFragments(b, element, {upper[i], lower[i], upper[i + 1], lower[i + 1]},
                              {column[i], column[i + 1]}, next.take_front(fragmentSums));
          next = next.drop_front(fragmentSums);
        }
    }
    return sums;
  }

  AffineExpr getSharedAddress(AffineExpr part, int64_t product, AffineExpr row, AffineExpr column) {
    return indices.simplify(((part * sizes.matmuls + product) * keptRows + row) *
                                (tile.columns + Tile::rowPadding) +
                            column);
  }

  /// Stores each warp's partial sums in shared memory for the split-K reduction, and returns that
  /// buffer.
  Value share(ArrayRef<Value> sums) {
    Value shared = kernel.addShared(b.getF32Type(), tile.warps * sizes.matmuls * keptRows *
                                                        (tile.columns + Tile::rowPadding));
    AffineExpr pair = kernel.thread % 4 * 2 + indices.beginLanes(2);
    for (int64_t product : llvm::seq(sizes.matmuls))
      for (int64_t row = 0; row < tile.rows; row += 2 * fragmentSide)
        for (int64_t column = 0; column < tile.columns; column += fragmentSide)
          for (int64_t below : {int64_t(0), fragmentSide}) {
            Value both = vector::FromElementsOp::create(b, VectorType::get(2, b.getF32Type()),
                                                        sums.take_front(2));
            sums = sums.drop_front(2);
            if (row + below >= keptRows)
              continue;
            ClampedIndex own = indices.clamp(inFragment + row + below, keptRows);
            kernel.emitIf(own.isValid, [&] {
              kernel.elements.store(shared, vectorBytes,
                                    getSharedAddress(warp, product, own.expr, pair + column), both);
            });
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
        ContractOp op = matmuls[product];
        kernel.elements.supply(op, indices.unflatten(output.position, getShape(op)), sum);
      }
      kernel.storeIf(
          {}, kernel.computeResults(sizes.batch * sizes.rows * sizes.columns, output.position));
    });
  }

  KernelBuilder &kernel;
  ImplicitLocOpBuilder &b;
  IndexEmitter &indices;
  ArrayRef<ContractOp> matmuls;
  MatmulSizes sizes;
  std::optional<int64_t> packedBits;
  Tile tile;
  /// The rows of the tile that can have results.
  int64_t keptRows;
  /// An operand that is read from shared memory, and that buffer.
  Value stagedFactor, staged;
  AffineExpr lane, batch, firstRow, firstColumn, warp;
  /// The row or column of each fragment that this thread loads.
  AffineExpr inFragment;
  SmallVector<AffineExpr> rows, columns;
};

} // namespace

void emitTileKernel(KernelBuilder &kernel, ArrayRef<ContractOp> matmuls) {
  TileEmitter(kernel, matmuls).run();
}

} // namespace cg
