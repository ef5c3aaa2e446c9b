// What a launch refers to, before and after code generation.

#ifndef CG_DIALECT_CG_KERNELOPS_TD
#define CG_DIALECT_CG_KERNELOPS_TD

include "cg/Dialect/CG/CGBase.td"
include "mlir/IR/SymbolInterfaces.td"

def CG_KernelOp : CG_Op<"kernel", [IsolatedFromAbove, SingleBlock, Symbol]> {
  let summary = "An outlined fusion";
  let description = [{
    `buffers` lists the buffer type of each argument of the body, and then of each result.
    `alignments` gives the alignment of each buffer, in bytes. A host buffer stands for a launch
    parameter, which is passed by value. A result that is `tied` to an argument, as in `cg.fusion`,
    overwrites it and has no buffer of its own. `--cg-emit-kernels` turns this op into a `gpu.func`.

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
    /// The index in `buffers` of the buffer that holds a result.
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
    The op holds code for each requested target: PTX for `chip`, and an x86-64 object for the host
    device. `parameters` gives a size in bytes for each parameter: that of the buffer behind a
    pointer, or that of a value. Where that varies, it is -1 less the position of the entry in the
    launch's `sizes` that gives it. A kernel with `checks` takes one more pointer, to a status word for
    each check. A kernel that uses programmatic dependent launch has `early`, which lists the
    parameters that it reads before it waits for its predecessors.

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
