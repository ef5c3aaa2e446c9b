// The emitter for `cg.serial`. One block writes the results' first values, and then its first
// thread runs the body.

#include "Emitters.h"

using namespace mlir;

namespace cg {

void emitSerialKernel(KernelBuilder &kernel, SerialOp op) {
  constexpr int64_t threads = 256;
  IndexEmitter &indices = kernel.indices;
  kernel.beginGrid("serial", 1, threads);
  indices.beginLanes(1);
  for (auto [result, init] : llvm::zip_equal(op.getResults(), op.getInits())) {
    Size size = getNumElements(result);
    indices.emitLoop(ceilDiv(size, threads), {}, [&](AffineExpr trip, ValueRange) {
      ClampedIndex position = indices.clamp(trip * threads + kernel.thread, size);
      ElementEmitter::Scope scope(kernel.elements);
      kernel.emitIf(position.isValid, [&] {
        Index index = indices.unflatten(position.expr, getShape(result));
        kernel.storeDirectly(result, index, kernel.elements.emit(init, index));
      });
      return SmallVector<Value>();
    });
  }
  gpu::BarrierOp::create(kernel.b);
  kernel.emitIf(indices.clamp(kernel.thread, 1).isValid, [&] { kernel.elements.emitBody(op); });
}

} // namespace cg
