// Interfaces and enums of the cg dialect.

#ifndef CG_DIALECT_CG_INTERFACES_TD
#define CG_DIALECT_CG_INTERFACES_TD

include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def CG_Access : I32Enum<"Access", "how a command uses a buffer", [
  I32EnumCase<"Read", 1, "read">,
  I32EnumCase<"Write", 2, "write">,
  I32EnumCase<"ReadWrite", 3, "read_write">,
  I32EnumCase<"Value", 4, "value">
]> {
  let cppNamespace = "::cg";
}

def CG_CommandOpInterface : OpInterface<"CommandOpInterface"> {
  let cppNamespace = "::cg";
  let description = [{
    One node of a CUDA graph. A command declares every buffer that it accesses, waits for the tokens
    of the commands that it depends on, and gives a token of its own. Until
    `--cg-streams-to-dependencies` has run, it may also be ordered by a stream.
  }];
  let methods = [
    InterfaceMethod<"The buffers that the command accesses, in argument order.",
                    "::llvm::SmallVector<::cg::BufferUse>", "getBufferUses">,
    InterfaceMethod<"The tokens that the command waits for.", "::mlir::OperandRange", "getAfter">,
    InterfaceMethod<"", "::mlir::MutableOperandRange", "getAfterMutable">,
    InterfaceMethod<"The stream, or null.", "::mlir::Value", "getStream">,
    InterfaceMethod<"", "::mlir::MutableOperandRange", "getStreamMutable">,
    InterfaceMethod<"", "::mlir::Value", "getToken">
  ];
}

def CG_RegionOpInterface : OpInterface<"RegionOpInterface"> {
  let cppNamespace = "::cg";
  let description = "A region that runs as one graph, on the device or on the host.";
  let extraClassDeclaration = [{
    ::mlir::Block &getBlock() { return getOperation()->getRegion(0).front(); }
  }];
}

def CG_ControlOpInterface : OpInterface<"ControlOpInterface"> {
  let cppNamespace = "::cg";
  let description = "A branch or a loop, whose first operand decides which functions it calls.";
  let methods = [InterfaceMethod<"The names of those functions.", "::mlir::ArrayAttr", "getBodies">];
}

def CG_CooperativeOpInterface : OpInterface<"CooperativeOpInterface"> {
  let cppNamespace = "::cg";
  let description = [{
    A tensor op that decides how its kernel's threads work. What its operands are computed from may
    join that kernel, and so may elementwise work on its results.
  }];
  let methods = [
    InterfaceMethod<"A result with a few numbers for each row, or null. It is always stored.",
                    "::mlir::Value", "getSummary">
  ];
}

def CG_UncapturableOpInterface : OpInterface<"UncapturableOpInterface"> {
  let cppNamespace = "::cg";
  let description = "An op that a CUDA graph cannot hold, and that runs between graphs.";
  let methods = [
    InterfaceMethod<"Why a graph cannot hold the op, and how to avoid that.",
                    "::cg::CaptureObstacle", "getObstacle">
  ];
}

def CG_RoutineAttrInterface : AttrInterface<"RoutineAttr"> {
  let cppNamespace = "::cg";
  let description = "Names a cuBLASLt or cuDNN operation, and holds its settings.";
  let methods = [
    InterfaceMethod<"Checks the types of the inputs and of the results.",
                    "::llvm::LogicalResult", "verifyTypes",
                    (ins "::llvm::ArrayRef<::mlir::ShapedType>":$inputs,
                         "::llvm::ArrayRef<::mlir::ShapedType>":$results,
                         "::llvm::function_ref<::mlir::InFlightDiagnostic()>":$emitError)>
  ];
}

def CG_RoutineOpInterface : OpInterface<"RoutineOpInterface"> {
  let cppNamespace = "::cg";
  let description = "A tensor op that may become a library call.";
  let methods = [InterfaceMethod<"", "::cg::RoutineAttr", "getRoutine">];
}

#endif
