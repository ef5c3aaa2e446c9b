// The emitter for `cg.attend`. Each warp takes 16 rows, and the block walks along the columns in
// tiles. A tile's scores come from tensor cores, the element emitter turns them into weights in
// registers, and those go straight into a second matmul. The next tile is loaded meanwhile.

#include "Emitters.h"
#include "ScalarOps.h"
#include "TensorCores.h"
#include "cg/Builders/Scalar.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace cg {
namespace {

/// The rows of an `mma`, and its depth.
constexpr int64_t step = 16;
constexpr int64_t maxWarps = 4;
/// The vectors that a thread holds of the next tiles, if they are not at their smallest.
constexpr int64_t maxPrefetched = 8;

/// A matrix as `mma` gives it: for each 8 columns, this thread's two of its upper row, and then the
/// two of its lower row.
using Accumulators = SmallVector<Value>;

int64_t getRowOf(size_t accumulator) { return static_cast<int64_t>(accumulator / 2 % 2); }
int64_t getWidth(Value vectors) { return getShape(vectors)[3].hint(); }
int64_t getPaddedWidth(Value vectors) { return roundUp(getWidth(vectors), step).hint(); }
/// With this odd number of vectors in a row, `ldmatrix` has no bank conflicts.
int64_t getPitch(Value vectors) { return getPaddedWidth(vectors) + vectorDepth; }

class AttentionEmitter {
public:
  AttentionEmitter(KernelBuilder &kernel, AttendOp op)
      : kernel(kernel), b(kernel.b), indices(kernel.indices), op(op),
        shape(getShape(op.getWeights().front())), width(getWidth(op.getValues().front())) {
    for (Value weights : op.getWeights())
      for (ScoresOp scores : findScores(weights)) {
        allScores.try_emplace(scores);
        tiles.try_emplace(scores.getColumns());
      }
    for (Value values : op.getValues())
      tiles.try_emplace(values);
  }

  void run() {
    beginGrid();
    for (auto &[scores, words] : allScores)
      words = loadRows(scores.getRows());
    auto [first, end] = findTiles();

    // The loop carries the sums, then each row's largest logit and total weight, then the prefetch.
    SmallVector<Value> state(op.getSums().size() * countSums(), getFloat(0).value);
    state.append(2, getFloat(-INFINITY).value);
    state.append(2, getFloat(0).value);
    size_t kept = state.size();
    state.append(fetch(indices.bind(first, countTiles() + 1)));
    state = indices.emitLoop(first, end, countTiles(), state, [&](AffineExpr tile, ValueRange old) {
      ElementEmitter::Scope scope(kernel.elements);
      stage(tile, old.drop_front(kept));
      gpu::BarrierOp::create(b);
      SmallVector<Value> fetched = fetch(tile + 1), next(old.take_front(kept));
      accumulate(tile, next);
      next.append(fetched);
      return next;
    });
    storeResults(MutableArrayRef(state).take_front(kept));
  }

private:
  Scalar wrap(Value value) { return {&b, value, value.getType()}; }
  Scalar getFloat(double value) {
    return wrap(arith::ConstantOp::create(b, b.getFloatAttr(b.getF32Type(), value)));
  }
  Size countTiles() const { return ceilDiv(shape[3], tileLength); }
  size_t countSums() const { return ceilDiv(width, step) * 2 * fragmentSums; }

  void beginGrid() {
    int64_t warps = std::min(ceilDiv(shape[2].max(), step), maxWarps), vectors = 0;
    for (Value tensor : tiles.keys())
      vectors += getPaddedWidth(tensor) / vectorDepth;
    while (tileLength > step && (tileLength * vectors > maxPrefetched * warps * warpSize ||
                                 tileLength >= 2 * shape[3].max()))
      tileLength /= 2;
    blockRows = warps * step;
    Size rowTiles = ceilDiv(shape[2], blockRows);
    kernel.beginGrid("attention", shape[0] * shape[1] * rowTiles, warps * warpSize);
    place = indices.unflatten(kernel.block, {shape[0], shape[1], rowTiles});
    // Later rows have more to do then, so they start first.
    if (op.getEnd())
      place[2] = rowTiles - 1 - place[2];
    inWarp = kernel.thread % warpSize;
    for (int64_t below : {int64_t(0), fragmentSide})
      rows.push_back(indices.clamp(place[2] * blockRows + kernel.thread.floorDiv(warpSize) * step +
                                       inWarp.floorDiv(4) + below,
                                   shape[2]));
    // There are two of each tile, so one barrier keeps its writers from its readers.
    for (auto &[tensor, shared] : tiles)
      shared = kernel.addShared(getElementTypeOrSelf(tensor), 2 * tileLength * getPitch(tensor));
  }

