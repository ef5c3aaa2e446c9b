#include "KernelTable.h"
#include "cg/Analysis/Constants.h"
#include "cg/Analysis/Layout.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Passes.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_BUFFERIZE
#include "cg/Passes.h.inc"

namespace {

/// cuDNN sums the query's gradient in f32, and shared heads apart, all on padded tiles.
int64_t getBackwardAttentionBytes(ArrayRef<int64_t> query, ArrayRef<int64_t> value) {
  auto pad = [](int64_t size) { return llvm::divideCeilSigned(size, 128) * 128; };
  int64_t rows = pad(query[2]) + (query[1] == value[1] ? 0 : 2 * pad(value[2]));
  return query[0] * query[1] * rows * (pad(std::max(query[3], value[3])) + 2) * 4;
}

/// cuDNN's fast filter gradients then work on padded copies of their operands.
bool hasOddChannels(RoutineOpInterface op) {
  auto gradient = dyn_cast<ConvolutionGradientAttr>(op.getRoutine());
  return gradient && gradient.getFilter() && getShape(op->getOperand(1))[1] % 4 != 0;
}

/// Scratch bytes for a routine: enough for its faster algorithms, in proportion to its tensors.
int64_t getWorkspaceBytes(RoutineOpInterface op) {
  auto getBytes = [](Value tensor) {
    return getNumElements(tensor) * getElementBytes(getElementTypeOrSelf(tensor));
  };
  int64_t total = getBytes(op->getResult(0));
  for (Value operand : op->getOperands().take_front(2))
    total += getBytes(operand);
  int64_t bytes = 64 << 10;
  if (isa<MatmulOp>(op))
    bytes = total < (64 << 10) ? 0 : std::min<int64_t>(total, 32 << 20);
  else if (isa<ConvolutionAttr, ConvolutionGradientAttr>(op.getRoutine()))
    bytes += std::min<int64_t>(4 * total, std::max<int64_t>(total / 2, 32 << 20)) +
             (hasOddChannels(op) ? total : 0);
  else if (auto pass = dyn_cast<AttentionPassAttr>(op.getRoutine()); pass && pass.getBackward())
    bytes += getBackwardAttentionBytes(getShape(op->getOperand(0)), getShape(op->getOperand(2)));
  return llvm::divideCeilSigned(bytes, poolAlignment) * poolAlignment;
}

/// The first tensor that lives in the memory of `tensor`.
Value getFirstOccupant(Value tensor) {
  tensor = lookInside(tensor);
  auto fusion = tensor.getDefiningOp<FusionOp>();
  Value earlier =
      fusion ? fusion.getTiedOperand(cast<OpResult>(tensor).getResultNumber()) : Value();
  return earlier ? getFirstOccupant(earlier) : tensor;
}

class Bufferizer {
public:
  Bufferizer(func::FuncOp function, KernelTable &kernels)
      : function(function), kernels(kernels), outer(function.getContext()), inner(outer) {}

  LogicalResult run() {
    OwningOpRef<func::FuncOp> converted = function.cloneWithoutRegions();
    if (failed(bindBoundary(*converted)))
      return failure();
    for (Operation &op : function.front().without_terminator())
      if (failed(convertStep(op)))
        return failure();
    func::ReturnOp::create(outer, function.front().getTerminator()->getLoc());
    OpBuilder(function).insert(converted.release());
    function.erase();
    return success();
  }

private:
  /// Results become trailing arguments, in which the tensors behind them then live.
  LogicalResult bindBoundary(func::FuncOp converted) {
    Block &body = *outer.createBlock(&converted.getBody());
    SmallVector<DictionaryAttr> attributes;
    for (BlockArgument tensor : function.getArguments()) {
      NamedAttrList list(function.getArgAttrDict(tensor.getArgNumber()));
      bool onHost = list.erase(hostAttrName) != nullptr;
      list.erase(stridesAttrName);
      buffers[tensor] = body.addArgument(
          getBufferType(getTensorType(tensor), getStrides(tensor), onHost), tensor.getLoc());
      attributes.push_back(list.getDictionary(function.getContext()));
    }
    for (auto [number, tensor] : llvm::enumerate(function.front().getTerminator()->getOperands())) {
      Strides strides = getResultStrides(function, number);
      bool onHost = function.getResultAttr(number, hostAttrName) != nullptr;
      Value output =
          body.addArgument(getBufferType(getTensorType(tensor), strides, onHost), tensor.getLoc());
      attributes.push_back(outer.getDictionaryAttr({{outputAttrName, outer.getUnitAttr()}}));
      if (getNumElements(tensor) == 0)
        continue;
      std::optional<StridedView> view = getStridedView(tensor);
      if (!view || !isSameLayout(getShape(tensor), view->strides, strides) || view->offset != 0 ||
          !getFirstOccupant(view->base).getDefiningOp() ||
          isConstantLike(view->base.getDefiningOp()) ||
          !outputs.try_emplace(getFirstOccupant(view->base), output).second)
        return emitError(tensor.getLoc(),
                         "result has no layout of its own; run --cg-assign-layouts");
    }
    converted.setType(outer.getFunctionType(body.getArgumentTypes(), {}));
    converted.setAllArgAttrs(attributes);
    converted.removeResAttrsAttr();
    return success();
  }

