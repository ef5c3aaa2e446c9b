#include "Verifiers.h"

using namespace mlir;
using namespace cg;

void YieldOp::build(OpBuilder & /*builder*/, OperationState & /*state*/) {}

static LogicalResult verifyYield(Operation *op, TypeRange expected) {
  auto yield = dyn_cast<YieldOp>(op->getRegion(0).front().getTerminator());
  if (!yield || yield.getOperandTypes() != expected)
    return op->emitOpError("must end in a cg.yield of its result types");
  return success();
}

static std::optional<CaptureObstacle> findObstacle(Operation *op) {
  if (auto uncapturable = dyn_cast<UncapturableOpInterface>(op))
    return uncapturable.getObstacle();
  if (isa<RegionOpInterface>(op))
    return CaptureObstacle{"holds another region", "end the outer region first"};
  if (isa<MemoryEffectOpInterface>(op) && hasEffect<MemoryEffects::Allocate>(op))
    return CaptureObstacle{"allocates memory", "allocate before the region, or slice a cg.pool"};
  auto isShaped = llvm::IsaPred<ShapedType>;
  if (llvm::any_of(op->getOperandTypes(), isShaped) &&
      llvm::any_of(op->getResultTypes(), [](Type type) { return type.isIntOrFloat(); }))
    return CaptureObstacle{"reads a device value back to the host",
                           "move the read after the region, or keep the value on the device"};
  return std::nullopt;
}

static LogicalResult verifyGraph(RegionOpInterface region) {
  bool onHost = isa<HostOp>(region);
  StringRef name = onHost ? "host region " : "capture region ";
  bool valid = true;
  auto report = [&](Operation &op, CaptureObstacle obstacle) {
    InFlightDiagnostic error = region.emitError(name) << obstacle.action;
    error.attachNote(op.getLoc()) << "'" << op.getName() << "' does so here; " << obstacle.remedy;
    valid = false;
  };
  for (Operation &op : region.getBlock()) {
    if (std::optional<CaptureObstacle> obstacle = findObstacle(&op))
      report(op, *obstacle);
    auto command = dyn_cast<CommandOpInterface>(op);
    if (command && !llvm::all_of(command.getAfter(), [&](Value token) {
          return token.getDefiningOp<CommandOpInterface>() &&
                 token.getParentBlock() == op.getBlock();
        }))
      report(op, {"waits for a token from outside it", "drop it, since regions run in order"});
    // A command uses only memory of its region's side. The exceptions are launch parameters and the
    // sources of staged copies, which are host buffers that are read when the graph is launched.
    auto copy = dyn_cast<CopyOp>(op);
    if (!command || llvm::all_of(command.getBufferUses(), [&](BufferUse use) {
          bool isSnapshot =
              use.access == Access::Value || (copy && copy.getStaged() && !use.writes());
          return isHostBuffer(use.getType()) == (onHost || isSnapshot);
        }))
      continue;
    if (onHost)
      report(op, {"uses device memory", "read the buffer back first"});
    else if (copy && !isHostBuffer(copy.getSource().getType()))
      report(op, {"reads a device value back to the host", "use cg.read_back after the region"});
    else
      report(op, {copy ? "copies pageable host memory" : "mixes up host and device memory",
                  "use a staged copy or cg.upload, or pass one host element as a value"});
  }
  if (!llvm::all_of(region->getResultTypes(), llvm::IsaPred<RankedTensorType>))
    return region.emitOpError("can give only tensors");
  return success(valid && succeeded(verifyYield(region, region->getResultTypes())));
}

LogicalResult CaptureOp::verifyRegions() {
  TypeRange arguments = getBody()->getArgumentTypes();
  if (arguments.size() > 1 || !llvm::all_of(arguments, llvm::IsaPred<StreamType>))
    return emitOpError("takes at most one argument, its stream");
  return success(succeeded(verifyGraph(*this)) && succeeded(verifyStreams(*this)));
}

