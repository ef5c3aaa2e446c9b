#include "Verifiers.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

using namespace mlir;
using namespace cg;

void cg::getCommandEffects(CommandOpInterface command,
                           SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  for (BufferUse use : command.getBufferUses()) {
    if (use.access != Access::Write)
      effects.emplace_back(MemoryEffects::Read::get(), use.operand);
    if (use.writes())
      effects.emplace_back(MemoryEffects::Write::get(), use.operand);
  }
  // Every command has a side effect, so that none is erased as dead: one that writes no buffer may
  // still fail a check, or carry a dependency between other commands.
  effects.emplace_back(MemoryEffects::Write::get());
}

LogicalResult cg::verifyWrites(CommandOpInterface command) {
  return success(llvm::all_of(command.getBufferUses(), [&](BufferUse use) {
    return !use.writes() || succeeded(verifyWritable(command, use.getBuffer()));
  }));
}

static LogicalResult dropRepeatedTokens(CommandOpInterface command, PatternRewriter &rewriter) {
  SetVector<Value> tokens(llvm::from_range, command.getAfter());
  if (tokens.size() == command.getAfter().size())
    return failure();
  rewriter.modifyOpInPlace(command,
                           [&] { command.getAfterMutable().assign(tokens.getArrayRef()); });
  return success();
}

LogicalResult LaunchOp::canonicalize(LaunchOp op, PatternRewriter &rewriter) {
  return dropRepeatedTokens(op, rewriter);
}
LogicalResult CopyOp::canonicalize(CopyOp op, PatternRewriter &rewriter) {
  return dropRepeatedTokens(op, rewriter);
}
LogicalResult FillOp::canonicalize(FillOp op, PatternRewriter &rewriter) {
  return dropRepeatedTokens(op, rewriter);
}
LogicalResult ConditionalOp::canonicalize(ConditionalOp op, PatternRewriter &rewriter) {
  return dropRepeatedTokens(op, rewriter);
}
LogicalResult RecordedCallOp::canonicalize(RecordedCallOp op, PatternRewriter &rewriter) {
  return dropRepeatedTokens(op, rewriter);
}
LogicalResult LibraryOp::canonicalize(LibraryOp op, PatternRewriter &rewriter) {
  return dropRepeatedTokens(op, rewriter);
}

SmallVector<BufferUse> LaunchOp::getBufferUses() {
  SmallVector<BufferUse> uses;
  for (auto [operand, access] : llvm::zip(getBuffersMutable(), getAccesses()))
    uses.push_back({&operand, static_cast<Access>(access)});
  for (int64_t number : getEarly().value_or(ArrayRef<int64_t>()))
    if (number >= 0 && number < std::ssize(uses))
      uses[number].isEarly = true;
  return uses;
}

static bool fitsLimits(ArrayRef<Size> sizes, ArrayRef<int64_t> limits) {
  return !sizes.empty() && sizes.size() <= limits.size() && areConstant(sizes.drop_front()) &&
         llvm::all_of(llvm::zip(sizes, limits), [](auto pair) {
           return std::get<0>(pair).max() >= 1 && std::get<0>(pair).min() <= std::get<1>(pair);
         });
}

LogicalResult LaunchOp::verify() {
  if (getAccesses().size() != getBuffers().size() ||
      !llvm::all_of(getAccesses(), [](int32_t value) { return symbolizeAccess(value); }))
    return emitOpError("needs an access mark for each buffer");
  if (getGrid() && !fitsLimits(*getGrid(), {INT32_MAX, 65535, 65535}))
    return emitOpError("needs one to three grid sizes, at most 2147483647, 65535 and 65535");
  Shape block(getBlock().value_or(ArrayRef<int64_t>()));
  if (getBlock() && (!fitsLimits(block, {1024, 1024, 64}) || getNumElements(block).max() > 1024))
    return emitOpError("needs one to three block sizes, of at most 1024 threads in all");
  auto isEarlyRead = [](BufferUse use) { return use.isEarly && use.access == Access::Read; };
  if (getEarly() && llvm::count_if(getBufferUses(), isEarlyRead) != std::ssize(*getEarly()))
    return emitOpError("may list as early only arguments that it reads, each once");
  for (BufferUse use : getBufferUses())
    if (use.access == Access::Value && getNumElements(use.getBuffer()) != 1)
      return emitOpError("can pass only a single element by value, not ") << use.getType();
  return verifyWrites(*this);
}