  Value slice(Value buffer, Value tensor, ArrayRef<int64_t> strides, int64_t offset) {
    RankedTensorType type = getTensorType(tensor);
    return outer.createOrFold<SliceOp>(tensor.getLoc(),
                                       getBufferType(type, strides, isHostBuffer(buffer.getType())),
                                       buffer, offset * getElementBytes(type.getElementType()));
  }

  Value define(Value tensor, bool onHost) {
    Strides strides = getStrides(tensor);
    if (Value output = outputs.lookup(tensor))
      return buffers[tensor] = slice(output, tensor, strides, 0);
    return buffers[tensor] = AllocOp::create(outer, tensor.getLoc(),
                                             getBufferType(getTensorType(tensor), strides, onHost));
  }

  /// A constant is placed on the side that uses it.
  FailureOr<Value> getBuffer(Value tensor, bool onHost) {
    std::optional<StridedView> view = getStridedView(tensor);
    if (!view)
      return emitError(tensor.getLoc(), "view has no strides; run --cg-assign-layouts");
    Value base = buffers.lookup(lookInside(view->base));
    if (auto constant = view->base.getDefiningOp<arith::ConstantOp>()) {
      Value &placed = constants[onHost][constant.getValue()];
      if (!placed)
        placed =
            ConstantOp::create(outer, constant.getLoc(),
                               getBufferType(getTensorType(constant), getStrides(constant), onHost),
                               cast<ElementsAttr>(constant.getValue()));
      base = placed;
    }
    if (!base)
      return emitError(tensor.getLoc(), "tensor is never stored; run --cg-fuse");
    return view->base == tensor ? base : slice(base, tensor, view->strides, view->offset);
  }

  LogicalResult convertStep(Operation &op) {
    if (isConstantLike(&op) || isa<ViewOp>(op))
      return success();
    if (auto region = dyn_cast<RegionOpInterface>(op))
      return convertRegion(region);
    if (!isa<ToDeviceOp, ToHostOp>(op))
      return op.emitOpError("is outside every region; run --cg-form-captures");
    FailureOr<Value> source = getBuffer(op.getOperand(0), isa<ToDeviceOp>(op));
    if (failed(source))
      return failure();
    Value target = define(op.getResult(0), isa<ToHostOp>(op));
    if (isa<ToHostOp>(op))
      ReadBackOp::create(outer, op.getLoc(), *source, target);
    else
      UploadOp::create(outer, op.getLoc(), *source, target);
    return success();
  }

  /// Commands start out in one chain, which is right for any program.
  LogicalResult convertRegion(RegionOpInterface old) {
    bool onHost = isa<HostOp>(old);
    Operation *region = onHost ? HostOp::create(outer, old.getLoc(), TypeRange()).getOperation()
                               : CaptureOp::create(outer, old.getLoc(), TypeRange()).getOperation();
    OpBuilder::InsertionGuard guard(outer);
    outer.setInsertionPoint(region);
    inner.createBlock(&region->getRegion(0));
    SmallVector<Value> after;
    for (Operation &op : old.getBlock().without_terminator()) {
      if (isConstantLike(&op) || isa<ViewOp>(op))
        continue;
      if (failed(convertCommand(op, onHost, after)))
        return failure();
    }
    YieldOp::create(inner, old.getLoc());
    return success();
  }

