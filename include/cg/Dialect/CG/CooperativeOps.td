// Computations whose results the threads of a block find together. Each has an emitter of its own.

#ifndef CG_DIALECT_CG_COOPERATIVEOPS_TD
#define CG_DIALECT_CG_COOPERATIVEOPS_TD

include "cg/Dialect/CG/CGBase.td"
include "mlir/Dialect/Arith/IR/ArithBase.td"

def CG_ScanOp : CG_Op<"scan", [Pure, CG_CooperativeOpInterface,
                               AllTypesMatch<["source", "result"]>]> {
  let summary = "Combine each element with those before it";
  let description = [{
    The scan is inclusive. As in `cg.reduce`, the order of combining is fixed at compile time.

    With `carries`, the dimension is cut into parts of `length` elements, and each part is scanned
    by itself, starting from its carry. `carries` has the source's shape, but for the number of parts.

    ```mlir
    %sums = cg.scan addf %x along 1 : tensor<4x8xf32>
    %rest = cg.scan addf %x along 1 from %c : tensor<4x2xf32> every 4 : tensor<4x8xf32>
    ```
  }];
  let arguments = (ins AtomicRMWKindAttr:$kind, CG_Tensor:$source, I64Attr:$dimension,
                       Optional<CG_Tensor>:$carries, OptionalAttr<CG_Size>:$length);
  let results = (outs CG_Tensor:$result);
  let assemblyFormat = [{
    $kind $source `along` $dimension
    (`from` $carries^ `:` type($carries) `every` custom<Size>($length))? attr-dict `:` type($result)
  }];
  let extraClassDeclaration = [{
    ::mlir::Value getSummary() { return {}; }
  }];
  let hasVerifier = 1;
}

def CG_SortOp : CG_Op<"sort", [Pure, CG_CooperativeOpInterface,
                               AllTypesMatch<["source", "result"]>]> {
  let summary = "Sort short rows of integers in shared memory";
  let description = [{
    The last dimension is sorted, and has at most 4,096 elements. They ascend by the unsigned number
    in their bytes from `first` up to `end`, where byte 0 is the least significant. The sort is stable.

    A sort by one byte can give a `summary`, with 257 entries for each row. Entry `d` is the number of
    elements whose byte is below `d`. Longer rows are sorted by joining such tiles.

    ```mlir
    %sorted = cg.sort %x bytes 4 to 8 : tensor<2x1000xi64>
    %tiles, %starts = cg.sort %x bytes 4 to 5 : tensor<2x1000xi64>, tensor<2x257xi32>
    ```
  }];
  let arguments = (ins CG_TensorOf<[I32, I64]>:$source, I64Attr:$first, I64Attr:$end);
  let results = (outs CG_Tensor:$result, Optional<CG_TensorOf<[I32]>>:$summary);
  let assemblyFormat =
      "$source `bytes` $first `to` $end attr-dict `:` type($result) (`,` type($summary)^)?";
  let extraClassDeclaration = [{
    static constexpr int64_t maxLength = 4096, digits = 256;
  }];
  let hasVerifier = 1;
}

def CG_ScoresOp : CG_Op<"scores", [Pure, AllElementTypesMatch<["rows", "columns"]>]> {
  let summary = "The dot products of two sets of vectors, which are not stored";
  let description = [{
    `result[b, h, s, t] = sum(rows[b, h, s, :] * columns[b, h, t, :])`, in f32. The vectors have a
    constant length, which is a multiple of 8 and at most 256. The op is meant for the weights of a
    `cg.attend`, whose kernel computes it tile by tile.

    ```mlir
    %s = cg.scores %q, %k : tensor<1x4x9x64xf16>, tensor<1x4x7x64xf16> -> tensor<1x4x9x7xf32>
    ```
  }];
  let arguments = (ins CG_TensorOf<[F16, BF16]>:$rows, CG_TensorOf<[F16, BF16]>:$columns);
  let results = (outs CG_TensorOf<[F32]>:$result);
  let assemblyFormat =
      "$rows `,` $columns attr-dict `:` type($rows) `,` type($columns) `->` type($result)";
  let extraClassDeclaration = [{
    /// Whether this op and `cg.attend` take vectors of this length.
    static bool isVectorLength(::cg::Size length);
  }];
  let hasVerifier = 1;
}

