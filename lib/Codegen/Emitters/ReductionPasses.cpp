// The part of a reduction kernel that the row and column emitters share. A pass reads a row once,
// and computes every reduction whose inputs are ready. A softmax takes two, and then stores its
// results.

#include "Emitters.h"
#include "ScalarOps.h"
#include "cg/Analysis/Inputs.h"
#include "cg/Analysis/Reductions.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace cg {
namespace {

/// The kernel's reductions of one shape, grouped so that each pass depends only on earlier ones.
struct Passes {
  Passes(KernelBuilder &kernel, const ReductionShape &shape) {
    DenseMap<Value, size_t> passesNeeded;
    for (Operation &op : kernel.kernel.getBody()->without_terminator()) {
      size_t needed = 0;
      for (Value input : getTensorInputs(&op))
        needed = std::max(needed, passesNeeded.lookup(input));
      auto reduce = dyn_cast<ReduceOp>(op);
      if (reduce && ReductionShape(reduce).rows == shape.rows &&
          ReductionShape(reduce).columns == shape.columns) {
        list.resize(std::max(list.size(), needed + 1));
        list[needed++].push_back(reduce);
      }
      for (Value result : op.getResults())
        passesNeeded[result] = needed;
    }
    if (llvm::any_of(kernel.getResults(), [&](Value result) {
          return getNumElements(result) == shape.rows * shape.columns &&
                 passesNeeded.lookup(result) == list.size();
        }))
      list.emplace_back();
  }

  /// The last one also stores the results that are as large as the source. It may do nothing else.
  SmallVector<SmallVector<ReduceOp>> list;
};

class ReductionPasses {
public:
  ReductionPasses(KernelBuilder &kernel, const ReductionShape &shape, const RowSharing &sharing)
      : kernel(kernel), b(kernel.b), indices(kernel.indices), shape(shape), sharing(sharing),
        vectors(shape.columns / sharing.width) {
    if (sharing.peeledStart)
      peel();
    int64_t steps = ceilDiv(vectors.max(), sharing.threads),
            stride = sharing.threads * sharing.unroll;
    if (steps <= sharing.unroll && vectors.min() > 0) {
      lastTrip = getColumns(indices.getConstant(0), steps);
    } else if (vectors.isConstant()) {
      loopedTrips = vectors / stride;
      lastTrip =
          getColumns(indices.getConstant(loopedTrips), steps - loopedTrips.hint() * sharing.unroll);
    } else {
      loopedTrips = ceilDiv(vectors, stride);
    }
  }

  SmallVector<ClampedIndex> run() {
    Passes passes(kernel, shape);
    for (const auto &pass : passes.list)
      emitPass(pass, /*stores=*/&pass == &passes.list.back());
    AffineExpr position =
        indices.flatten(shape.getResultIndex(indices, sharing.row.expr), getShape(shape.op));
    kernel.storeIf({sharing.row.isValid, indices.clamp(sharing.slot, 1).isValid},
                   kernel.computeResults(shape.rows, position));
    return lastTrip;
  }

  void emitPass(ArrayRef<ReduceOp> pass, bool stores) {
    auto emitTrip = [&](ArrayRef<ClampedIndex> columns, SmallVector<Value> totals) {
      for (ClampedIndex column : columns)
        for (auto [op, total] : llvm::zip_equal(pass, totals))
          total = accumulate(op, total, column);
      if (stores)
        storeColumns(columns);
      return totals;
    };
    SmallVector<Value> totals = forEachTrip(
        llvm::map_to_vector(pass, [&](ReduceOp op) { return emitIdentity(op); }), emitTrip);
    for (auto [reduction, total] : llvm::zip_equal(pass, totals))
      if (ReduceOp op = reduction; sharing.width > 1)
        total = combineLanes(total, op.getKind());
    if (edge) {
      indices.beginLanes(1);
      totals = emitTrip(*edge, totals);
      indices.resumeLanes(sharing.lane, sharing.width);
    }
    for (auto [reduction, total] : llvm::zip_equal(pass, totals)) {
      ReduceOp op = reduction;
      kernel.elements.supply(op, ReductionShape(op).getResultIndex(indices, sharing.row.expr),
                             sharing.combine(total, op.getKind()));
    }
  }

private:
  Value emitIdentity(ReduceOp op) {
    return indices.broadcast(
        emitConstant(b, getIdentity(op.getKind(), op.getType().getElementType())));
  }

  Value accumulate(ReduceOp op, Value total, ClampedIndex column) {
    Index index = ReductionShape(op).getSourceIndex(indices, sharing.row.expr, column.expr);
    Value term = indices.broadcast(kernel.elements.emit(op.getSource(), index));
    b.setLoc(op.getLoc());
    if (column.isValid)
      term = arith::SelectOp::create(b, column.isValid, term, emitIdentity(op));
    return arith::getReductionOp(op.getKind(), b, op.getLoc(), total, term);
  }

  void storeColumns(ArrayRef<ClampedIndex> columns) {
    auto stores = llvm::map_to_vector(columns, [&](ClampedIndex column) {
      Index index = shape.getSourceIndex(indices, sharing.row.expr, column.expr);
      return kernel.computeResults(shape.rows * shape.columns,
                                   indices.flatten(index, getShape(shape.op.getSource())));
    });
    for (auto [column, pending] : llvm::zip_equal(columns, stores))
      kernel.storeIf({sharing.row.isValid, column.isValid}, pending);
  }