  Index locate(AffineExpr row, AffineExpr column = nullptr) {
    Index index{place[0], place[1], indices.simplify(row)};
    if (column)
      index.push_back(indices.simplify(column));
    return index;
  }

  /// The range of tiles that this block's rows need.
  std::pair<Value, Value> findTiles() {
    Type type = b.getIntegerType(countTiles().max() < INT32_MAX ? 32 : 64);
    auto readBound = [&](Value bounds, int64_t row, int64_t rounding, Size otherwise) {
      if (!bounds)
        return indices.emitSize(otherwise, type);
      Scalar bound = wrap(kernel.elements.emit(
          bounds, locate(indices.clamp(place[2] * blockRows + row, shape[2]).expr)));
      bound = minimum(maximum(bound, bound.like(0)), wrap(indices.emitSize(shape[3], bound.dtype)));
      return ((bound + getInteger(b, rounding)) / getInteger(b, tileLength)).to(type).value;
    };
    indices.beginLanes(1);
    return {readBound(op.getFirst(), 0, 0, 0),
            readBound(op.getEnd(), blockRows - 1, tileLength - 1, countTiles())};
  }

  Value zeroUnless(Value isValid, Value value) {
    return isValid
               ? arith::SelectOp::create(
                     b, isValid, value,
                     createConstant(b, value.getType(), b.getZeroAttr(getElementTypeOrSelf(value))))
               : value;
  }

  /// The words of this warp's rows, four for each step along their vectors.
  SmallVector<Value> loadRows(Value tensor) {
    AffineExpr pair = inWarp % 4 * 2 + indices.beginLanes(2);
    SmallVector<Value> words;
    for (int64_t offset = 0; offset < getPaddedWidth(tensor); offset += fragmentSide)
      for (ClampedIndex row : rows)
        words.push_back(offset >= getWidth(tensor)
                            ? createInteger(b, b.getI32Type(), 0)
                            : toWord(indices.broadcast(kernel.elements.emitStored(
                                  tensor, locate(row.expr, pair + offset)))));
    return words;
  }

  Value toWord(Value pair) { return LLVM::BitcastOp::create(b, b.getI32Type(), pair); }

  /// Visits this thread's vectors of each tile, by their row and their number in it.
  void forEachVector(function_ref<void(Value, ClampedIndex, AffineExpr)> visit) {
    for (Value tensor : tiles.keys()) {
      int64_t across = getPaddedWidth(tensor) / vectorDepth;
      for (int64_t first = 0; first < tileLength * across; first += kernel.threads) {
        ClampedIndex number = indices.clamp(kernel.thread + first, tileLength * across);
        visit(tensor, {number.expr.floorDiv(across), number.isValid}, number.expr % across);
      }
    }
  }

  /// What lies past the end of a tensor is read as zeros.
  SmallVector<Value> fetch(AffineExpr tile) {
    AffineExpr lane = indices.beginLanes(vectorDepth);
    SmallVector<Value> fetched;
    forEachVector([&](Value tensor, ClampedIndex inTile, AffineExpr number) {
      ClampedIndex row = indices.clamp(tile * tileLength + inTile.expr, shape[3]),
                   vector = indices.clamp(number, getWidth(tensor) / vectorDepth);
      fetched.push_back(indices.broadcast(
          kernel.elements.emitStored(tensor, locate(row.expr, vector.expr * vectorDepth + lane))));
    });
    return fetched;
  }

  AffineExpr getSharedAddress(Value tensor, AffineExpr tile, AffineExpr row, AffineExpr column) {
    return indices.simplify((tile % 2 * tileLength + row) * getPitch(tensor) + column);
  }

