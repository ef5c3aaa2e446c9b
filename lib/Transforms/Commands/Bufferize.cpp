#include "Concatenations.h"
#include "KernelTable.h"
#include "cg/Analysis/Constants.h"
#include "cg/Analysis/Layout.h"
#include "cg/Analysis/Libraries.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Passes.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_BUFFERIZE
#include "cg/Passes.h.inc"

namespace {

/// Converts a function that `verifyFused` accepts.
class Bufferizer {
public:
  Bufferizer(func::FuncOp function, KernelTable &kernels)
      : function(function), kernels(kernels), concatenations(function),
        outer(function.getContext()), inner(outer) {}

  void run() {
    OwningOpRef<func::FuncOp> converted = function.cloneWithoutRegions();
    bindBoundary(*converted);
    for (Operation &op : function.front().without_terminator())
      convertStep(op);
    func::ReturnOp::create(outer, function.front().getTerminator()->getLoc());
    OpBuilder(function).insert(converted.release());
    function.erase();
  }

private:
  /// Turns the results into trailing output arguments. The tensors behind them are computed
  /// straight into those.
  void bindBoundary(func::FuncOp converted) {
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
      NamedAttrList list;
      list.set(outputAttrName, outer.getUnitAttr());
      for (StringRef name : {complexAttrName, unsignedAttrName, scratchAttrName})
        if (Attribute mark = function.getResultAttr(number, name))
          list.set(name, mark);
      attributes.push_back(list.getDictionary(function.getContext()));
      if (getNumElements(tensor) != 0)
        outputs[getFirstOccupant(getStridedView(tensor)->base)] = output;
    }
    converted.setType(outer.getFunctionType(body.getArgumentTypes(), {}));
    converted.setAllArgAttrs(attributes);
    converted.removeResAttrsAttr();
  }

  Value slice(Value buffer, Value tensor, ArrayRef<Size> strides, Size offset) {
    RankedTensorType type = getTensorType(tensor);
    return outer.createOrFold<SliceOp>(tensor.getLoc(),
                                       getBufferType(type, strides, isHostBuffer(buffer.getType())),
                                       buffer, offset * getElementBytes(type.getElementType()));
  }

  Value define(Value tensor, bool onHost) {
    if (auto joined = concatenations.places.find(tensor); joined != concatenations.places.end()) {
      const auto &[base, offset, strides] = joined->second;
      Value whole = buffers.contains(base) ? buffers[base] : define(base, onHost);
      return buffers[tensor] = slice(whole, tensor, strides, offset);
    }
    Strides strides = getStrides(tensor);
    if (Value output = outputs.lookup(tensor))
      return buffers[tensor] = slice(output, tensor, strides, 0);
    return buffers[tensor] = AllocOp::create(outer, tensor.getLoc(),
                                             getBufferType(getTensorType(tensor), strides, onHost));
  }

  /// A constant is placed on the side that uses it.
  Value getBuffer(Value tensor, bool onHost) {
    std::optional<StridedView> view = getStridedView(tensor);
    Value base = buffers.lookup(lookInside(view->base));
    if (auto constant = view->base.getDefiningOp<arith::ConstantOp>()) {
      Value &placed = constants[onHost][constant.getValue()];
      if (!placed)
        placed =
            ConstantOp::create(outer, constant.getLoc(),
                               getBufferType(getTensorType(constant), getStrides(constant), onHost),
                               cast<ElementsAttr>(constant.getValue()));
      base = placed;
    } else if (!base) {
      // A tensor without elements need not have been computed.
      base = define(view->base, onHost);
    }
    return view->base == tensor ? base : slice(base, tensor, view->strides, view->offset);
  }

