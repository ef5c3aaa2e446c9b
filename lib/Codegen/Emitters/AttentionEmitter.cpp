// The emitter for `cg.attend`. Each warp takes 16 rows, and the block walks along the columns in
// tiles. A tile's scores come from tensor cores, the element emitter turns them into weights in
// registers, and those go straight into a second matmul. The next tile is loaded meanwhile. The
// op's lists say which tiles to visit.

#include "Activations.h"
#include "Emitters.h"
#include "ScalarOps.h"
#include "TensorCores.h"
#include "cg/Analysis/Layout.h"
#include "cg/Builders/Scalar.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <cmath>
#include <numbers>
#include <numeric>

using namespace mlir;

namespace cg {
namespace {

/// The rows of an `mma`, and its depth.
constexpr int64_t step = AttendOp::blockStep;
constexpr int64_t maxWarps = 4;
/// More keys or values than this do not stay in the L2 cache from one step of decoding to the next.
constexpr int64_t mostCachedElements = 1 << 21;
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
    Value visits = countVisits(/*list=*/1), unmasked = countVisits(/*list=*/2);

    // The loop carries the sums, then each row's largest logit and total weight, then the numbers
    // of this tile and the next, and then this tile's vectors.
    SmallVector<Value> state(op.getSums().size() * countSums(), getFloat(0).value);
    state.append(2, getFloat(-INFINITY).value);
    state.append(2, getFloat(0).value);
    size_t kept = state.size();
    state.append({findTile(indices.getConstant(0)), findTile(indices.getConstant(1))});
    state.append(fetch(state[kept]));
    auto emitVisit = [&](AffineExpr visit, ValueRange old) {
      ElementEmitter::Scope scope(kernel.elements);
      Visit present{indices.bind(old[kept], countTiles() + 1), visit % 2};
      stage(present, old.drop_front(kept + 2));
      Scalar number = wrap(indices.emit(visit, getCounterType().getWidth()));
      // After the last visit, this tile is fetched again, since it is in the cache.
      Value following =
          select(number + 1 < wrap(visits), wrap(old[kept + 1]), wrap(old[kept])).value;
      SmallVector<Value> ahead{following, findTile(visit + 2)}, next(old.take_front(kept));
      ahead.append(fetch(following));
      // The barrier also keeps LLVM from moving those loads down to their first use.
      gpu::BarrierOp::create(b);
      accumulate(present, (number >= wrap(unmasked)).value, next);
      next.append(ahead);
      return next;
    };
    state = indices.emitLoop(createInteger(b, getCounterType(), 0), visits, getMostVisits(), state,
                             emitVisit);
    storeResults(MutableArrayRef(state).take_front(kept));
  }

private:
  /// One trip of the loop: a tile of columns, and which of the two buffers holds its vectors.
  struct Visit {
    AffineExpr tile, buffer;
  };

  Scalar wrap(Value value) { return {&b, value, value.getType()}; }
  Scalar getFloat(double value) {
    return wrap(arith::ConstantOp::create(b, b.getFloatAttr(b.getF32Type(), value)));
  }
  Size countTiles() const { return ceilDiv(shape[3], tileLength); }
  int64_t getTilesInBlock() { return (*op.getBlockSize())[1] / tileLength; }
  Size getMostVisits() {
    return op.getLists().empty() ? countTiles() : getShape(op.getLists()[0])[3] * getTilesInBlock();
  }
  IntegerType getCounterType() {
    int64_t spare = op.getLists().empty() ? 2 : 2 * getTilesInBlock();
    return b.getIntegerType(
        (maximum(countTiles(), getMostVisits()) + spare).max() < INT32_MAX ? 32 : 64);
  }
  size_t countSums() const { return ceilDiv(width, step) * 2 * fragmentSums; }