  void stage(AffineExpr tile, ValueRange fetched) {
    AffineExpr lane = indices.beginLanes(vectorDepth);
    forEachVector([&](Value tensor, ClampedIndex inTile, AffineExpr number) {
      Value vector = fetched.front();
      fetched = fetched.drop_front();
      vector = zeroUnless(indices.clamp(tile * tileLength + inTile.expr, shape[3]).isValid, vector);
      vector = zeroUnless(indices.clamp(number, getWidth(tensor) / vectorDepth).isValid, vector);
      kernel.emitIf(inTile.isValid, [&] {
        kernel.elements.store(
            tiles[tensor], vectorBytes,
            getSharedAddress(tensor, tile, inTile.expr, number * vectorDepth + lane), vector);
      });
    });
  }

  /// Adds `words` times the tile of `tensor` to `sums`. Scores sum along the tile's vectors, and
  /// weights across them.
  void multiply(ArrayRef<Value> words, Value tensor, AffineExpr tile, bool sumsAcross,
                MutableArrayRef<Value> sums) {
    AffineExpr matrix = inWarp.floorDiv(fragmentSide);
    for (int64_t deep = 0; !words.empty(); deep += step, words = words.drop_front(4)) {
      MutableArrayRef<Value> rest = sums;
      for (int64_t wide = 0; !rest.empty(); wide += step) {
        AffineExpr column = matrix % 2 * fragmentSide + deep,
                   row = matrix.floorDiv(2) * fragmentSide + wide;
        if (sumsAcross)
          std::swap(row, column);
        SmallVector<Value> loaded =
            loadMatrices(kernel, tiles[tensor],
                         getSharedAddress(tensor, tile, row + inWarp % fragmentSide, column),
                         /*transposes=*/sumsAcross);
        for (size_t first : {0, 2}) {
          multiplyFragments(b, getElementTypeOrSelf(tensor), words.take_front(4),
                            ArrayRef(loaded).slice(first, 2), rest.take_front(fragmentSums));
          rest = rest.drop_front(fragmentSums);
        }
      }
    }
  }

  /// This thread's elements of `tensors` in a tile. Past the end they are `padding`.
  SmallVector<Accumulators> evaluate(ValueRange tensors, AffineExpr tile, double padding,
                                     const llvm::MapVector<ScoresOp, Accumulators> &products) {
    int64_t lanes = getCommonDivisor(2, shape[3]);
    AffineExpr lane = indices.beginLanes(lanes);
    SmallVector<Accumulators> results(tensors.size());
    for (int64_t number = 0; number < tileLength / 2; number += lanes) {
      AffineExpr column =
          tile * tileLength + inWarp % 4 * 2 + (number / fragmentSums * fragmentSide + number % 2);
      ClampedIndex vector = indices.clamp(column.floorDiv(lanes), shape[3] / lanes);
      Index index = locate(rows[getRowOf(number)].expr, vector.expr * lanes + lane);
      for (const auto &[scores, sums] : products)
        kernel.elements.supply(ScoresOp(scores), index,
                               indices.joinLanes(ArrayRef(sums).slice(number, lanes)));
      for (auto [tensor, result] : llvm::zip_equal(tensors, results))
        for (Value element : indices.splitLanes(kernel.elements.emit(tensor, index)))
          result.push_back(
              vector.isValid ? select(wrap(vector.isValid), wrap(element), getFloat(padding)).value
                             : element);
    }
    return results;
  }

  Scalar exponentiate(Scalar x) { return (x * std::numbers::log2e).apply<math::Exp2Op>(); }

  /// The four threads that share a row combine their values.
  Scalar combine(Scalar value, arith::AtomicRMWKind kind) {
    return wrap(combineInBlock(kernel, value.value, kind, 4));
  }

  /// A row without a visible key is shifted by 0, and not by -inf.
  static Scalar getShift(Scalar largest) {
    return select(largest == -INFINITY, largest.like(0), largest);
  }

  /// Turns logits into weights relative to the largest so far, and rescales the `state` to that.
  void takeSoftmax(Accumulators &logits, MutableArrayRef<Value> state) {
    MutableArrayRef<Value> maxima = state.take_back(4), totals = state.take_back(2);
    for (int64_t row : {0, 1}) {
      auto inRow = [&](MutableArrayRef<Value> values, function_ref<void(Value &)> visit) {
        for (auto [number, value] : llvm::enumerate(values))
          if (getRowOf(number) == row)
            visit(value);
      };
      Scalar largest = wrap(maxima[row]);
      inRow(logits, [&](Value &logit) { largest = maximum(largest, wrap(logit)); });
      largest = combine(largest, arith::AtomicRMWKind::maximumf);
      Scalar shift = getShift(largest), decay = exponentiate(wrap(maxima[row]) - shift);
      Scalar total = wrap(totals[row]) * decay;
      inRow(logits, [&](Value &logit) {
        logit = exponentiate(wrap(logit) - shift).value;
        total = total + wrap(logit);
      });
      inRow(state.drop_back(4), [&](Value &sum) { sum = (wrap(sum) * decay).value; });
      maxima[row] = largest.value;
      totals[row] = total.value;
    }
  }

