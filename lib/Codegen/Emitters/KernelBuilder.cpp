#include "KernelBuilder.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace cg {

KernelBuilder::KernelBuilder(KernelOp kernel, gpu::GPUFuncOp function, Chip chip)
    : kernel(kernel), function(function), chip(chip),
      b(ImplicitLocOpBuilder::atBlockEnd(kernel.getLoc(), &function.front())), indices(b, function),
      elements(b, indices, kernel, function.getArguments()) {}

Strides KernelBuilder::getResultStrides(unsigned result) {
  return getStrides(kernel.getBufferType(kernel.getResultBuffer(result)));
}

int64_t KernelBuilder::chooseWidth(Size size) {
  int64_t narrowest = 8, widest = 1;
  for (MemRefType type : kernel.getBufferTypes()) {
    int64_t bytes = getElementBytes(type.getElementType());
    // Small buffers, such as a broadcast bias, add too little traffic to matter.
    if (getNumElements(getShape(type)).hint() * 2 >= size.hint()) {
      narrowest = std::min(narrowest, bytes);
      widest = std::max(widest, bytes);
    }
  }
  if (narrowest > widest)
    return 4;
  // Take at most 32 bytes of the widest type: beyond that, adjacent threads access addresses too
  // far apart to coalesce well.
  return std::min(vectorBytes / narrowest, 2 * vectorBytes / widest);
}

void KernelBuilder::beginGrid(StringRef emitter, Size blockCount, int64_t threadCount) {
  blocks = blockCount;
  threads = threadCount;
  function->setAttr(emitterAttrName, b.getStringAttr(emitter));
  function.setKnownBlockSize(ArrayRef<int32_t>{static_cast<int32_t>(threads), 1, 1});
  auto bind = [&](Value id, Size size) {
    return indices.bind(arith::IndexCastOp::create(b, b.getI32Type(), id), size);
  };
  block = bind(gpu::BlockIdOp::create(b, gpu::Dimension::x), blocks);
  thread = bind(gpu::ThreadIdOp::create(b, gpu::Dimension::x), threads);
}

void KernelBuilder::formClusters(int64_t count) {
  clusterBlocks = count;
  if (count == 1)
    return;
  function->setAttr(clusterAttrName, b.getI64IntegerAttr(count));
  // A block idles while it waits for its cluster, so leave registers for a second one.
  if (threads <= Chip::maxHoldingThreads)
    setResidentBlocks(2);
}

void KernelBuilder::setResidentBlocks(int32_t count) {
  function->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(), b.getI32IntegerAttr(count));
}

Value KernelBuilder::getPointer(Value buffer, AffineExpr address) {
  // The cast gives the buffer's descriptor, and vanishes when the kernel is lowered. Unlike a cast
  // through an integer, it lets LLVM and the host device see which buffer the pointer is in.
  bool isShared = cast<MemRefType>(buffer.getType()).getMemorySpace() != nullptr;
  Type pointer = LLVM::LLVMPointerType::get(b.getContext(), isShared ? 3 : 0), i64 = b.getI64Type();
  Type sizes = LLVM::LLVMArrayType::get(i64, 1);
  Type descriptor =
      LLVM::LLVMStructType::getLiteral(b.getContext(), {pointer, pointer, i64, sizes, sizes});
  Value base = LLVM::ExtractValueOp::create(
      b, UnrealizedConversionCastOp::create(b, descriptor, buffer).getResult(0), 1);
  Value offset = arith::IndexCastOp::create(b, i64, indices.emitOffset(indices.simplify(address)));
  return LLVM::GEPOp::create(b, pointer, getElementTypeOrSelf(buffer), base, offset);
}

Value KernelBuilder::addShared(Type element, int64_t size, int64_t alignment) {
  auto space = gpu::AddressSpaceAttr::get(b.getContext(), gpu::AddressSpace::Workgroup);
  Value buffer = function.addWorkgroupAttribution(
      MemRefType::get({size}, element, AffineMap(), space), b.getLoc());
  function.setWorkgroupAttributionAttr(function.getNumWorkgroupAttributions() - 1,
                                       b.getStringAttr("llvm.align"),
                                       b.getI64IntegerAttr(alignment));
  return buffer;
}

SmallVector<PendingStore> KernelBuilder::computeResults(Size size, AffineExpr position,
                                                        Value except) {
  SmallVector<PendingStore> stores;
  for (auto [number, result] : llvm::enumerate(getResults())) {
    if (getNumElements(result) != size || result == except)
      continue;
    Index index = indices.unflatten(position, getShape(result));
    stores.emplace_back(number, index, elements.emit(result, index));
  }
  return stores;
}

SmallVector<PendingStore> KernelBuilder::computeEpilogue(Value result, ArrayRef<AffineExpr> index) {
  return computeResults(getNumElements(result), indices.flatten(index, getShape(result)),
                        result.getDefiningOp<CooperativeOpInterface>().getSummary());
}

void KernelBuilder::storeDirectly(Value tensor, ArrayRef<AffineExpr> index, Value element) {
  for (auto [number, result] : llvm::enumerate(getResults()))
    if (result == tensor)
      elements.store(number, index, element);
}

AffineExpr KernelBuilder::getPositionInStoreOrder(AffineExpr offset) {
  ArrayRef<Size> shape = getShape(getResults().front());
  return indices.flatten(indices.unflattenInMemoryOrder(offset, shape, getResultStrides(0)), shape);
}

void KernelBuilder::storeIf(ArrayRef<Value> conditions, ArrayRef<PendingStore> stores) {
  if (stores.empty())
    return;
  emitIf(conditions, [&] {
    for (const PendingStore &store : stores)
      elements.store(store.result, store.index, store.element);
  });
}

void KernelBuilder::emitIf(ArrayRef<Value> conditions, function_ref<void()> body) {
  Value all;
  for (Value condition : conditions)
    if (condition)
      all = all ? arith::AndIOp::create(b, all, condition) : condition;
  if (!all)
    return body();
  auto branch = scf::IfOp::create(b, all, /*withElseRegion=*/false);
  OpBuilder::InsertionGuard guard(b);
  ElementEmitter::Scope scope(elements);
  b.setInsertionPointToStart(branch.thenBlock());
  body();
}

Value KernelBuilder::emitIfElse(Value condition, Value otherwise, function_ref<Value()> body) {
  return emitIfElse(condition, ArrayRef(otherwise), [&] { return SmallVector<Value>{body()}; })[0];
}

SmallVector<Value> KernelBuilder::emitIfElse(Value condition, ArrayRef<Value> otherwise,
                                             function_ref<SmallVector<Value>()> body) {
  auto branch =
      scf::IfOp::create(b, ValueRange(otherwise).getTypes(), condition, /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  ElementEmitter::Scope scope(elements);
  b.setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(b, body());
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, otherwise);
  return branch.getResults();
}

} // namespace cg