  void convertStep(Operation &op) {
    if (isConstantLike(&op) || isa<ViewOp>(op))
      return;
    if (auto region = dyn_cast<RegionOpInterface>(op))
      return convertRegion(region);
    if (auto call = dyn_cast<ForeignCallOp>(op)) {
      convertCall(call, {});
      return;
    }
    Value source = getBuffer(op.getOperand(0), isa<ToDeviceOp>(op));
    Value target = define(op.getResult(0), isa<ToHostOp>(op));
    if (isa<ToHostOp>(op))
      ReadBackOp::create(outer, op.getLoc(), source, target);
    else
      UploadOp::create(outer, op.getLoc(), source, target);
  }

  /// Commands start out in one chain, which is right for any program.
  void convertRegion(RegionOpInterface old) {
    bool onHost = isa<HostOp>(old);
    Operation *region = onHost ? HostOp::create(outer, old.getLoc(), TypeRange()).getOperation()
                               : CaptureOp::create(outer, old.getLoc(), TypeRange()).getOperation();
    OpBuilder::InsertionGuard guard(outer);
    outer.setInsertionPoint(region);
    inner.createBlock(&region->getRegion(0));
    SmallVector<Value> after;
    for (Operation &op : old.getBlock().without_terminator())
      if (!isConstantLike(&op) && !isa<ViewOp>(op) && !concatenations.needless.contains(&op))
        convertCommand(op, onHost, after);
    YieldOp::create(inner, old.getLoc());
  }

  void convertCommand(Operation &op, bool onHost, SmallVector<Value> &after) {
    if (auto call = dyn_cast<ForeignCallOp>(op)) {
      after = {convertCall(call, after)};
      return;
    }
    auto operands = llvm::map_to_vector(op.getOperands(),
                                        [&](Value tensor) { return getBuffer(tensor, onHost); });
    for (OpResult tensor : op.getResults()) {
      if (Value tied = getOverwritten(tensor))
        buffers[tensor] = buffers.lookup(lookInside(tied));
      else
        operands.push_back(define(tensor, onHost));
    }
    if (auto fusion = dyn_cast<FusionOp>(op))
      after = {convertFusion(fusion, operands, after)};
    else if (auto routine = dyn_cast<RoutineOpInterface>(op))
      after = {convertLibraryCall(routine, operands, after)};
    else if (auto control = dyn_cast<ControlOpInterface>(op))
      after = {convertControl(control, operands, after)};
    else if (isa<StageOp>(op))
      after = {CopyOp::create(inner, op.getLoc(), Value(), after, operands[0], operands[1],
                              /*staged=*/true)};
    else if (operands[0] != operands[1])
      after = {CopyOp::create(inner, op.getLoc(), Value(), after, operands[1], operands[0])};
  }

  /// Gives the token, if the call becomes a command.
  Value convertCall(ForeignCallOp op, ValueRange after) {
    SmallVector<Value> used;
    SmallVector<int32_t> accesses;
    auto use = [&](Value buffer, Access access) {
      used.push_back(buffer);
      accesses.push_back(static_cast<int32_t>(access));
      return std::ssize(used) - 1;
    };
    for (OpOperand &input : op->getOpOperands())
      use(getBuffer(input.get(), op.isOnHost(input)), Access::Read);
    auto passes = llvm::to_vector(llvm::seq(std::ssize(op.getInputs())));
    for (OpResult result : op->getResults()) {
      if (getOverwritten(result)) {
        passes.push_back(op.getUpdated(result)->getOperandNumber());
        buffers[result] = used[passes.back()];
        accesses[passes.back()] = static_cast<int32_t>(Access::ReadWrite);
      } else {
        passes.push_back(use(define(result, op.isOnHost(result)), Access::Write));
      }
    }
    // The handler does not get the order value.
    DenseI64ArrayAttr passed = outer.getDenseI64ArrayAttr(ArrayRef(passes).drop_back());
    if (op.getCapturable())
      return RecordedCallOp::create(inner, op.getLoc(), TokenType::get(op.getContext()), Value(),
                                    after, op.getNumber(), op.getCallee(), used, accesses, passed);
    DirectCallOp::create(outer, op.getLoc(), op.getNumber(), op.getCallee(), used, accesses,
                         passed);
    return {};
  }

