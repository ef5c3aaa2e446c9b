// The emitter for scatters, which update their target in place. Each thread stores one vector of
// values, or combines one value with an atomic. If the order matters or no atomic fits, one thread
// applies in sequence all the values that may hit the same element.

#include "Emitters.h"
#include "ScalarOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace cg {

/// The atomic for the scatter's combiner, if there is one. Multiplication has none. Types narrower
/// than 32 bits use only floating-point addition, since other atomics would touch adjacent bytes.
static std::optional<LLVM::AtomicBinOp> getAtomic(ScatterOp op) {
  using enum arith::AtomicRMWKind;
  using Atomic = LLVM::AtomicBinOp;
  Type element = op.getType().getElementType();
  if (op.getCombiner() == addf)
    return Atomic::fadd;
  for (auto [kind, atomic] : {std::pair(addi, Atomic::add),
                              {maxs, Atomic::max},
                              {mins, Atomic::min},
                              {maximumf, Atomic::fmaximum},
                              {minimumf, Atomic::fminimum}})
    if (op.getCombiner() == kind && getElementBytes(element) >= 4)
      return atomic;
  return std::nullopt;
}

/// Emits a relaxed LLVM atomic. `memref.atomic_rmw` would also order other accesses, which costs
/// two fences.
static void combineAtomically(KernelBuilder &kernel, LLVM::AtomicBinOp atomic, Value buffer,
                              AffineExpr address, Value term) {
  ImplicitLocOpBuilder &b = kernel.b;
  auto pointerType = LLVM::LLVMPointerType::get(b.getContext());
  Value base = arith::IndexCastOp::create(
      b, b.getI64Type(), memref::ExtractAlignedPointerAsIndexOp::create(b, buffer));
  Value pointer = LLVM::GEPOp::create(b, pointerType, term.getType(),
                                      LLVM::IntToPtrOp::create(b, pointerType, base),
                                      kernel.indices.emit(address, 64));
  LLVM::AtomicRMWOp::create(b, atomic, pointer, term, LLVM::AtomicOrdering::monotonic, "device");
}

static void storeOneValue(KernelBuilder &kernel, ScatterOp op, const Index &target, Value value,
                          bool isSerial) {
  ElementEmitter &elements = kernel.elements;
  if (op.getCombiner() && !isSerial)
    return combineAtomically(kernel, *getAtomic(op),
                             kernel.function.getArgument(kernel.kernel.getResultBuffer(0)),
                             kernel.indices.linearize(target, kernel.getResultStrides(0)),
                             toStorage(kernel.b, value, op.getType().getElementType()));
  if (op.getCombiner())
    value = arith::getReductionOp(*op.getCombiner(), kernel.b, op.getLoc(),
                                  elements.emit(op.getTarget(), target), value);
  elements.store(0, target, value);
}

static void emitOneValue(KernelBuilder &kernel, ScatterOp op, const Index &index, bool isSerial) {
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
  Index target = kernel.indices.apply(op.getMap(), arguments);
  Value value = elements.emit(op.getValues(), index);
  kernel.emitIf(areInRange, [&] { storeOneValue(kernel, op, target, value, isSerial); });
}

void emitScatterKernel(KernelBuilder &kernel, ScatterOp op) {
  IndexEmitter &indices = kernel.indices;
  ArrayRef<Size> shape = getShape(op.getValues());
  Type element = op.getType().getElementType();
  bool isSerial = op.getOrdered() || (op.getCombiner() && !getAtomic(op));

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

  Size size = getNumElements(parallel);
  int64_t width = 1;
  for (auto [step, extent] : llvm::zip_equal(steps, parallel))
    if (step == 1 && !op.getCombiner())
      width =
          getCommonDivisor(std::min<int64_t>(8, vectorBytes / getElementBytes(element)), extent);
  int64_t threads = std::min<int64_t>(ceilDiv((size / width).max(), warpSize), 4) * warpSize;
  kernel.beginGrid("scatter", ceilDiv(size / width, threads), threads);
  AffineExpr lane = indices.beginLanes(width);
  ClampedIndex vector = indices.clamp(kernel.block * threads + kernel.thread, size / width);
  kernel.emitIf(vector.isValid, [&] {
    Index own = indices.unflattenInMemoryOrder(vector.expr * width + lane, parallel, steps);
    indices.emitLoop(getNumElements(serial), {}, [&](AffineExpr trip, ValueRange) {
      ElementEmitter::Scope scope(kernel.elements);
      Index index = indices.unflatten(trip, serial);
      for (auto [expr, offset] : llvm::zip_equal(index, own))
        expr = indices.simplify(expr + offset);
      emitOneValue(kernel, op, index, isSerial);
      return SmallVector<Value>();
    });
  });
}

} // namespace cg
