// Foreign calls: work that cg's caller does for it, such as an op that only PyTorch has.

#ifndef CG_DIALECT_CG_FOREIGNOPS_TD
#define CG_DIALECT_CG_FOREIGNOPS_TD

include "cg/Dialect/CG/CommandOps.td"
include "cg/Dialect/CG/TransferOps.td"

def CG_Order : Type<CPred<"$_self == ::cg::getOrderType($_self.getContext())">, "tensor<i8>",
                    "::mlir::RankedTensorType">,
               BuildableType<"::cg::getOrderType($_builder.getContext())">;

def CG_ForeignCallOp : CG_Op<"call", [AttrSizedOperandSegments]> {
  let summary = "Call a function of cg's caller";
  let description = [{
    The runtime gives `number` to the program's foreign handler, with the address of each input and
    then of each result. `callee` names the call in messages. A `capturable` call becomes part of a
    capture region. Any other runs between regions, and no work moves across it.

    The last result stands for the call's other effects. A call that takes it as `after` runs later.

    | Attribute | Holds |
    |---|---|
    | `layouts` | The strides of each input, then of each result. They are dense, and row-major by default. |
    | `host` | The positions, in that same list, of those that lie on the host. A capturable call has none. |
    | `updates` | For each result, the input of which it is the new value, or -1. The handler gets both addresses. If they differ, it must first copy the input. |
    | `in_place` | Those results that lie in their input's memory. `--cg-update-in-place` chooses them. |

    ```mlir
    %y, %order = cg.call capturable 0 "smooth"(%x) : (tensor<8xf32>) -> tensor<8xf32>
    %next = cg.call 1 "log"(%y) after(%order) : (tensor<8xf32>) -> ()
    ```
  }];
  let arguments = (ins UnitAttr:$capturable, ConfinedAttr<I32Attr, [IntNonNegative]>:$number,
      StrAttr:$callee, Variadic<CG_Tensor>:$inputs, Optional<CG_Order>:$after,
      OptionalAttr<TypedArrayAttrBase<CG_Sizes, "lists of strides">>:$layouts,
      DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{}">:$host,
      DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{}">:$updates,
      DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{}">:$in_place);
  let results = (outs Variadic<CG_Tensor>:$outputs, CG_Order:$order);
  let assemblyFormat = [{
    (`capturable` $capturable^)? $number $callee `` `(` $inputs `)` (`after` `(` $after^ `)`)?
    attr-dict `:` functional-type($inputs, $outputs)
  }];
  let extraClassDeclaration = [{
    ::cg::Strides getStrides(::mlir::OpOperand &operand);
    ::cg::Strides getStrides(::mlir::OpResult result);
    bool isOnHost(::mlir::OpOperand &operand);
    bool isOnHost(::mlir::OpResult result);
    /// The operand of which `result` is the new value, or null.
    ::mlir::OpOperand *getUpdated(::mlir::OpResult result);
  }];
  let hasVerifier = 1;
}

defvar ForeignArguments = (ins ConfinedAttr<I32Attr, [IntNonNegative]>:$number, StrAttr:$callee,
    Variadic<CG_Buffer>:$buffers, DenseI32ArrayAttr:$accesses,
    OptionalAttr<DenseI64ArrayAttr>:$passes);
defvar ForeignFormat = [{
  $number $callee `` custom<BufferList>($buffers, type($buffers), $accesses) (`passes` $passes^)?
  attr-dict
}];

def CG_RecordedCallOp : CG_CommandOp<"recorded_call", ForeignArguments, ForeignFormat> {
  let summary = "A foreign call inside a graph";
  let description = [{
    On a GPU, the runtime has the foreign handler record the call's work, and adds that to the graph.
    Until the handler allows that, the graph runs in pieces with the call between them. On the host
    device the node calls the handler.

    `passes` lists the buffers whose addresses the handler gets, by default all. Others only order
    the call.

    ```mlir
    %t = cg.recorded_call 0 "smooth"(read %x : memref<8xf32>, write %y : memref<8xf32>)
    ```
  }];
}

def CG_DirectCallOp : CG_Op<"direct_call", [Uncapturable]> {
  let summary = "A foreign call between graphs";
  let description = [{
    The handler runs in every call, and may use host buffers or wait for the device. The arguments
    are those of `cg.recorded_call`.

    ```mlir
    cg.direct_call 1 "log"(read %y : memref<8xf32>)
    ```
  }];
  let arguments = ForeignArguments;
  let assemblyFormat = ForeignFormat;
  let extraClassDeclaration = [{
    ::llvm::SmallVector<::cg::BufferUse> getBufferUses();
  }];
  let hasVerifier = 1;
}

#endif
