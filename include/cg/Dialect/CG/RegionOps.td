// Ops that group other ops: graphs and fusions.

#ifndef CG_DIALECT_CG_REGIONOPS_TD
#define CG_DIALECT_CG_REGIONOPS_TD

include "cg/Dialect/CG/CGBase.td"

class CG_GraphOp<string mnemonic>
    : CG_Op<mnemonic, [CG_RegionOpInterface, RecursiveMemoryEffects,
                       SingleBlockImplicitTerminator<"YieldOp">]> {
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "(`->` type($results)^)? attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
  let hasCanonicalizeMethod = 1;
}

def CG_CaptureOp : CG_GraphOp<"capture"> {
  let summary = "Device work that becomes one CUDA graph";
  let description = [{
    The body holds tensor ops or commands. It may take one argument, the stream on which the graph
    is launched. Only tokens and streams order its commands: their position in the body does not.
    The regions of a function run in program order.

    The rules of CUDA's stream capture apply. The body must not read back to the host, synchronize,
    allocate or copy pageable memory. It must join each stream that it forks, and may wait only for
    events that it records.

    ```mlir
    cg.capture {
    ^bb0(%main: !cg.stream):
      %t = cg.copy on(%main) %a to %b : memref<4xf32> to memref<4xf32>
    }
    ```
  }];
}

def CG_HostOp : CG_GraphOp<"host"> {
  let summary = "Host work between graphs";
  let description = [{
    Like `cg.capture`, on host tensors or host buffers. The host device runs it.

    ```mlir
    cg.host {
      %t = cg.fill 1.0 : f32 into %h : memref<4xf32, #cg.host>
    }
    ```
  }];
}

def CG_FusionOp : CG_Op<"fusion", [IsolatedFromAbove, RecursiveMemoryEffects, SingleBlock]> {
  let summary = "Tensor ops that become one kernel";
  let description = [{
    Only the operands and the results are stored in memory. All results have the same number of
    elements, except that a fusion with a reduction may also have results of the reduced size. For
    each result, `tied` gives the index of the operand that it overwrites in place, or -1.

    ```mlir
    %sums = cg.fusion(%x) : (tensor<4x8xf32>) -> tensor<4xf32> {
    ^bb0(%arg: tensor<4x8xf32>):
      %0 = cg.reduce addf %arg over [1] : tensor<4x8xf32> -> tensor<4xf32>
      cg.yield %0 : tensor<4xf32>
    }
    ```
  }];
  let arguments = (ins Variadic<CG_Tensor>:$inputs, OptionalAttr<DenseI64ArrayAttr>:$tied);
  let results = (outs Variadic<CG_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat =
      "`(` $inputs `)` (`tied` $tied^)? attr-dict `:` functional-type($inputs, $results) $region";
  let extraClassDeclaration = [{
    /// The operand that a result overwrites, or null.
    ::mlir::Value getTiedOperand(unsigned result) {
      return getTied() && (*getTied())[result] >= 0 ? getOperand((*getTied())[result]) : nullptr;
    }
  }];
  let hasRegionVerifier = 1;
}

def CG_YieldOp : CG_Op<"yield", [Pure, Terminator,
                                 ParentOneOf<["CaptureOp", "HostOp", "FusionOp", "KernelOp",
                                              "SerialOp"]>]> {
  let summary = "Give the results of a region";
  let description = [{
    ```mlir
    cg.yield %0 : tensor<4xf32>
    ```
  }];
  let arguments = (ins Variadic<AnyType>:$values);
  let builders = [OpBuilder<(ins), [{}]>];
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

#endif