  unsigned getColumnBits() const { return shape.columns.max() <= INT32_MAX ? 32 : 64; }

  /// Every row gets as many vectors as fit however it is aligned. That leaves fewer than two
  /// vectors' worth of elements at its edges, and one thread takes each.
  void peel() {
    vectors = maximum(shape.columns - (sharing.width - 1), 0) / sharing.width;
    head = indices.simplify(-sharing.peeledStart % sharing.width);
    ClampedIndex number = indices.clamp(sharing.slot, shape.columns - vectors * sharing.width);
    Value column = arith::SelectOp::create(
        b, indices.emitIsNonNegative(number.expr - head),
        indices.emit(number.expr + vectors * sharing.width, getColumnBits()),
        indices.emit(number.expr, getColumnBits()));
    edge = {indices.bind(column, shape.columns), number.isValid};
  }

  /// This thread's columns in one iteration. Those past the end of the row are clamped to the last
  /// vector, so that no load needs a branch; `accumulate` replaces their terms by the identity.
  SmallVector<ClampedIndex> getColumns(AffineExpr trip, int64_t steps) {
    return llvm::map_to_vector(llvm::seq(steps), [&](int64_t step) {
      ClampedIndex vector =
          indices.clamp((trip * sharing.unroll + step) * sharing.threads + sharing.slot, vectors);
      AffineExpr first = vector.expr * sharing.width;
      if (head) {
        // As a variable of its own, it is known to lie in the row.
        first = indices.bind(indices.emit(first + head, getColumnBits()),
                             shape.columns - (sharing.width - 1));
        indices.assumeMultiple(sharing.peeledStart + first, sharing.width);
      }
      return ClampedIndex{first + sharing.lane, vector.isValid};
    });
  }

  SmallVector<Value>
  forEachTrip(ValueRange inits,
              function_ref<SmallVector<Value>(ArrayRef<ClampedIndex>, ValueRange)> body) {
    if (loopedTrips == 0)
      return body(lastTrip, inits);
    auto emitTrip = [&](ArrayRef<ClampedIndex> columns, ValueRange carried) {
      ElementEmitter::Scope scope(kernel.elements);
      return body(columns, carried);
    };
    SmallVector<Value> carried =
        indices.emitLoop(loopedTrips, inits, [&](AffineExpr trip, ValueRange values) {
          return emitTrip(getColumns(trip, sharing.unroll), values);
        });
    return emitTrip(lastTrip, carried);
  }

  Value combineLanes(Value partial, arith::AtomicRMWKind kind) {
    SmallVector<Value> lanes = indices.splitLanes(partial);
    for (size_t half = lanes.size() / 2; half > 0; half /= 2)
      for (size_t i : llvm::seq(half))
        lanes[i] = arith::getReductionOp(kind, b, b.getLoc(), lanes[i], lanes[i + half]);
    return lanes.front();
  }

  KernelBuilder &kernel;
  ImplicitLocOpBuilder &b;
  IndexEmitter &indices;
  const ReductionShape &shape;
  const RowSharing &sharing;
  Size vectors;
  /// The loop runs only full iterations, which need no clamping. `lastTrip` has the remaining
  /// columns. If the row's length is symbolic, the loop takes them all, and clamps.
  Size loopedTrips;
  SmallVector<ClampedIndex> lastTrip;
  /// In a peeled row: the columns before the first vector, and this thread's single column.
  AffineExpr head;
  std::optional<ClampedIndex> edge;
};

} // namespace

bool readsRowsAgain(KernelBuilder &kernel, const ReductionShape &shape) {
  return Passes(kernel, shape).list.size() > 1;
}

SmallVector<ClampedIndex> emitReductionPasses(KernelBuilder &kernel, const ReductionShape &shape,
                                              const RowSharing &sharing) {
  return ReductionPasses(kernel, shape, sharing).run();
}

static auto getRepeatedReductions(KernelBuilder &kernel) {
  return llvm::filter_to_vector(kernel.kernel.getOps<ReduceOp>(), isRepeatableReduction);
}

int64_t getRepeatedWidth(KernelBuilder &kernel, int64_t width) {
  for (ReduceOp op : getRepeatedReductions(kernel))
    width = getCommonDivisor(width, getNumElements(op.getSource()));
  return width;
}

void emitRepeatedReductions(KernelBuilder &kernel, AffineExpr lane) {
  constexpr int64_t maxUnroll = 8;
  auto combine = [&](Value partial, arith::AtomicRMWKind kind) {
    return combineInBlock(kernel, partial, kind, kernel.threads);
  };
  int64_t width = kernel.indices.getWidth();
  for (ReduceOp op : getRepeatedReductions(kernel)) {
    ReductionShape shape(op);
    int64_t unroll = std::min(ceilDiv(shape.columns.max() / width, kernel.threads), maxUnroll);
    ClampedIndex row{kernel.indices.getConstant(0), nullptr};
    RowSharing sharing{row, kernel.thread, kernel.threads, width, lane, unroll, combine};
    ReductionPasses(kernel, shape, sharing).emitPass(op, /*stores=*/false);
  }
}

} // namespace cg
