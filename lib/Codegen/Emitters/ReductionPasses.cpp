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

/// Groups the kernel's reductions of `shape` into passes, each of which depends only on earlier
/// ones.
SmallVector<SmallVector<ReduceOp>> groupIntoPasses(KernelOp kernel, const ReductionShape &shape) {
  SmallVector<SmallVector<ReduceOp>> passes;
  DenseMap<Value, size_t> passesNeeded;
  for (Operation &op : kernel.getBody()->without_terminator()) {
    size_t needed = 0;
    for (Value input : getTensorInputs(&op))
      needed = std::max(needed, passesNeeded.lookup(input));
    auto reduce = dyn_cast<ReduceOp>(op);
    if (reduce && ReductionShape(reduce).rows == shape.rows &&
        ReductionShape(reduce).columns == shape.columns) {
      passes.resize(std::max(passes.size(), needed + 1));
      passes[needed++].push_back(reduce);
    }
    for (Value result : op.getResults())
      passesNeeded[result] = needed;
  }
  return passes;
}

class ReductionPasses {
public:
  ReductionPasses(KernelBuilder &kernel, const ReductionShape &shape, const RowSharing &sharing)
      : kernel(kernel), b(kernel.b), indices(kernel.indices), shape(shape), sharing(sharing),
        vectors(shape.columns / sharing.width) {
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

  void run() {
    for (ArrayRef<ReduceOp> pass : groupIntoPasses(kernel.kernel, shape))
      reduce(pass);

    AffineExpr row = sharing.row.expr;
    Size size = shape.rows * shape.columns;
    if (llvm::any_of(kernel.getResults(), [&](Value v) { return getNumElements(v) == size; }))
      forEachTrip({}, [&](ArrayRef<ClampedIndex> columns, ValueRange) {
        auto stores = llvm::map_to_vector(columns, [&](ClampedIndex column) {
          Index index = shape.getSourceIndex(indices, row, column.expr);
          return kernel.computeResults(size,
                                       indices.flatten(index, getShape(shape.op.getSource())));
        });
        for (auto [column, pending] : llvm::zip_equal(columns, stores))
          kernel.storeIf({sharing.row.isValid, column.isValid}, pending);
        return SmallVector<Value>();
      });
    AffineExpr position = indices.flatten(shape.getResultIndex(indices, row), getShape(shape.op));
    kernel.storeIf({sharing.row.isValid, indices.clamp(sharing.slot, 1).isValid},
                   kernel.computeResults(shape.rows, position));
  }

  void reduce(ArrayRef<ReduceOp> pass) {
    auto identities = llvm::map_to_vector(pass, [&](ReduceOp op) {
      return indices.broadcast(
          emitConstant(b, getIdentity(op.getKind(), op.getType().getElementType())));
    });
    auto accumulate = [&](ArrayRef<ClampedIndex> columns, SmallVector<Value> totals) {
      for (ClampedIndex column : columns) {
        for (auto [reduction, total, identity] : llvm::zip_equal(pass, totals, identities)) {
          ReduceOp op = reduction;
          Index index = ReductionShape(op).getSourceIndex(indices, sharing.row.expr, column.expr);
          Value term = indices.broadcast(kernel.elements.emit(op.getSource(), index));
          b.setLoc(op.getLoc());
          if (column.isValid)
            term = arith::SelectOp::create(b, column.isValid, term, identity);
          total = arith::getReductionOp(op.getKind(), b, op.getLoc(), total, term);
        }
      }
      return totals;
    };
    SmallVector<Value> totals = forEachTrip(identities, accumulate);
    for (auto [reduction, total] : llvm::zip_equal(pass, totals)) {
      ReduceOp op = reduction;
      if (sharing.width > 1)
        total = combineLanes(total, op.getKind());
      kernel.elements.supply(op, ReductionShape(op).getResultIndex(indices, sharing.row.expr),
                             sharing.combine(total, op.getKind()));
    }
  }

private:
  /// This thread's columns in one iteration. Those past the end of the row are clamped to the last
  /// vector, so that no load needs a branch; `reduce` replaces their terms by the identity.
  SmallVector<ClampedIndex> getColumns(AffineExpr trip, int64_t steps) {
    return llvm::map_to_vector(llvm::seq(steps), [&](int64_t step) {
      ClampedIndex vector =
          indices.clamp((trip * sharing.unroll + step) * sharing.threads + sharing.slot, vectors);
      return ClampedIndex{vector.expr * sharing.width + sharing.lane, vector.isValid};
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
    SmallVector<Value> lanes;
    indices.forEachLane([&] { lanes.push_back(indices.inActiveLane(partial)); });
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
};

} // namespace

void emitReductionPasses(KernelBuilder &kernel, const ReductionShape &shape,
                         const RowSharing &sharing) {
  ReductionPasses(kernel, shape, sharing).run();
}

void emitReduction(KernelBuilder &kernel, const ReductionShape &shape, const RowSharing &sharing) {
  ReductionPasses(kernel, shape, sharing).reduce(shape.op);
}

} // namespace cg