  void beginGrid() {
    int64_t warps = std::min(ceilDiv(shape[2].max(), step), maxWarps), vectors = 0;
    for (Value tensor : tiles.keys())
      vectors += getPaddedWidth(tensor) / vectorDepth;
    while (tileLength > step && (tileLength * vectors > maxPrefetched * warps * warpSize ||
                                 tileLength >= 2 * shape[3].max()))
      tileLength /= 2;
    if (std::optional<ArrayRef<int64_t>> sides = op.getBlockSize()) {
      tileLength = std::gcd(tileLength, (*sides)[1]);
      while (shape[2].max() > (*sides)[0] && (*sides)[0] % (warps * step) != 0)
        --warps;
    }
    blockRows = warps * step;
    Size rowTiles = ceilDiv(shape[2], blockRows);
    kernel.elements.streamsLargeArguments =
        rowTiles == 1 &&
        getNumElements(getViewBase(op.getValues().front())).hint() > mostCachedElements;
    kernel.beginGrid("attention", shape[0] * shape[1] * rowTiles, warps * warpSize);
    place = indices.unflatten(kernel.block, {shape[0], shape[1], rowTiles});
    if (op.getHeavyLast())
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

  /// An entry of one of the op's lists, for this block's rows. It is at most `limit`.
  Scalar readList(size_t list, Size limit, AffineExpr position = nullptr) {
    indices.beginLanes(1);
    Index index = locate((place[2] * blockRows).floorDiv((*op.getBlockSize())[0]), position);
    Scalar entry = wrap(kernel.elements.emit(op.getLists()[list], index)).to(getCounterType());
    return entry.apply<arith::MinUIOp>(wrap(indices.emitSize(limit, entry.dtype)));
  }

  /// The number of tiles in the blocks that `counts` or `unmasked` covers.
  Value countVisits(size_t list) {
    if (op.getLists().empty())
      return indices.emitSize(list == 1 ? countTiles() : 0, getCounterType());
    Scalar blocks = readList(list, getShape(op.getLists()[0])[3]);
    return (blocks * static_cast<double>(getTilesInBlock())).value;
  }

  /// The tile of a visit. One that lies past the end gets the number `countTiles()`.
  Value findTile(AffineExpr visit) {
    IntegerType type = getCounterType();
    Scalar tile = wrap(indices.emit(visit, type.getWidth()));
    if (!op.getLists().empty()) {
      int64_t inBlock = getTilesInBlock();
      ClampedIndex position = indices.clamp(visit.floorDiv(inBlock), getShape(op.getLists()[0])[3]);
      tile = readList(0, ceilDiv(countTiles(), inBlock), position.expr) *
                 static_cast<double>(inBlock) +
             wrap(indices.emit(visit % inBlock, type.getWidth()));
    }
    return minimum(tile, wrap(indices.emitSize(countTiles(), type))).value;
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

  SmallVector<Value> fetch(Value tileNumber) {
    AffineExpr tile = indices.bind(tileNumber, countTiles() + 1),
               lane = indices.beginLanes(vectorDepth);
    SmallVector<Value> fetched;
    forEachVector([&](Value tensor, ClampedIndex inTile, AffineExpr number) {
      ClampedIndex row = indices.clamp(tile * tileLength + inTile.expr, shape[3]),
                   vector = indices.clamp(number, getWidth(tensor) / vectorDepth);
      fetched.push_back(indices.broadcast(
          kernel.elements.emitStored(tensor, locate(row.expr, vector.expr * vectorDepth + lane))));
    });
    return fetched;
  }

  AffineExpr getSharedAddress(Value tensor, Visit visit, AffineExpr row, AffineExpr column) {
    return indices.simplify((visit.buffer * tileLength + row) * getPitch(tensor) + column);
  }

  /// Vectors past the last column repeat the last one, whose weights are then left out. Were that
  /// one not finite, those zeros would still give NaNs, so a ragged tile is filled with zeros.
  void stage(Visit visit, ValueRange fetched) {
    AffineExpr lane = indices.beginLanes(vectorDepth);
    forEachVector([&](Value tensor, ClampedIndex inTile, AffineExpr number) {
      Value vector = fetched.front();
      fetched = fetched.drop_front();
      if (!isKnownMultiple(shape[3], tileLength))
        vector = zeroUnless(indices.clamp(visit.tile * tileLength + inTile.expr, shape[3]).isValid,
                            vector);
      vector = zeroUnless(indices.clamp(number, getWidth(tensor) / vectorDepth).isValid, vector);
      kernel.emitIf(inTile.isValid, [&] {
        kernel.elements.store(
            tiles[tensor], vectorBytes,
            getSharedAddress(tensor, visit, inTile.expr, number * vectorDepth + lane), vector);
      });
    });
  }

  /// Adds `words` times the tile of `tensor` to `sums`. Scores sum along the tile's vectors, and
  /// weights across them.
  void multiply(ArrayRef<Value> words, Value tensor, Visit visit, bool sumsAcross,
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
                         getSharedAddress(tensor, visit, row + inWarp % fragmentSide, column),
                         /*transposes=*/sumsAcross);
        for (size_t first : {0, 2}) {
          multiplyFragments(b, getElementTypeOrSelf(tensor), words.take_front(4),
                            ArrayRef(loaded).slice(first, 2), rest.take_front(fragmentSums));
          rest = rest.drop_front(fragmentSums);
        }
      }
    }
  }

  /// The column of one of this thread's accumulators.
  AffineExpr getColumn(AffineExpr tile, int64_t number) const {
    return tile * tileLength + inWarp % 4 * 2 + (number / fragmentSums * fragmentSide + number % 2);
  }

  /// This thread's elements of `tensors` in a tile. Past the end they repeat the last columns.
  SmallVector<Accumulators> evaluate(ValueRange tensors, AffineExpr tile,
                                     const llvm::MapVector<ScoresOp, Accumulators> &products) {
    int64_t lanes = getCommonDivisor(2, shape[3]);
    AffineExpr lane = indices.beginLanes(lanes);
    SmallVector<Accumulators> results(tensors.size());
    for (int64_t number = 0; number < tileLength / 2; number += lanes) {
      ClampedIndex vector =
          indices.clamp(getColumn(tile, number).floorDiv(lanes), shape[3] / lanes);
      Index index = locate(rows[getRowOf(number)].expr, vector.expr * lanes + lane);
      for (const auto &[scores, sums] : products)
        kernel.elements.supply(ScoresOp(scores), index,
                               indices.joinLanes(ArrayRef(sums).slice(number, lanes)));
      for (auto [tensor, result] : llvm::zip_equal(tensors, results))
        result.append(indices.splitLanes(kernel.elements.emit(tensor, index)));
    }
    return results;
  }

  /// Leaves out the weights that are masked, or past the end. Most tiles have none, and skip this.
  void hide(MutableArrayRef<Accumulators> weights, AffineExpr tile, Value mayBeMasked) {
    Scalar isMasked = wrap(op.getMask() ? mayBeMasked : createInteger(b, b.getI1Type(), 0)),
           isRagged = wrap(indices.emitIsNonNegative((tile + 1) * tileLength - shape[3] - 1));
    SmallVector<Value> all;
    for (const Accumulators &each : weights)
      all.append(each);
    all = kernel.emitIfElse((isMasked | isRagged).value, all, [&] {
      Accumulators mask = op.getMask() ? evaluate(op.getMask(), tile, {}).front() : Accumulators();
      SmallVector<Value> kept = all;
      for (auto [position, weight] : llvm::enumerate(kept)) {
        auto number = static_cast<int64_t>(position % weights.front().size());
        Scalar isShown =
            isKnownMultiple(shape[3], tileLength)
                ? ~isRagged
                : wrap(indices.emitIsNonNegative(-getColumn(tile, number) + shape[3] - 1));
        if (op.getMask())
          isShown = isShown & (wrap(mask[number]) | ~isMasked);
        weight = select(isShown, wrap(weight), getFloat(op.getSummary() ? -INFINITY : 0)).value;
      }
      return kept;
    });
    for (auto [number, each] : llvm::enumerate(weights))
      llvm::copy(ArrayRef(all).slice(number * each.size(), each.size()), each.begin());
  }

  Scalar exponentiate(Scalar x) { return wrap(emitFastExp2(b, (x * std::numbers::log2e).value)); }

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

  void accumulate(Visit visit, Value mayBeMasked, MutableArrayRef<Value> state) {
    llvm::MapVector<ScoresOp, Accumulators> products;
    for (auto &[scores, words] : allScores) {
      products[scores].assign(tileLength / 2, getFloat(0).value);
      multiply(words, scores.getColumns(), visit, /*sumsAcross=*/false, products[scores]);
    }
    SmallVector<Accumulators> weights = evaluate(op.getWeights(), visit.tile, products);
    hide(weights, visit.tile, mayBeMasked);
    if (op.getSummary())
      takeSoftmax(weights.front(), state);
    if (op.getFactors()) {
      Accumulators factors = evaluate(op.getFactors(), visit.tile, {}).front();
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
      multiply(words, values, visit, /*sumsAcross=*/true,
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
        kernel.storeDirectly(op.getSummary(), locate(row.expr),
                             (wrap(state.take_back(4)[number]) + total.apply<math::LogOp>()).value);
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