/// Whether the buffer can be passed for a `gpu.func` parameter of this type. A one-dimensional
/// parameter accepts any layout that spans the same number of bytes.
static bool isPassableAs(BufferUse use, Type parameter) {
  MemRefType buffer = use.getType();
  if (use.access == Access::Value)
    return getStorageType(parameter) == getStorageType(buffer.getElementType());
  auto expected = dyn_cast<MemRefType>(parameter);
  if (!isBufferType(parameter) ||
      getStorageType(expected.getElementType()) != getStorageType(buffer.getElementType()))
    return false;
  if (expected.getRank() == 1 && expected.getLayout().isIdentity())
    return getFlatLength(expected) == getFlatLength(buffer);
  return getShape(expected) == getShape(buffer) &&
         isSameLayout(getShape(buffer), getStrides(buffer), getStrides(expected));
}

Operation *cg::findWriter(Value buffer) {
  for (Operation *user : buffer.getUsers()) {
    if (!isa<MemoryEffectOpInterface>(user) || hasEffect<MemoryEffects::Write>(user, buffer))
      return user;
    for (Value derived : user->getResults())
      if (Operation *writer = isa<MemRefType>(derived.getType()) ? findWriter(derived) : nullptr)
        return writer;
  }
  return nullptr;
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  Operation *kernel = symbols.lookupNearestSymbolFrom(*this, getKernel());
  auto function = dyn_cast_if_present<gpu::GPUFuncOp>(kernel);
  if (!isa_and_present<KernelOp, BinaryOp>(kernel) && (!function || !function.isKernel()))
    return emitOpError() << getKernel()
                         << " is not a cg.kernel, a cg.binary or a gpu.func marked kernel";
  if (isa<KernelOp>(kernel) ? getGrid() || getBlock() : !getGrid() || !getBlock())
    return emitOpError("needs a grid and a block unless, and only unless, it runs a cg.kernel");

  auto binary = dyn_cast<BinaryOp>(kernel);
  if (getEarly() &&
      getEarlyAttr() != (binary ? binary.getEarlyAttr() : kernel->getAttr(earlyAttrName)))
    return emitOpError("is early, but its kernel does not wait after reading just those arguments");

  SmallVector<BufferUse> uses = getBufferUses();
  ArrayRef<Size> sizes = getSizeArguments();
  auto verifyArguments = [&](size_t count, function_ref<bool(size_t)> matches) -> LogicalResult {
    size_t index = 0;
    while (count == uses.size() && index < count && matches(index))
      ++index;
    if (count == uses.size() && index == count)
      return success();
    InFlightDiagnostic error = emitOpError();
    if (count != uses.size())
      error << "passes " << uses.size() << " arguments to a kernel that takes " << count;
    else
      error << "argument " << index << " does not match the kernel's parameter";
    error.attachNote(kernel->getLoc()) << "the kernel is defined here";
    return error;
  };
  if (binary)
    return verifyArguments(binary.getParameters().size(), [&](size_t i) {
      int64_t bytes = binary.getParameters()[i];
      return bytes >= -std::ssize(sizes) &&
             getSpanBytes(uses[i].getType()) == (bytes < 0 ? sizes[-1 - bytes] : bytes);
    });
  if (auto fused = dyn_cast<KernelOp>(kernel))
    return verifyArguments(fused.getBuffers().size(), [&](size_t i) {
      MemRefType type = fused.getBufferType(i);
      return uses[i].access == fused.getAccess(i) &&
             getBufferType(type, getStrides(type), false) ==
                 getBufferType(uses[i].getType(), getStrides(uses[i].getType()), false);
    });

  auto contradicts = [](std::optional<ArrayRef<int32_t>> known, Shape extent) {
    extent.resize(3, 1);
    return known && !llvm::equal(*known, extent);
  };
  if (contradicts(function.getKnownBlockSize(), Shape(*getBlock())) ||
      contradicts(function.getKnownGridSize(), to_vector(*getGrid())))
    return emitOpError("has a grid or block other than the kernel declares");
  size_t parameters = function.getNumArguments() - (function->hasAttr(checksAttrName) ? 1 : 0);
  if (parameters < sizes.size() ||
      !llvm::all_of(
          function.getArgumentTypes().slice(parameters - sizes.size(), sizes.size()),
          [](Type type) { return type.isInteger(64); }))
    return emitOpError("passes sizes, and its kernel has no i64 for each after its buffers");
  if (failed(verifyArguments(parameters - sizes.size(), [&](size_t i) {
        return isPassableAs(uses[i], function.getArgumentTypes()[i]);
      })))
    return failure();
  for (auto [index, use] : llvm::enumerate(uses)) {
    Operation *writer =
        use.access == Access::Read ? findWriter(function.getArgument(index)) : nullptr;
    if (!writer)
      continue;
    InFlightDiagnostic error = emitOpError("marks argument ") << index << " as only read";
    error.attachNote(writer->getLoc()) << "but the kernel may write it here";
    return error;
  }
  return success();
}

