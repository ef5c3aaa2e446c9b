#include "cg/Analysis/Placement.h"
#include "cg/Analysis/Inputs.h"
#include "cg/Analysis/NormalForm.h"

using namespace mlir;

namespace cg {

Placement getResultPlacement(func::FuncOp function, unsigned result) {
  return function.getResultAttr(result, hostAttrName) ? Placement::Host : Placement::Device;
}

std::optional<Placements> Placements::compute(func::FuncOp function) {
  Placements result;
  for (BlockArgument argument : function.getArguments())
    result.placements[argument] = function.getArgAttr(argument.getArgNumber(), hostAttrName)
                                      ? Placement::Host
                                      : Placement::Device;
  bool valid = true;
  auto require = [&](Operation &op, Value input, Placement wanted) {
    if (result[input] == Placement::Anywhere || result[input] == wanted)
      return;
    bool onHost = wanted == Placement::Host;
    InFlightDiagnostic error = op.emitOpError("needs a ")
                               << (onHost ? "host" : "device") << " tensor";
    error.attachNote(input.getLoc())
        << (onHost ? "this one is on the device; move it with cg.to_host"
                   : "this one is on the host; move it with cg.to_device");
    valid = false;
  };
  for (Operation &op : function.front().without_terminator()) {
    if (auto call = dyn_cast<ForeignCallOp>(op)) {
      auto getSide = [](bool onHost) { return onHost ? Placement::Host : Placement::Device; };
      for (OpOperand &input : op.getOpOperands())
        require(op, input.get(), getSide(call.isOnHost(input)));
      for (OpResult value : op.getResults())
        result.placements[value] = getSide(call.isOnHost(value));
      continue;
    }
    Placement placement = Placement::Anywhere;
    if (isa<ToDeviceOp, ParameterOp, StageOp, ToHostOp>(op)) {
      require(op, op.getOperand(0), isa<ToHostOp>(op) ? Placement::Device : Placement::Host);
      if (result[op.getOperand(0)] != Placement::Anywhere)
        placement = isa<ToHostOp>(op) ? Placement::Host : Placement::Device;
    } else {
      if (isa<ControlOpInterface>(op))
        placement = Placement::Device;
      for (Value input : getTensorInputs(&op)) {
        if (placement == Placement::Anywhere)
          placement = result[input];
        require(op, input, placement);
      }
    }
    for (Value value : op.getResults())
      result.placements[value] = placement;
  }
  for (OpOperand &returned : function.front().getTerminator()->getOpOperands())
    require(*returned.getOwner(), returned.get(),
            getResultPlacement(function, returned.getOperandNumber()));
  return valid ? std::optional(std::move(result)) : std::nullopt;
}

} // namespace cg