  /// A loop works on its results, which start as copies of its first inputs.
  Value convertControl(ControlOpInterface op, SmallVector<Value> operands,
                       SmallVector<Value> after) {
    bool loops = isa<WhileOp>(op);
    SmallVector<int32_t> accesses(op->getNumOperands(), static_cast<int32_t>(Access::Read));
    operands.truncate(loops ? op->getNumOperands() : operands.size());
    accesses.resize(operands.size(), static_cast<int32_t>(Access::Write));
    for (auto [result, operand, access] : llvm::zip(
             op->getResults().take_front(loops ? op->getNumResults() : 0), operands, accesses)) {
      if (operand != buffers[result])
        after = {CopyOp::create(inner, op.getLoc(), Value(), after, operand, buffers[result])};
      operand = buffers[result];
      access = static_cast<int32_t>(Access::ReadWrite);
    }
    return ConditionalOp::create(inner, op.getLoc(), TokenType::get(op.getContext()), Value(),
                                 after, op.getBodies(), loops, operands, accesses,
                                 /*workspace=*/Value());
  }

  Value convertLibraryCall(RoutineOpInterface op, ArrayRef<Value> operands, ValueRange after) {
    Value workspace;
    if (int64_t bytes = getReservedWorkspaceBytes(op);
        bytes > 0 && isa<CaptureOp>(op->getParentOp()))
      workspace = AllocOp::create(outer, op.getLoc(), getByteBufferType(op.getContext(), bytes));
    return LibraryOp::create(inner, op.getLoc(), Value(), after, op.getRoutine(),
                             operands.take_front(op->getNumOperands()),
                             operands.take_back(op->getNumResults()), workspace);
  }

  /// A fusion that only copies or fills dense memory needs no kernel.
  Value convertToMemoryCommand(FusionOp fusion, ArrayRef<Value> operands, ValueRange after) {
    auto relayout = fusion.getBody()->getTerminator()->getOperand(0).getDefiningOp<RelayoutOp>();
    auto target = cast<MemRefType>(operands.back().getType());
    // Small copies and fills stay kernels: only kernels can use programmatic dependent launch, or
    // be batched into one launch. Symbolic ones may be small.
    constexpr int64_t fewestBytes = 1 << 20;
    if (fusion.getNumResults() != 1 || fusion.getTied() || !relayout ||
        !getSpanBytes(target).isConstant() || getSpanBytes(target).hint() < fewestBytes ||
        !isDense(getShape(target), getStrides(target)))
      return {};
    if (TypedAttr value = getSplatValue(relayout.getSource()); value && getFillPattern(value))
      return FillOp::create(inner, fusion.getLoc(), Value(), after, value, operands.back());
    std::optional<StridedView> view = getStridedView(relayout.getSource());
    if (!view || !isa<BlockArgument>(view->base) ||
        concatenations.places.contains(fusion.getOperand(0)) ||
        !isSameLayout(getShape(target), view->strides, getStrides(target)))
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
                            /*early=*/nullptr, /*sizes=*/nullptr);
  }

  func::FuncOp function;
  KernelTable &kernels;
  InPlaceConcatenations concatenations;
  /// Buffers are defined in the function, and commands in its regions.
  OpBuilder outer, inner;
  DenseMap<Value, Value> buffers, outputs;
  std::array<DenseMap<Attribute, Value>, 2> constants;
};

struct Bufferize : impl::BufferizeBase<Bufferize> {
  void runOnOperation() override {
    KernelTable kernels(getOperation());
    for (func::FuncOp function : llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
      if (!isOnTensors(function))
        continue;
      if (failed(verifyInput(function)) || failed(verifyFused(function)))
        return signalPassFailure();
      Bufferizer(function, kernels).run();
    }
  }
};

} // namespace
} // namespace cg