SmallVector<BufferUse> CopyOp::getBufferUses() {
  return {{&getSourceMutable(), Access::Read}, {&getTargetMutable(), Access::Write}};
}

LogicalResult CopyOp::verify() {
  return success(succeeded(verifyByteCopy(*this, getSource().getType(), getTarget().getType())) &&
                 succeeded(verifyWrites(*this)));
}

std::optional<APInt> cg::getFillPattern(TypedAttr value) {
  APInt bits = isa<FloatAttr>(value) ? cast<FloatAttr>(value).getValue().bitcastToAPInt()
                                     : cast<IntegerAttr>(value).getValue();
  if (bits.getBitWidth() <= 32)
    return bits.zext(llvm::PowerOf2Ceil(std::max(bits.getBitWidth(), 8U)));
  return bits.getBitWidth() == 64 && bits.isSplat(32) ? std::optional(bits.trunc(32))
                                                      : std::nullopt;
}

SmallVector<BufferUse> FillOp::getBufferUses() { return {{&getTargetMutable(), Access::Write}}; }

LogicalResult FillOp::verify() {
  MemRefType type = getTarget().getType();
  if (!isa<IntegerAttr, FloatAttr>(getValue()) || getValue().getType() != type.getElementType() ||
      !isDense(getShape(type), getStrides(type)))
    return emitOpError("needs a dense buffer, and a number of its element type");
  if (!getFillPattern(getValue()))
    return emitOpError("cannot repeat a 64-bit value whose halves differ; launch a kernel");
  return verifyWrites(*this);
}

SmallVector<BufferUse> LibraryOp::getBufferUses() {
  SmallVector<BufferUse> uses;
  for (OpOperand &input : getInputsMutable())
    uses.push_back({&input, Access::Read, /*isEarly=*/getEarly() && !uses.empty()});
  for (OpOperand &output : getOutputsMutable())
    uses.push_back({&output, Access::Write});
  for (OpOperand &workspace : getWorkspaceMutable())
    uses.push_back({&workspace, Access::Write});
  return uses;
}

LogicalResult LibraryOp::verify() {
  auto inputs = llvm::map_to_vector(getInputs().getTypes(), llvm::CastTo<ShapedType>);
  if (failed(getRoutine().verifyTypes(
          inputs, llvm::map_to_vector(getOutputs().getTypes(), llvm::CastTo<ShapedType>),
          [&] { return emitOpError(); })))
    return failure();
  if (auto workspace = getWorkspace();
      workspace && !isDense(getShape(workspace), getStrides(workspace.getType())))
    return emitOpError("needs a dense workspace");
  return verifyWrites(*this);
}
