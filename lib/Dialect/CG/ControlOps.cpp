#include "Verifiers.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;
using namespace cg;

using BodyVerifier = function_ref<LogicalResult(FunctionOpInterface)>;

static LogicalResult verifyBodies(ControlOpInterface op, bool isLoop, ValueRange inputs,
                                  SymbolTableCollection &symbols, BodyVerifier verifyBody) {
  if (inputs.empty() || !getShape(inputs[0]).empty() ||
      !getElementTypeOrSelf(inputs[0]).isInteger(1))
    return op.emitOpError("needs a condition first: one i1, of rank 0");
  if (op.getBodies().size() != (isLoop ? 1 : 2))
    return op.emitOpError("needs ") << (isLoop ? "one function" : "two functions");
  for (auto name : op.getBodies().getAsRange<FlatSymbolRefAttr>()) {
    auto body = symbols.lookupNearestSymbolFrom<FunctionOpInterface>(op, name);
    if (!body || body->getName().getStringRef() != "func.func" || body.isExternal() ||
        body.isPublic() || body.getNumArguments() != inputs.size() ||
        body.getFunctionBody().getNumArguments() != inputs.size())
      return op.emitOpError() << name << " is not a private func.func with a body and "
                              << inputs.size() << " arguments";
    if (failed(verifyBody(body)))
      return failure();
  }
  return success();
}

static LogicalResult rejectBody(Operation *op, FunctionOpInterface body, const Twine &fault) {
  InFlightDiagnostic error = op->emitOpError("calls a function that ") << fault;
  error.attachNote(body.getLoc()) << "it is defined here";
  return error;
}

/// Checks a body of `cg.if` or `cg.while`. Only its first `carried` arguments, which are the
/// loop-carried ones, may be updated.
static LogicalResult verifyOnTensors(Operation *op, FunctionOpInterface body, TypeRange results,
                                     unsigned carried) {
  if (TypeRange(body.getArgumentTypes()) != op->getOperandTypes() ||
      TypeRange(body.getResultTypes()) != results)
    return rejectBody(op, body, "has other types");
  auto isUpdate = [](OpOperand &use) {
    return isa<UpdateOp>(use.getOwner()) && use.getOperandNumber() == 0;
  };
  for (BlockArgument argument : body.getArguments()) {
    unsigned number = argument.getArgNumber();
    if (number >= carried && llvm::any_of(argument.getUses(), isUpdate))
      return rejectBody(op, body, "updates an argument that no loop carries");
    if (body.getArgAttr(number, hostAttrName) || body.getArgAttr(number, stateAttrName) ||
        (number < carried && !body.getArgAttrs(number).empty()))
      return rejectBody(op, body,
                        "takes an argument from the host, or carries one with attributes");
  }
  for (unsigned number : llvm::seq(body.getNumResults()))
    if (!body.getResultAttrs(number).empty())
      return rejectBody(op, body, "gives a result with attributes");
  return success();
}

LogicalResult IfOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyBodies(*this, /*isLoop=*/false, getInputs(), symbols, [&](FunctionOpInterface body) {
    return verifyOnTensors(*this, body, getResultTypes(), /*carried=*/0);
  });
}

LogicalResult WhileOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (getNumResults() == 0 || getNumResults() > getNumOperands() ||
      getResultTypes() != getInputs().take_front(getNumResults()).getTypes())
    return emitOpError("must give its first inputs, the condition among them");
  return verifyBodies(*this, /*isLoop=*/true, getInputs(), symbols, [&](FunctionOpInterface body) {
    return verifyOnTensors(*this, body, TypeRange(), getNumResults());
  });
}

SmallVector<BufferUse> ConditionalOp::getBufferUses() {
  SmallVector<BufferUse> uses;
  for (auto [operand, access] : llvm::zip(getBuffersMutable(), getAccesses()))
    uses.push_back({&operand, static_cast<Access>(access)});
  for (OpOperand &workspace : getWorkspaceMutable())
    uses.push_back({&workspace, Access::Write});
  return uses;
}

LogicalResult ConditionalOp::verify() {
  auto isInMemory = [](int32_t value) {
    return symbolizeAccess(value).value_or(Access::Value) != Access::Value;
  };
  if (getAccesses().size() != getBuffers().size() || !llvm::all_of(getAccesses(), isInMemory))
    return emitOpError("needs each buffer marked read, write or read_write");
  if (!isa<CaptureOp>((*this)->getParentOp()))
    return emitOpError("runs only on the device");
  if (auto workspace = getWorkspace();
      workspace && !isDense(getShape(workspace), getStrides(workspace.getType())))
    return emitOpError("needs a dense workspace");
  return verifyWrites(*this);
}

LogicalResult ConditionalOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto normalize = [](Type type) -> Type {
    auto buffer = dyn_cast<MemRefType>(type);
    return isBufferType(type) ? getBufferType(buffer, getStrides(buffer), isHostBuffer(type))
                              : type;
  };
  return verifyBodies(*this, getLoops(), getBuffers(), symbols, [&](FunctionOpInterface body) {
    for (auto [use, argument] : llvm::zip(getBufferUses(), body.getArguments())) {
      std::string number = std::to_string(argument.getArgNumber());
      if (normalize(use.getType()) != normalize(argument.getType()))
        return rejectBody(*this, body, "takes another type as argument " + number);
      if (!use.writes() && findWriter(argument))
        return rejectBody(*this, body, "may write argument " + number + ", which is marked read");
    }
    return success();
  });
}