  void accumulate(AffineExpr tile, MutableArrayRef<Value> state) {
    llvm::MapVector<ScoresOp, Accumulators> products;
    for (auto &[scores, words] : allScores) {
      products[scores].assign(tileLength / 2, getFloat(0).value);
      multiply(words, scores.getColumns(), tile, /*sumsAcross=*/false, products[scores]);
    }
    SmallVector<Accumulators> weights =
        evaluate(op.getWeights(), tile, op.getSummary() ? -INFINITY : 0, products);
    if (op.getSummary())
      takeSoftmax(weights.front(), state);
    if (op.getFactors()) {
      Accumulators factors = evaluate(op.getFactors(), tile, 0, {}).front();
      for (auto [weight, factor] : llvm::zip_equal(weights.front(), factors))
        weight = (wrap(weight) * wrap(factor)).value;
    }
    indices.beginLanes(2);
    for (auto [number, own, values] : llvm::enumerate(weights, op.getValues())) {
      // The accumulators of one matmul are in the order in which the next takes its rows.
      SmallVector<Value> words;
      for (size_t first = 0; first < own.size(); first += 2)
        words.push_back(toWord(toStorage(b, indices.joinLanes(ArrayRef(own).slice(first, 2)),
                                         getElementTypeOrSelf(values))));
      multiply(words, values, tile, /*sumsAcross=*/true,
               state.slice(number * countSums(), countSums()));
    }
  }

  void normalize(MutableArrayRef<Value> state) {
    indices.beginLanes(1);
    for (auto [number, row] : llvm::enumerate(rows)) {
      Scalar total = combine(wrap(state.take_back(2)[number]), arith::AtomicRMWKind::addf);
      total = select(total == 0, total.like(1), total);
      Scalar reciprocal = 1 / total;
      for (auto [position, sum] : llvm::enumerate(state.drop_back(4)))
        if (std::cmp_equal(getRowOf(position), number))
          sum = (wrap(sum) * reciprocal).value;
      kernel.emitIf({row.isValid, indices.clamp(inWarp % 4, 1).isValid}, [&] {
        kernel.storeDirectly(
            op.getSummary(), locate(row.expr),
            (getShift(wrap(state.take_back(4)[number])) + total.apply<math::LogOp>()).value);
      });
    }
  }

  void storeResults(MutableArrayRef<Value> state) {
    if (op.getSummary())
      normalize(state);
    AffineExpr pair = inWarp % 4 * 2 + indices.beginLanes(2);
    for (auto [number, row] : llvm::enumerate(rows))
      kernel.emitIf(row.isValid, [&] {
        SmallVector<PendingStore> stores;
        for (int64_t offset = 0; offset < width; offset += fragmentSide) {
          Index index = locate(row.expr, pair + offset);
          for (auto [which, sums] : llvm::enumerate(op.getSums()))
            kernel.elements.supply(
                sums, index,
                indices.joinLanes(state.slice(which * countSums() + offset / 2 + number * 2, 2)));
          stores.append(kernel.computeEpilogue(op.getSums().front(), index));
        }
        kernel.storeIf({}, stores);
      });
  }

  KernelBuilder &kernel;
  ImplicitLocOpBuilder &b;
  IndexEmitter &indices;
  AttendOp op;
  /// That of the weights.
  ArrayRef<Size> shape;
  int64_t width, blockRows = 0, tileLength = 64;
  /// Each has the words of its rows.
  llvm::MapVector<ScoresOp, SmallVector<Value>> allScores;
  /// The tensors that run along the columns, each with its place in shared memory.
  llvm::MapVector<Value, Value> tiles;
  /// The block's batch, head and tile of rows.
  Index place;
  AffineExpr inWarp;
  SmallVector<ClampedIndex, 2> rows;
};

} // namespace

void emitAttentionKernel(KernelBuilder &kernel, AttendOp op) { AttentionEmitter(kernel, op).run(); }

} // namespace cg
