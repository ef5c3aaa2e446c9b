// The emitter for `cg.sort`: a block sorts one row by a radix sort in shared memory, a byte at a
// time. Each warp ranks a stretch of the row among its equal digits. A scan over digits and warps
// then turns those ranks into places.

#include "Emitters.h"
#include "cg/Builders/Scalar.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace cg {
namespace {

constexpr int64_t digitBits = 8, digits = SortOp::digits;

class SortEmitter {
public:
  SortEmitter(KernelBuilder &kernel, SortOp op)
      : kernel(kernel), b(kernel.b), indices(kernel.indices), op(op),
        others(getShape(op.getSource()).drop_back()), length(getShape(op.getSource()).back()),
        element(getElementTypeOrSelf(op.getSource())) {}

  void run() {
    // Few rows finish sooner on more threads, and many rows need fewer histograms on fewer.
    int64_t wanted = getNumElements(others).hint() < kernel.chip.getWaveBlocks() * 4 ? 2 : 16;
    threads = std::clamp(ceilToPowerOfTwo(ceilDiv(length.max(), wanted)), warpSize, digits);
    items = ceilDiv(length.max(), threads);
    kernel.beginGrid("sort", getNumElements(others), threads);
    indices.beginLanes(1);
    warp = kernel.thread.floorDiv(warpSize);
    counts = kernel.addShared(b.getI32Type(), threads / warpSize * digits);

    // A stable sort leaves the padding at the end.
    auto keys = llvm::map_to_vector(llvm::seq(items), [&](int64_t item) -> Value {
      ClampedIndex column = indices.clamp(getColumn(item), length);
      Value key = kernel.elements.emit(op.getSource(), locate(column.expr));
      return column.isValid
                 ? arith::SelectOp::create(b, column.isValid, key, createInteger(b, element, -1))
                 : key;
    });
    keys =
        indices.emitLoop(op.getEnd() - op.getFirst(), keys, [&](AffineExpr pass, ValueRange old) {
          return sortByByte(pass + static_cast<int64_t>(op.getFirst()), old);
        });
    if (!op.getResult().use_empty())
      storeResults(keys);
  }

private:
  Scalar wrap(Value value) {
    return {&b, value, b.getIntegerType(value.getType().getIntOrFloatBitWidth(), false)};
  }
  Scalar getWord(int64_t value) { return wrap(createInteger(b, b.getI32Type(), value)); }

  AffineExpr getColumn(int64_t item) {
    return indices.simplify((warp * items + item) * warpSize + kernel.thread % warpSize);
  }
  Index locate(AffineExpr column) {
    Index index = indices.unflatten(kernel.block, others);
    index.push_back(indices.simplify(column));
    return index;
  }
  Value load(Value shared, AffineExpr address) {
    return kernel.elements.load(shared, vectorBytes, indices.simplify(address));
  }
  void store(Value shared, AffineExpr address, Value value) {
    kernel.elements.store(shared, vectorBytes, indices.simplify(address), value);
  }

  void storeResults(ArrayRef<Value> keys) {
    auto scatter = kernel.getResults().front().getDefiningOp<ScatterOp>();
    SmallVector<Index> places;
    for (auto [item, key] : llvm::enumerate(keys)) {
      ClampedIndex column = indices.clamp(getColumn(static_cast<int64_t>(item)), length);
      Index index = places.emplace_back(locate(column.expr));
      kernel.elements.supply(op.getResult(), index, key);
      if (!scatter)
        kernel.emitIf(column.isValid,
                      [&] { kernel.storeIf({}, kernel.computeEpilogue(op.getResult(), index)); });
    }
    if (scatter)
      emitUpdates(kernel, scatter, places);
  }

  /// Gives the count before.
  Value count(AffineExpr counter, Scalar amount) {
    return LLVM::AtomicRMWOp::create(b, LLVM::AtomicBinOp::add, kernel.getPointer(counts, counter),
                                     amount.value, LLVM::AtomicOrdering::monotonic, "block");
  }

  /// A bit for each thread of the warp that has the same digit. The instruction for this,
  /// `match.any`, takes a step for each distinct value.
  Scalar findPeers(Scalar digit) {
    auto narrow = [&](AffineExpr bit, ValueRange peers) -> SmallVector<Value> {
      Scalar isSet = (digit.apply<arith::ShRUIOp>(wrap(indices.emit(bit, 32))) & 1) != 0;
      Scalar votes = wrap(LLVM::CallIntrinsicOp::create(
                              b, b.getI32Type(), b.getStringAttr("llvm.nvvm.vote.ballot.sync"),
                              {getWord(-1).value, isSet.value})
                              .getResults());
      return {(wrap(peers.front()) & select(isSet, votes, ~votes)).value};
    };
    return wrap(indices.emitLoop(digitBits, getWord(-1).value, narrow).front());
  }