LogicalResult HostOp::verifyRegions() {
  if (getBody()->getNumArguments() != 0)
    return emitOpError("takes no arguments");
  return verifyGraph(*this);
}

static LogicalResult inlineIfEmpty(RegionOpInterface region, PatternRewriter &rewriter) {
  if (!llvm::hasSingleElement(region.getBlock()))
    return failure();
  rewriter.replaceOp(region, region.getBlock().front().getOperands());
  return success();
}

LogicalResult CaptureOp::canonicalize(CaptureOp op, PatternRewriter &rewriter) {
  return inlineIfEmpty(op, rewriter);
}

LogicalResult HostOp::canonicalize(HostOp op, PatternRewriter &rewriter) {
  return inlineIfEmpty(op, rewriter);
}

static LogicalResult verifyTies(Operation *op, std::optional<ArrayRef<int64_t>> tied) {
  Block &body = op->getRegion(0).front();
  if (!tied)
    return success();
  auto fits = [&](int64_t argument, Value result) {
    return argument == -1 || (argument >= 0 && argument < body.getNumArguments() &&
                              llvm::count(*tied, argument) == 1 &&
                              body.getArgument(argument).getType() == result.getType());
  };
  if (!llvm::equal(*tied, body.getTerminator()->getOperands(), fits))
    return op->emitOpError(
        "must tie each result to -1, or to an operand of its own and of its type");
  return success();
}

LogicalResult FusionOp::verifyRegions() {
  if (TypeRange(getBody()->getArgumentTypes()) != getInputs().getTypes())
    return emitOpError("needs a block argument for each input, of the same type");
  if (getNumResults() == 0)
    return emitOpError("needs a result");
  return success(succeeded(verifyYield(*this, getResultTypes())) &&
                 succeeded(verifyTies(*this, getTied())));
}

unsigned KernelOp::getResultBuffer(unsigned result) {
  ArrayRef<int64_t> tied = getTied().value_or(ArrayRef<int64_t>());
  if (tied.empty())
    return getBody()->getNumArguments() + result;
  return tied[result] >= 0
             ? tied[result]
             : getBody()->getNumArguments() + llvm::count(tied.take_front(result), -1);
}

Access KernelOp::getAccess(unsigned buffer) {
  if (buffer >= getBody()->getNumArguments())
    return Access::Write;
  if (isHostBuffer(getBufferType(buffer)))
    return Access::Value;
  return getTied() && llvm::is_contained(*getTied(), buffer) ? Access::ReadWrite : Access::Read;
}

LogicalResult KernelOp::verifyRegions() {
  if (failed(verifyTies(*this, getTied())))
    return failure();
  SmallVector<Type> tensors;
  for (auto [index, type] : llvm::enumerate(getBuffers().getAsValueRange<TypeAttr>())) {
    if (!isBufferType(type))
      return emitOpError("has an invalid buffer type: ") << type;
    auto buffer = cast<MemRefType>(type);
    if (isHostBuffer(type) &&
        (getNumElements(getShape(buffer)) != 1 || index >= getBody()->getNumArguments()))
      return emitOpError("can take only single elements from the host");
    tensors.push_back(getTensorType(getShape(buffer), buffer.getElementType()));
  }
  size_t inputs = getBody()->getNumArguments();
  size_t results = getBody()->getTerminator()->getNumOperands();
  size_t untied = getTied() ? llvm::count(*getTied(), -1) : results;
  if (getAlignments().size() != tensors.size() || results == 0 ||
      tensors.size() != inputs + untied || !llvm::all_of(getAlignments(), llvm::isPowerOf2_64) ||
      TypeRange(getBody()->getArgumentTypes()) != TypeRange(tensors).take_front(inputs))
    return emitOpError("needs a buffer type and an alignment for each argument and each result");
  return verifyYield(*this, llvm::map_to_vector(llvm::seq(results), [&](size_t result) {
    return tensors[getResultBuffer(result)];
  }));
}
