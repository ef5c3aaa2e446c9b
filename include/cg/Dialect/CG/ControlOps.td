// Branches and loops on device values. Their bodies are functions instead of regions, so that every
// pass compiles them like any other function.

#ifndef CG_DIALECT_CG_CONTROLOPS_TD
#define CG_DIALECT_CG_CONTROLOPS_TD

include "cg/Dialect/CG/CommandOps.td"

defvar ControlTraits = [CG_ControlOpInterface, DeclareOpInterfaceMethods<SymbolUserOpInterface>];

class CG_ControlOp<string mnemonic> : CG_Op<mnemonic, ControlTraits> {
  let arguments = (ins FlatSymbolRefArrayAttr:$bodies, Variadic<CG_Tensor>:$inputs);
  let results = (outs Variadic<CG_Tensor>:$results);
  let assemblyFormat = "$bodies `(` $inputs `)` attr-dict `:` functional-type($inputs, $results)";
}

def CG_IfOp : CG_ControlOp<"if"> {
  let summary = "Call one of two functions";
  let description = [{
    The first input is the condition. If it is true the first function is called, and otherwise the
    second. Both take all the inputs, and must not update any. The results are row-major.

    ```mlir
    %y = cg.if [@then, @else] (%c, %x) : (tensor<i1>, tensor<4xf32>) -> tensor<4xf32>
    ```
  }];
}

def CG_WhileOp : CG_ControlOp<"while"> {
  let summary = "Call a function for as long as a condition holds";
  let description = [{
    The leading inputs, one for each result, are loop-carried, and the first of them is the
    condition. The function takes all the inputs, and sets the next values of the loop-carried ones
    with `cg.update`. The results are their final values.

    ```mlir
    %done, %y = cg.while [@step] (%c, %x, %w)
        : (tensor<i1>, tensor<4xf32>, tensor<4xf32>) -> (tensor<i1>, tensor<4xf32>)
    ```
  }];
}

def CG_ConditionalOp : CG_CommandOp<"conditional",
    (ins FlatSymbolRefArrayAttr:$bodies, UnitAttr:$loops, Variadic<CG_Buffer>:$buffers,
         DenseI32ArrayAttr:$accesses, Optional<CG_Buffer>:$workspace), [{
      (`while` $loops^):(`if`)? $bodies custom<BufferList>($buffers, type($buffers), $accesses)
      (`workspace` `(` $workspace^ `:` type($workspace) `)`)? attr-dict
    }], ControlTraits> {
  let summary = "A branch or a loop that runs on the device, as a CUDA conditional node";
  let description = [{
    The first buffer holds the condition. `if` runs one of two functions, and `while` runs one
    function until the condition is false. Each function takes the buffers as its arguments, holds
    at most one `cg.capture`, and uses no host values. Its pool is placed in the workspace, which
    `--cg-plan-pools` provides.

    ```mlir
    %t = cg.conditional while [@step] (read_write %c : memref<i1>, read_write %x : memref<4xf32>)
    ```
  }];
}

#endif
