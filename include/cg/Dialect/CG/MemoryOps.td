// Ops that define buffers: temporaries, pools, slices and constants.

#ifndef CG_DIALECT_CG_MEMORYOPS_TD
#define CG_DIALECT_CG_MEMORYOPS_TD

include "cg/Dialect/CG/CGBase.td"

class CG_AllocatingOp<string mnemonic>
    : CG_Op<mnemonic, [DeclareOpInterfaceMethods<CG_UncapturableOpInterface>]> {
  let results = (outs Res<CG_Buffer, "", [MemAlloc]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def CG_AllocOp : CG_AllocatingOp<"alloc"> {
  let summary = "A temporary buffer that is not yet assigned to a pool";
  let description = [{
    `--cg-plan-pools` replaces it by a slice of a pool. It lives for one call.

    ```mlir
    %t = cg.alloc : memref<4x8xf32>
    ```
  }];
}

def CG_PoolOp : CG_AllocatingOp<"pool"> {
  let summary = "The scratch memory of one call";
  let description = [{
    The runtime places the pool, aligned to 256 bytes, in an arena that all plans on a stream share.
    Its contents are therefore undefined when a call starts, and neither the pool nor a slice of it
    may escape the function.

    ```mlir
    %pool = cg.pool : memref<4096xi8>
    ```
  }];
}

def CG_SliceOp : CG_Op<"slice", [Pure]> {
  let summary = "Part of a buffer, at a byte offset, with a type of its own";
  let description = [{
    The slice must lie inside its source, and be aligned to its element size.

    ```mlir
    %a = cg.slice %pool[256] : memref<4096xi8> -> memref<4x8xf32>
    %column = cg.slice %a[4] : memref<4x8xf32> -> memref<4xf32, strided<[8]>>
    ```
  }];
  let arguments = (ins CG_Buffer:$source, CG_Size:$offset);
  let results = (outs CG_Buffer:$result);
  let assemblyFormat =
      "$source `[` custom<Size>($offset) `]` attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
  let hasFolder = 1;
}

def CG_ConstantOp : CG_Op<"constant", [Pure]> {
  let summary = "A read-only buffer, uploaded once";
  let description = [{
    ```mlir
    %w = cg.constant dense<[1.0, 2.0]> : tensor<2xf32> as memref<2xf32>
    ```
  }];
  let arguments = (ins ElementsAttr:$value);
  let results = (outs CG_Buffer:$result);
  let assemblyFormat = "$value `as` type($result) attr-dict";
  let hasVerifier = 1;
}

#endif