  LogicalResult convertCommand(Operation &op, bool onHost, SmallVector<Value> &after) {
    if (!isa<FusionOp, RoutineOpInterface, StageOp, UpdateOp>(op))
      return op.emitOpError("is in no fusion; run --cg-fuse");
    auto fusion = dyn_cast<FusionOp>(op);
    if (fusion && !fusion.getOps<ScatterOp>().empty() && !fusion.getTied())
      return op.emitOpError("scatters into no operand; run --cg-update-in-place");
    SmallVector<Value> operands;
    for (Value tensor : op.getOperands()) {
      FailureOr<Value> buffer = getBuffer(tensor, onHost);
      if (failed(buffer))
        return failure();
      operands.push_back(*buffer);
    }
    for (OpResult tensor : op.getResults()) {
      if (Value tied = fusion ? fusion.getTiedOperand(tensor.getResultNumber()) : Value())
        buffers[tensor] = buffers.lookup(lookInside(tied));
      else
        operands.push_back(define(tensor, onHost));
    }
    if (fusion)
      after = {convertFusion(fusion, operands, after)};
    else if (auto routine = dyn_cast<RoutineOpInterface>(op))
      after = {convertRoutine(routine, operands, after)};
    else if (isa<StageOp>(op))
      after = {CopyOp::create(inner, op.getLoc(), Value(), after, operands[0], operands[1],
                              /*staged=*/true)};
    else if (operands[0] != operands[1])
      after = {CopyOp::create(inner, op.getLoc(), Value(), after, operands[1], operands[0])};
    return success();
  }

  Value convertRoutine(RoutineOpInterface op, ArrayRef<Value> operands, ValueRange after) {
    Value workspace;
    if (int64_t bytes = getWorkspaceBytes(op); bytes > 0 && isa<CaptureOp>(op->getParentOp()))
      workspace = AllocOp::create(outer, op.getLoc(), MemRefType::get({bytes}, outer.getI8Type()));
    return LibraryOp::create(inner, op.getLoc(), Value(), after, op.getRoutine(),
                             operands.take_front(op->getNumOperands()),
                             operands.take_back(op->getNumResults()), workspace);
  }

  /// A fusion that only copies or fills dense memory needs no kernel.
  Value convertToMemoryCommand(FusionOp fusion, ArrayRef<Value> operands, ValueRange after) {
    auto relayout = fusion.getBody()->getTerminator()->getOperand(0).getDefiningOp<RelayoutOp>();
    auto target = cast<MemRefType>(operands.back().getType());
    // Only kernels can overlap with their neighbours, or share a launch, which small ones need.
    constexpr int64_t fewestBytes = 1 << 20;
    if (fusion.getNumResults() != 1 || fusion.getTied() || !relayout ||
        getSpanBytes(target) < fewestBytes || !isDense(target.getShape(), getStrides(target)))
      return {};
    if (TypedAttr value = getSplatValue(relayout.getSource()); value && getFillPattern(value))
      return FillOp::create(inner, fusion.getLoc(), Value(), after, value, operands.back());
    std::optional<StridedView> view = getStridedView(relayout.getSource());
    if (!view || !isa<BlockArgument>(view->base) ||
        !isSameLayout(target.getShape(), view->strides, getStrides(target)))
      return {};
    Value source = slice(operands.front(), relayout, getStrides(target), view->offset);
    return CopyOp::create(inner, fusion.getLoc(), Value(), after, source, operands.back());
  }

  Value convertFusion(FusionOp fusion, ArrayRef<Value> operands, ValueRange after) {
    if (Value token = convertToMemoryCommand(fusion, operands, after))
      return token;
    KernelOp kernel = kernels.getOrCreate(fusion, operands);
    auto accesses = llvm::map_to_vector(llvm::seq<unsigned>(operands.size()), [&](unsigned number) {
      return static_cast<int32_t>(kernel.getAccess(number));
    });
    return LaunchOp::create(inner, fusion.getLoc(), Value(), after, SymbolRefAttr::get(kernel),
                            nullptr, nullptr, operands, inner.getDenseI32ArrayAttr(accesses),
                            /*early=*/nullptr);
  }

  func::FuncOp function;
  KernelTable &kernels;
  /// Buffers are defined in the function, and commands in its regions.
  OpBuilder outer, inner;
  DenseMap<Value, Value> buffers, outputs;
  std::array<DenseMap<Attribute, Value>, 2> constants;
};

struct Bufferize : impl::BufferizeBase<Bufferize> {
  void runOnOperation() override {
    KernelTable kernels(getOperation());
    for (func::FuncOp function : llvm::to_vector(getOperation().getOps<func::FuncOp>()))
      if (!isOnBuffers(function) && failed(Bufferizer(function, kernels).run()))
        return signalPassFailure();
  }
};

} // namespace
} // namespace cg
