// The emitter for scans. A row is read once, in trips that hand on their total. If its elements are
// adjacent, threads share it and exchange their totals. Otherwise one thread scans a vector of
// rows.

#include "Emitters.h"
#include "ScalarOps.h"
#include "cg/Analysis/Layout.h"
#include "cg/Analysis/Reductions.h"

using namespace mlir;

namespace cg {
namespace {

constexpr int64_t maxScanThreads = 256;
/// Rows this short get one thread each, wherever their elements lie.
constexpr int64_t maxSerialLength = 4;

class ScanEmitter {
public:
  ScanEmitter(KernelBuilder &kernel, ScanOp op)
      : kernel(kernel), b(kernel.b), indices(kernel.indices), op(op), along(op.getDimension()),
        others(getShape(op)), length(std::exchange(others[along], 1)),
        partLength(op.getLength().value_or(length)),
        parts(op.getCarries() ? getShape(op.getCarries())[along] : 1),
        isShared(getStrides(op)[along] == 1 && length.max() > maxSerialLength) {}

  void run() {
    if (isShared)
      shareRows();
    else
      takeVectorsOfRows();
    identity = emitConstant(b, getIdentity(op.getKind(), op.getType().getElementType()));
    Value carry = op.getCarries() ? kernel.elements.emit(op.getCarries(), locate(part)) : identity;
    indices.emitLoop(ceilDiv(partLength, width * threads * unroll),
                     isShared ? carry : indices.broadcast(carry),
                     [&](AffineExpr trip, ValueRange carried) -> SmallVector<Value> {
                       ElementEmitter::Scope scope(kernel.elements);
                       return {emitTrip(trip, carried.front())};
                     });
  }

private:
  void shareRows() {
    width = getCommonDivisor(getCommonDivisor(kernel.chooseWidth(getNumElements(op)), length),
                             partLength);
    int64_t vectors = ceilDiv(getTunedLength(partLength), width);
    threads = std::min(ceilToPowerOfTwo(vectors), warpSize);
    unroll = std::min<int64_t>(ceilDiv(vectors, threads), width == 1 ? 8 : 4);
    threads = std::clamp(ceilToPowerOfTwo(vectors / unroll), threads, maxScanThreads);
    int64_t perBlock = std::max<int64_t>(maxScanThreads / 2 / threads, 1);
    Size tasks = getNumElements(others) * parts;
    kernel.beginGrid("scan", ceilDiv(tasks, perBlock), threads * perBlock);
    columnLane = indices.beginLanes(width);
    ClampedIndex task =
        indices.clamp(kernel.block * perBlock + kernel.thread.floorDiv(threads), tasks);
    row = {floorDiv(task.expr, parts), task.isValid};
    part = task.expr % parts;
  }

  void takeVectorsOfRows() {
    Size adjacent = 1, rows = getNumElements(others);
    for (auto [size, stride] : llvm::zip_equal(others, getStrides(op)))
      if (stride == 1 && size.max() > 1)
        adjacent = size;
    int64_t lanes = getCommonDivisor(kernel.chooseWidth(getNumElements(op)), adjacent);
    while (lanes > 1 && (rows * parts).hint() / lanes < kernel.chip.getSaturatingThreads() / 2)
      lanes /= 2;
    unroll = std::min<int64_t>(partLength.max(), lanes > 2 ? 8 : 16);
    Size vectors = rows / lanes;
    kernel.beginGrid("scan", ceilDiv(vectors * parts, maxScanThreads / 2), maxScanThreads / 2);
    AffineExpr lane = indices.beginLanes(lanes);
    ClampedIndex task =
        indices.clamp(kernel.block * kernel.threads + kernel.thread, vectors * parts);
    Index place = indices.unflatten(task.expr, {parts, vectors});
    row = {place[1] * lanes + lane, task.isValid};
    part = place[0];
    columnLane = indices.getConstant(0);
  }

  Index locate(AffineExpr column) {
    Index index = indices.unflattenInMemoryOrder(row.expr, others, getStrides(op));
    index[along] = indices.simplify(column);
    return index;
  }

  Value combine(Value earlier, Value later) {
    return arith::getReductionOp(op.getKind(), b, op.getLoc(), earlier, later);
  }

  /// One access of a thread. `terms` has a running total for each column in it.
  struct Step {
    Index index;
    SmallVector<Value> conditions, terms;
  };

  Step load(AffineExpr number) {
    ClampedIndex inPart = indices.clamp(number, partLength / width);
    ClampedIndex inRow = indices.clamp(part * (partLength / width) + inPart.expr, length / width);
    Step step{locate(inRow.expr * width + columnLane), {inPart.isValid, inRow.isValid}, {}};
    Value terms = indices.broadcast(kernel.elements.emit(op.getSource(), step.index));
    for (Value isValid : step.conditions)
      if (isValid)
        terms = arith::SelectOp::create(b, isValid, terms, indices.broadcast(identity));
    step.conditions.push_back(row.isValid);
    step.terms = isShared ? indices.splitLanes(terms) : SmallVector<Value>{terms};
    for (size_t column : llvm::seq<size_t>(1, step.terms.size()))
      step.terms[column] = combine(step.terms[column - 1], step.terms[column]);
    return step;
  }

  /// Gives the next carry. The steps of one warp are adjacent, so warps exchange only once.
  Value emitTrip(AffineExpr trip, Value carry) {
    int64_t group = std::min(threads, warpSize);
    AffineExpr slot = kernel.thread % threads;
    auto steps = llvm::map_to_vector<0>(llvm::seq(unroll), [&](int64_t number) {
      return load(trip * threads * unroll + (slot.floorDiv(group) * unroll + number) * group +
                  slot % group);
    });
    Value total = isShared ? identity : indices.broadcast(identity);
    for (Step &step : steps) {
      ScannedValue scanned = scanInWarp(kernel, step.terms.back(), op.getKind(), group);
      Value before = scanned.before ? combine(total, scanned.before) : total;
      for (Value &term : step.terms)
        term = combine(before, term);
      total = combine(total, scanned.total);
    }
    ScannedValue warps = scanWarps(kernel, total, op.getKind(), threads);
    Value start = warps.before ? combine(carry, warps.before) : carry;
    for (Step &step : steps)
      kernel.emitIf(step.conditions, [&] {
        for (Value &term : step.terms)
          term = combine(start, term);
        kernel.elements.supply(op, step.index, indices.joinLanes(step.terms));
        kernel.storeIf({}, kernel.computeEpilogue(op, step.index));
      });
    return combine(carry, warps.total);
  }

  KernelBuilder &kernel;
  ImplicitLocOpBuilder &b;
  IndexEmitter &indices;
  ScanOp op;
  size_t along;
  /// The shape, with a size of 1 in place of `length`.
  Shape others;
  Size length, partLength, parts;
  bool isShared;
  /// The columns in an access, the threads that share a row, and their accesses in a trip.
  int64_t width = 1, threads = 1, unroll = 1;
  ClampedIndex row;
  AffineExpr part, columnLane;
  Value identity;
};

} // namespace

void emitScanKernel(KernelBuilder &kernel, ScanOp op) { ScanEmitter(kernel, op).run(); }

} // namespace cg
