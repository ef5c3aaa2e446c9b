// The emitter for scatters, which update their target in place. Each thread stores vectors of
// values, or combines them with atomics. If the order matters or no atomic fits, one thread
// applies in sequence all the values that may hit the same element.

#include "Emitters.h"
#include "ScalarOps.h"
#include "cg/Analysis/Layout.h"
#include "cg/Analysis/Reductions.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace cg {

static LLVM::AtomicBinOp getAtomic(ScatterOp op) {
  using enum arith::AtomicRMWKind;
  using Atomic = LLVM::AtomicBinOp;
  for (auto [kind, atomic] : {std::pair(addf, Atomic::fadd),
                              {addi, Atomic::add},
                              {maxs, Atomic::max},
                              {mins, Atomic::min},
                              {maximumf, Atomic::fmaximum},
                              {minimumf, Atomic::fminimum}})
    if (op.getCombiner() == kind)
      return atomic;
  llvm_unreachable("a scatter without an atomic is serial");
}

/// Emits relaxed LLVM atomics, one for a whole vector if its addresses are consecutive and aligned.
/// `memref.atomic_rmw` would also order other accesses, which costs two fences.
static void combineAtomically(KernelBuilder &kernel, ScatterOp op, AffineExpr address, Value term) {
  IndexEmitter &indices = kernel.indices;
  unsigned number = kernel.kernel.getResultBuffer(0);
  Value buffer = kernel.function.getArgument(number);
  auto emitAtomic = [&](AffineExpr first, Value value) {
    LLVM::AtomicRMWOp::create(kernel.b, getAtomic(op), kernel.getPointer(buffer, first), value,
                              LLVM::AtomicOrdering::monotonic, "device");
  };
  AffineExpr base = indices.getConsecutiveBase(address);
  if (base && kernel.elements.getAlignmentAt(buffer, kernel.kernel.getAlignments()[number], base) >=
                  indices.getWidth() * getElementBytes(getElementTypeOrSelf(buffer)))
    emitAtomic(base, indices.broadcast(term));
  else
    indices.forEachLane([&] { emitAtomic(address, indices.inActiveLane(term)); });
}

namespace {

/// A value and its place. All of a thread's are loaded before the first is stored.
struct Update {
  Index target;
  Value value;
  SmallVector<Value> conditions;
};

} // namespace

static Update loadUpdate(KernelBuilder &kernel, ScatterOp op, const Index &index) {
  ElementEmitter &elements = kernel.elements;
  Index arguments = index;
  SmallVector<Value> areInRange;
  for (auto [tensor, limit] : llvm::zip_equal(op.getIndices(), op.getLimits())) {
    Value chosen = elements.emit(tensor, index);
    kernel.b.setLoc(op.getLoc());
    ClampedIndex checked = elements.bindChecked(chosen, limit, "a dimension");
    arguments.push_back(checked.expr);
    areInRange.push_back(checked.isValid);
  }
  return {kernel.indices.apply(op.getMap(), arguments), elements.emit(op.getValues(), index),
          areInRange};
}

static void apply(KernelBuilder &kernel, ScatterOp op, const Update &update, bool isSerial) {
  ElementEmitter &elements = kernel.elements;
  kernel.emitIf(update.conditions, [&] {
    if (op.getCombiner() && !isSerial)
      return combineAtomically(kernel, op,
                               kernel.indices.linearize(update.target, kernel.getResultStrides(0)),
                               toStorage(kernel.b, update.value, op.getType().getElementType()));
    Value value = update.value;
    if (op.getCombiner())
      value = arith::getReductionOp(*op.getCombiner(), kernel.b, op.getLoc(),
                                    elements.emit(op.getTarget(), update.target), value);
    elements.store(0, update.target, value);
  });
}

void emitUpdates(KernelBuilder &kernel, ScatterOp op, ArrayRef<Index> places) {
  for (const Update &update : llvm::map_to_vector<0>(
           places, [&](const Index &index) { return loadUpdate(kernel, op, index); }))
    apply(kernel, op, update, /*isSerial=*/false);
}

void emitScatterKernel(KernelBuilder &kernel, ScatterOp op) {
  IndexEmitter &indices = kernel.indices;
  ArrayRef<Size> shape = getShape(op.getValues());
  Type element = op.getType().getElementType();
  bool isSerial = op.getOrdered() || (op.getCombiner() && !hasAtomic(*op.getCombiner(), element));

  // Order the dimensions by their stride in the target, so that stores coalesce. Along a dimension
  // that the map does not use, only the indices separate the values, and they may collide. Such
  // dimensions go outermost, or into the serial loop.
  IndexSpace space(op.getContext());
  Index variables =
      space.addVariables(llvm::to_vector(llvm::concat<const Size>(shape, op.getLimits())));
  AffineExpr address =
      space.linearize(space.apply(op.getMap(), variables), kernel.getResultStrides(0));
  Shape parallel(shape), serial(shape.size(), 1), steps;
  for (size_t dimension : llvm::seq(shape.size())) {
    bool collides = !address.isFunctionOfDim(dimension);
    steps.push_back(collides ? maxSpan
                             : std::abs(space.getFirstStep(address, variables[dimension])));
    if (collides && isSerial)
      std::swap(parallel[dimension], serial[dimension]);
  }

  int64_t width = 1;
  bool isContiguous = false,
       takesVectors = !op.getCombiner() || (!isSerial && element.isF32() &&
                                            op.getCombiner() == arith::AtomicRMWKind::addf);
  for (auto [step, extent] : llvm::zip_equal(steps, parallel)) {
    isContiguous |= step == 1;
    if (step == 1 && takesVectors)
      width =
          getCommonDivisor(std::min<int64_t>(8, vectorBytes / getElementBytes(element)), extent);
  }
  // If no order coalesces the stores, this one coalesces the loads.
  if (!isContiguous)
    steps = getApparentStrides(op.getValues());
  if (!isContiguous && llvm::is_contained(steps, 0))
    steps = getRowMajorStrides(shape);

  Size vectors = getNumElements(parallel) / width;
  int64_t threads = std::min<int64_t>(ceilDiv(vectors.max(), warpSize), 4) * warpSize;
  // A value waits for its index, so a thread needs several in flight.
  int64_t unroll = !isSerial && vectors.hint() >= 8 * kernel.chip.getSaturatingThreads() ? 4 : 1;
  kernel.beginGrid("scatter", ceilDiv(vectors, threads * unroll), threads);
  AffineExpr lane = indices.beginLanes(width);
  indices.emitLoop(getNumElements(serial), {}, [&](AffineExpr trip, ValueRange) {
    ElementEmitter::Scope scope(kernel.elements);
    auto updates = llvm::map_to_vector<0>(llvm::seq(unroll), [&](int64_t step) {
      ClampedIndex vector =
          indices.clamp((kernel.block * unroll + step) * threads + kernel.thread, vectors);
      Index index = indices.unflattenInMemoryOrder(vector.expr * width + lane, parallel, steps);
      for (auto [expr, offset] : llvm::zip_equal(index, indices.unflatten(trip, serial)))
        expr = indices.simplify(expr + offset);
      Update update = loadUpdate(kernel, op, index);
      update.conditions.push_back(vector.isValid);
      return update;
    });
    for (const Update &update : updates)
      apply(kernel, op, update, isSerial);
    return SmallVector<Value>();
  });
}

} // namespace cg