def CG_AttendOp : CG_Op<"attend", [Pure, CG_CooperativeOpInterface, AttrSizedOperandSegments,
                                   AttrSizedResultSegments]> {
  let summary = "Weighted sums of vectors, on tensor cores";
  let description = [{
    For each pair of `weights` and `values`, `sums[b, h, s, :]` is the sum over `t` of
    `weights[b, h, s, t] * values[b, h, t, :]`. The weights are rounded to the type of the values.
    They are any elementwise function of `cg.scores` and of other tensors, and are never stored. Masks,
    biases and both passes of attention are such functions. `t` has at least one value.

    With a `summary`, there is one pair, and the weights first go through a softmax along `t`. The summary
    is its log-sum-exp. A row that is all -inf gives sums of zero. `factors` multiply the softmax's
    result, as dropout does. Where `mask` is false, a weight is left out.

    With `lists`, the weights are cut into blocks of `block_size`, whose sides are multiples of 16. The
    three lists are `blocks`, `counts` and `unmasked`. Row `r` of blocks takes only the columns of blocks
    `blocks[b, h, r, :counts[b, h, r]]`, and ignores the mask in the first `unmasked[b, h, r]` of them.
    `heavy_last` says that later rows have more blocks, and so should start first.

    ```mlir
    %o, %lse = cg.attend %s : tensor<1x4x9x7xf32> to %v : tensor<1x4x7x64xf16>
        -> tensor<1x4x9x64xf32> softmax tensor<1x4x9xf32>
    ```
  }];
  let arguments = (ins Variadic<CG_TensorOf<[F32]>>:$weights,
                       Variadic<CG_TensorOf<[F16, BF16]>>:$values,
                       Optional<CG_TensorOf<[F32]>>:$factors, Optional<CG_TensorOf<[I1]>>:$mask,
                       Variadic<CG_TensorOf<[I32]>>:$lists,
                       OptionalAttr<DenseI64ArrayAttr>:$block_size, UnitAttr:$heavy_last);
  let results = (outs Variadic<CG_TensorOf<[F32]>>:$sums, Optional<CG_TensorOf<[F32]>>:$summary);
  let assemblyFormat = [{
    $weights `:` type($weights) `to` $values `:` type($values)
    (`factors` $factors^ `:` type($factors))? (`mask` $mask^ `:` type($mask))?
    (`lists` $lists^ `:` type($lists))? attr-dict `->` type($sums) (`softmax` type($summary)^)?
  }];
  let extraClassDeclaration = [{
    /// The side of the smallest block, which is that of one `mma`.
    static constexpr int64_t blockStep = 16;
  }];
  let hasVerifier = 1;
}

def CG_GemmOp : CG_Op<"gemm", [Pure, CG_CooperativeOpInterface, AttrSizedOperandSegments]> {
  let summary = "Large matmuls on Hopper's tensor cores, with an epilogue";
  let description = [{
    `[B, M, K] x [B, K, N]` for each of one to four `rhs`, summed in f32 and then rounded. There is a
    bias of `N` elements for each, or none. A result may have any shape: its elements are those of
    `[B, M, N]` in the order of its strides. So the op also serves a 1 × 1 convolution.

    The matrices are strided views of stored tensors. Each has contiguous rows or contiguous columns,
    which start at multiples of 16 bytes. `N` is a constant multiple of 8. The kernel needs `sm_90a`.

    ```mlir
    %gate, %up = cg.gemm %x : tensor<1x512x64xf16> by %g, %u : tensor<1x64x256xf16>, tensor<1x64x256xf16>
        -> tensor<1x512x256xf16>, tensor<1x512x256xf16>
    ```
  }];
  let arguments = (ins CG_TensorOf<[F16, BF16]>:$lhs, Variadic<CG_TensorOf<[F16, BF16]>>:$rhs,
                       Variadic<CG_TensorOf<[F16, BF16]>>:$biases);
  let results = (outs Variadic<CG_TensorOf<[F16, BF16]>>:$products);
  let assemblyFormat = [{
    $lhs `:` type($lhs) `by` $rhs `:` type($rhs) (`plus` $biases^ `:` type($biases))? attr-dict
    `->` type($products)
  }];
  let extraClassDeclaration = [{
    static constexpr int64_t maxProducts = 4;
    ::mlir::Value getSummary() { return {}; }
  }];
  let hasVerifier = 1;
}

def CG_DepthwiseOp : CG_Op<"depthwise", [Pure, CG_CooperativeOpInterface,
                                         AllElementTypesMatch<["input", "result"]>]> {
  let summary = "A convolution of each channel by itself, as a stencil";
  let description = [{
    `[N, C, H, W] x [rows, columns, C] -> [N, C, H', W']`, summed in f32. The filter has constant sizes.
    The kernel is fast if the channels are innermost in memory.

    ```mlir
    %y = cg.depthwise %x, %f strides [1, 1] padding [1, 1] dilations [1, 1]
        : tensor<2x64x9x9xf16>, tensor<3x3x64xf32> -> tensor<2x64x9x9xf16>
    ```
  }];
  let arguments = (ins CG_TensorOf<[F16, BF16, F32]>:$input, CG_TensorOf<[F32]>:$filter,
                       DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$padding,
                       DenseI64ArrayAttr:$dilations);
  let results = (outs CG_Tensor:$result);
  let assemblyFormat = [{
    $input `,` $filter `strides` $strides `padding` $padding `dilations` $dilations attr-dict
    `:` type($input) `,` type($filter) `->` type($result)
  }];
  let extraClassDeclaration = [{
    /// The kernel has code for each tap.
    static constexpr int64_t maxTaps = 128;
    ::mlir::Value getSummary() { return {}; }
  }];
  let hasVerifier = 1;
}

def CG_SerialOp : CG_Op<"serial", [CG_CooperativeOpInterface, SingleBlock,
                                   DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Change tensors element by element, in one thread";
  let description = [{
    Each result starts as a copy of its operand. The body gets a buffer for each, and changes it with
    `memref.load` and `memref.store`. Otherwise it holds what a `linalg.generic` may: scalar ops,
    branches, loops, and `tensor.extract` from tensors outside. All indices are checked.

    ```mlir
    %y = cg.serial (%x) : (tensor<4xf32>) -> tensor<4xf32> {
    ^bb0(%buffer: memref<4xf32>):
      %first = memref.load %buffer[%c0] : memref<4xf32>
      memref.store %first, %buffer[%c3] : memref<4xf32>
      cg.yield
    }
    ```
  }];
  let arguments = (ins Variadic<CG_Tensor>:$inits);
  let results = (outs Variadic<CG_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "`(` $inits `)` attr-dict `:` functional-type($inits, $results) $region";
  let extraClassDeclaration = [{
    ::mlir::Value getSummary() { return {}; }
  }];
  let hasVerifier = 1;
}

#endif
