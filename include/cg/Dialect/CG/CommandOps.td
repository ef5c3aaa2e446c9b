// Commands: the ops that become the nodes of a CUDA graph.

#ifndef CG_DIALECT_CG_COMMANDOPS_TD
#define CG_DIALECT_CG_COMMANDOPS_TD

include "cg/Dialect/CG/CGBase.td"
include "mlir/IR/SymbolInterfaces.td"

class CG_CommandOp<string mnemonic, dag commandArguments, string commandFormat,
                   list<Trait> traits = []>
    : CG_Op<mnemonic, traits # [
        AttrSizedOperandSegments, ParentOneOf<["CaptureOp", "HostOp"]>,
        DeclareOpInterfaceMethods<MemoryEffectsOpInterface>, CG_CommandOpInterface]> {
  let arguments = !con((ins Optional<CG_Stream>:$stream, Variadic<CG_Token>:$after),
                       commandArguments);
  let results = (outs CG_Token:$token);
  let assemblyFormat = "(`on` `(` $stream^ `)`)? (`after` `(` $after^ `)`)? " # commandFormat;
  let extraClassDeclaration = [{
    ::llvm::SmallVector<::cg::BufferUse> getBufferUses();
  }];
  let extraClassDefinition = [{
    void $cppClass::getEffects(
        ::llvm::SmallVectorImpl<::mlir::MemoryEffects::EffectInstance> &effects) {
      ::cg::getCommandEffects(*this, effects);
    }
  }];
  let hasVerifier = 1;
  let hasCanonicalizeMethod = 1;
}

def CG_LaunchOp : CG_CommandOp<"launch",
    (ins SymbolRefAttr:$kernel, OptionalAttr<CG_Sizes>:$grid,
         OptionalAttr<DenseI64ArrayAttr>:$block, Variadic<CG_Buffer>:$buffers,
         DenseI32ArrayAttr:$accesses, OptionalAttr<DenseI64ArrayAttr>:$early,
         OptionalAttr<CG_Sizes>:$sizes), [{
      $kernel (`grid` custom<Sizes>($grid)^)? (`block` $block^)? (`early` $early^)?
      (`sizes` custom<Sizes>($sizes)^)?
      custom<BufferList>($buffers, type($buffers), $accesses) attr-dict
    }], [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Run a kernel";
  let description = [{
    The kernel is a `cg.kernel`, a `gpu.func` or a `cg.binary`. The last two need `grid` and
    `block`, of one to three sizes each. Each argument is marked `read`, `write` or `read_write`,
    or `value` for a host buffer of one element that is passed by value. The marks are checked
    against the body of a `gpu.func`.

    The kernel takes the values of `sizes` after its buffers, each as an i64. The grid's first size
    may be symbolic, and where it is 0 the launch does nothing.

    `early` asks for programmatic dependent launch: the kernel may start as soon as the kernels that
    it depends on have started. Until it has waited for them to finish, it reads only the listed
    arguments. The kernel must declare the same list, which `--cg-overlap-launches` arranges.

    ```mlir
    %t1 = cg.launch after(%t0) @kernels::@scale grid [4] block [64]
        (read %x : memref<256xf32>, write %y : memref<256xf32>)
    ```
  }];
  let extraClassDeclaration = [{
    ::llvm::SmallVector<::cg::BufferUse> getBufferUses();
    /// `sizes`, or an empty list.
    ::llvm::ArrayRef<::cg::Size> getSizeArguments() {
      return getSizes().value_or(::llvm::ArrayRef<::cg::Size>());
    }
  }];
}

def CG_CopyOp : CG_CommandOp<"copy", (ins CG_Buffer:$source, CG_Buffer:$target, UnitAttr:$staged),
    "(`staged` $staged^)? $source `to` $target attr-dict `:` type($source) `to` type($target)"> {
  let summary = "Copy a dense buffer to another of the same layout";
  let description = [{
    A `staged` copy has a host buffer as its source. Each launch of the graph first copies that
    buffer to a pinned staging buffer of its own, so the host may change the source as soon as the
    launch returns.

    ```mlir
    %t = cg.copy %a to %b : memref<4xf32> to memref<4xf32>
    ```
  }];
}

def CG_FillOp : CG_CommandOp<"fill", (ins TypedAttrInterface:$value, CG_Buffer:$target),
    "$value `into` $target attr-dict `:` type($target)"> {
  let summary = "Set every element of a dense buffer";
  let description = [{
    The runtime repeats a pattern of up to four bytes, so the two
    halves of a 64-bit value must be equal, as they are in zero.

    ```mlir
    %t = cg.fill 1.0 : f32 into %a : memref<4xf32>
    ```
  }];
}

def CG_LibraryOp : CG_CommandOp<"library",
    (ins CG_RoutineAttrInterface:$routine, Variadic<CG_Buffer>:$inputs, Variadic<CG_Buffer>:$outputs,
         Optional<CG_Buffer>:$workspace, UnitAttr:$early), [{
      $routine (`early` $early^)?
      `ins` `(` $inputs `:` type($inputs) `)` `out` `(` $outputs `:` type($outputs) `)`
      (`workspace` `(` $workspace^ `:` type($workspace) `)`)? attr-dict
    }]> {
  let summary = "Call cuBLASLt or cuDNN";
  let description = [{
    The attribute says which library call to make. The library picks an algorithm that fits in the
    workspace. The host device runs a reference implementation instead.

    `early` allows programmatic dependent launch, if the library uses it. Only the first input is
    then sure to be read after the wait, so the others count as a `cg.launch`'s early arguments do.

    ```mlir
    %t = cg.library #cg.matmul<> ins(%a, %b : memref<1x4x8xf32>, memref<1x8x2xf32>)
        out(%c : memref<1x4x2xf32>)
    ```
  }];
}

#endif
