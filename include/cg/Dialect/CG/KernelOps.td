// What a launch refers to, before and after code generation.

#ifndef CG_DIALECT_CG_KERNELOPS_TD
#define CG_DIALECT_CG_KERNELOPS_TD

include "cg/Dialect/CG/CGBase.td"
include "mlir/IR/SymbolInterfaces.td"

def CG_KernelOp : CG_Op<"kernel", [IsolatedFromAbove, SingleBlock, Symbol]> {
  let summary = "An outlined fusion";
  let description = [{
    `buffers` gives the buffer behind each argument of the body, then behind each result, and
    `alignments` what their addresses are multiples of. A host buffer stands for a launch
    parameter. A result that is `tied` to an argument, as in `cg.fusion`, has no buffer of its own.
    `--cg-emit-kernels` turns this op into a `gpu.func`.

    ```mlir
    cg.kernel @sum buffers [memref<4x8xf32>, memref<4xf32>] alignments [16, 16] {
    ^bb0(%arg: tensor<4x8xf32>):
      %0 = cg.reduce addf %arg over [1] : tensor<4x8xf32> -> tensor<4xf32>
      cg.yield %0 : tensor<4xf32>
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, TypeArrayAttr:$buffers,
                       DenseI64ArrayAttr:$alignments, OptionalAttr<DenseI64ArrayAttr>:$tied);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $sym_name `buffers` $buffers `alignments` $alignments (`tied` $tied^)? attr-dict-with-keyword
    $region
  }];
  let extraClassDeclaration = [{
    /// The number of the buffer that holds a result.
    unsigned getResultBuffer(unsigned result);
    ::cg::Access getAccess(unsigned buffer);
    ::mlir::MemRefType getBufferType(unsigned number) {
      return ::mlir::cast<::mlir::MemRefType>(
          ::mlir::cast<::mlir::TypeAttr>(getBuffers()[number]).getValue());
    }
    auto getBufferTypes() {
      return ::llvm::map_range(getBuffers().getAsValueRange<::mlir::TypeAttr>(),
                               ::llvm::CastTo<::mlir::MemRefType>);
    }
  }];
  let hasRegionVerifier = 1;
}

def CG_BinaryOp : CG_Op<"binary", [Symbol]> {
  let summary = "A compiled kernel";
  let description = [{
    It has an image for each target asked for: PTX for `chip`, and an x86-64 object for the host
    device. `parameters` gives the bytes that each pointer must cover, or the size of a value. A
    kernel with `checks` takes one more pointer, to a status word for each of them. `early` lists
    the parameters that it reads before it waits for its predecessors, if it waits.

    ```mlir
    cg.binary @sum parameters [128, 16] chip "sm_90" ptx "..."
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, DenseI64ArrayAttr:$parameters,
                       OptionalAttr<StrArrayAttr>:$checks, OptionalAttr<StrAttr>:$chip,
                       OptionalAttr<StrAttr>:$ptx, OptionalAttr<StrAttr>:$host,
                       OptionalAttr<DenseI64ArrayAttr>:$early);
  let assemblyFormat = [{
    $sym_name `parameters` $parameters (`checks` $checks^)? (`early` $early^)? (`chip` $chip^)?
    (`ptx` $ptx^)? (`host` $host^)? attr-dict
  }];
}

#endif