  /// Counts a key, and gives the number of equal digits before it in the warp's stretch.
  Scalar rankInWarp(Scalar digit, AffineExpr counter) {
    Scalar peers = findPeers(digit), lane = wrap(indices.emit(kernel.thread % warpSize, 32));
    Scalar before = (peers & (getWord(1).apply<arith::ShLIOp>(lane) - 1)).apply<math::CtPopOp>();
    // The first peer counts for all.
    Value earlier = kernel.emitIfElse((before == 0).value, getWord(0).value,
                                      [&] { return count(counter, peers.apply<math::CtPopOp>()); });
    Value first = peers.apply<math::CountTrailingZerosOp>().value;
    return before + wrap(gpu::ShuffleOp::create(b, earlier, first, getWord(warpSize).value,
                                                gpu::ShuffleMode::IDX)
                             .getShuffleResult());
  }

  /// Replaces each count by the sum of those of smaller digits, and of earlier warps.
  void scanCounts() {
    int64_t owned = digits / threads, warps = threads / warpSize;
    auto getAddress = [&](int64_t number) {
      return kernel.thread * owned + (number / warps + number % warps * digits);
    };
    SmallVector<Scalar> starts{getWord(0)};
    for (int64_t number : llvm::seq(owned * warps))
      starts.push_back(starts.back() + wrap(load(counts, getAddress(number))));
    auto kind = arith::AtomicRMWKind::addi;
    ScannedValue inWarp = scanInWarp(kernel, starts.pop_back_val().value, kind, warpSize);
    Scalar before = wrap(inWarp.before);
    if (Value earlierWarps = scanWarps(kernel, inWarp.total, kind, threads).before)
      before = before + wrap(earlierWarps);
    for (int64_t number : llvm::seq(owned * warps)) {
      Value start = (before + starts[number]).value;
      store(counts, getAddress(number), start);
      if (number % warps == 0)
        kernel.storeDirectly(op.getSummary(), locate(getAddress(number)), start);
    }
    if (op.getSummary())
      kernel.emitIf(indices.clamp(kernel.thread, 1).isValid, [&] {
        kernel.storeDirectly(op.getSummary(), locate(indices.getConstant(digits)),
                             indices.emitSize(length, b.getI32Type()));
      });
  }

  SmallVector<Value> sortByByte(AffineExpr byte, ValueRange keys) {
    for (int64_t first = 0; first < threads / warpSize * digits; first += threads)
      store(counts, kernel.thread + first, getWord(0).value);
    gpu::BarrierOp::create(b);
    Scalar shift = wrap(indices.emit(byte * digitBits, element.getIntOrFloatBitWidth()));
    auto ranks = llvm::map_to_vector(keys, [&](Value key) {
      Scalar digit = wrap(key).apply<arith::ShRUIOp>(shift).to(getWord(0).dtype) & (digits - 1);
      AffineExpr counter = warp * digits + indices.bind(digit.value, digits);
      // A histogram alone needs no order among equal digits.
      return std::pair(counter, op.getResult().use_empty() ? wrap(count(counter, getWord(1)))
                                                           : rankInWarp(digit, counter));
    });
    gpu::BarrierOp::create(b);
    scanCounts();
    if (op.getResult().use_empty())
      return keys;
    gpu::BarrierOp::create(b);
    Value sorted = kernel.addShared(element, threads * items);
    for (auto [key, rank] : llvm::zip_equal(keys, ranks))
      store(sorted,
            indices.bind((wrap(load(counts, rank.first)) + rank.second).value, threads * items),
            key);
    gpu::BarrierOp::create(b);
    return llvm::map_to_vector(llvm::seq(items),
                               [&](int64_t item) { return load(sorted, getColumn(item)); });
  }

  KernelBuilder &kernel;
  ImplicitLocOpBuilder &b;
  IndexEmitter &indices;
  SortOp op;
  ArrayRef<Size> others;
  Size length;
  Type element;
  /// The threads of a block, and the keys of each.
  int64_t threads = 0, items = 0;
  AffineExpr warp;
  /// A counter for each warp and digit.
  Value counts;
};

} // namespace

void emitSortKernel(KernelBuilder &kernel, SortOp op) { SortEmitter(kernel, op).run(); }

} // namespace cg
