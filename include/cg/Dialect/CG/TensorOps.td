// Computations on tensors that linalg cannot express, or not compactly.

#ifndef CG_DIALECT_CG_TENSOROPS_TD
#define CG_DIALECT_CG_TENSOROPS_TD

include "cg/Dialect/CG/CGBase.td"
include "mlir/Dialect/Arith/IR/ArithBase.td"

def CG_ViewOp : CG_Op<"view", [Pure, AllElementTypesMatch<["source", "result"]>]> {
  let summary = "Reindex a tensor";
  let description = [{
    `result[i...] = source[map(i...)]`. Reshapes, slices, transposes, broadcasts and sliding
    windows are all views. A view of a view folds into one, and no view moves data by itself.

    ```mlir
    %t = cg.view %x by affine_map<(i, j) -> (j, i)> : tensor<4x8xf32> -> tensor<8x4xf32>
    ```
  }];
  let arguments = (ins CG_Tensor:$source, AffineMapAttr:$map);
  let results = (outs CG_Tensor:$result);
  let assemblyFormat = "$source `by` $map attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
  let hasFolder = 1;
}

def CG_RelayoutOp : CG_Op<"relayout", [NoMemoryEffect, AllTypesMatch<["source", "result"]>]> {
  let summary = "Store a tensor in memory of its own, with given strides";
  let description = [{
    The value is unchanged. The producer of `source` usually fuses with this op, and so writes the
    wanted layout directly. With `apart`, no later op joins that kernel.

    ```mlir
    %nhwc = cg.relayout %x strides [192, 1, 24, 3] : tensor<2x3x8x8xf16>
    ```
  }];
  let arguments = (ins CG_Tensor:$source, DenseI64ArrayAttr:$strides, UnitAttr:$apart);
  let results = (outs CG_Tensor:$result);
  let assemblyFormat = "$source `strides` $strides (`apart` $apart^)? attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def CG_ReduceOp : CG_Op<"reduce", [Pure, AllElementTypesMatch<["source", "result"]>]> {
  let summary = "Combine elements along dimensions, in any order";
  let description = [{
    The result lacks the reduced dimensions. Half types accumulate in f32. The order of combination
    depends on the types alone, so every run gives the same bits.

    `product [B, M, N]` marks the sums of a matrix product, whose last dimension is reduced and whose
    result lies in memory as B matrices of M by N. It changes how threads share the work, and not
    the result's meaning.

    ```mlir
    %sums = cg.reduce addf %x over [1] : tensor<4x8xf32> -> tensor<4xf32>
    ```
  }];
  let arguments = (ins AtomicRMWKindAttr:$kind, CG_Tensor:$source, DenseI64ArrayAttr:$dimensions,
                       OptionalAttr<DenseI64ArrayAttr>:$product);
  let results = (outs CG_Tensor:$result);
  let assemblyFormat = [{
    $kind $source `over` $dimensions (`product` $product^)? attr-dict
    `:` type($source) `->` type($result)
  }];
  let extraClassDeclaration = [{
    /// The sizes of the reduced dimensions.
    ::llvm::SmallVector<int64_t> getReducedShape();
    /// The source index that has `kept` in the kept dimensions and `reduced` in the others.
    ::llvm::SmallVector<::mlir::AffineExpr> getSourceIndex(
        ::llvm::ArrayRef<::mlir::AffineExpr> kept, ::llvm::ArrayRef<::mlir::AffineExpr> reduced);
  }];
  let hasVerifier = 1;
}

def CG_ScatterOp : CG_Op<"scatter", [Pure, AllTypesMatch<["target", "result"]>,
                                     AllElementTypesMatch<["values", "target"]>]> {
  let summary = "Replace some elements of a tensor, in place where possible";
  let description = [{
    `result[map(i..., indices[i...]...)] = values[i...]`, and other elements are those of `target`.
    Each tensor of `indices` has the shape of `values`, and is checked to lie below its entry of
    `limits`. Two values may go to one element only if `i` differs in no dimension that the map
    uses. Then any of them is kept, or with `combining addf` and the like, all are combined with
    the element, in any order. With `ordered`, they arrive in row-major order.

    ```mlir
    %c = cg.scatter %row into %cache by affine_map<(i, j, slot) -> (slot, j)>
        at (%slot : tensor<1x64xi64>) limits [512] : tensor<1x64xf32> into tensor<512x64xf32>
    ```
  }];
  let arguments = (ins CG_Tensor:$target, CG_Tensor:$values,
                       Variadic<StaticShapeTensorOf<[I64]>>:$indices, AffineMapAttr:$map,
                       DenseI64ArrayAttr:$limits, OptionalAttr<AtomicRMWKindAttr>:$combiner,
                       UnitAttr:$ordered);
  let results = (outs CG_Tensor:$result);
  let assemblyFormat = [{
    (`combining` $combiner^)? (`ordered` $ordered^)? $values `into` $target `by` $map
    (`at` ` ` `(` $indices^ `:` type($indices) `)`)? `limits` $limits attr-dict
    `:` type($values) `into` type($target)
  }];
  let hasVerifier = 1;
}

def CG_UpdateOp : CG_Op<"update", [SameTypeOperands]> {
  let summary = "Give an argument a new value, which the caller sees";
  let description = [{
    The argument must be dense, and is updated at most once. Within the function it keeps its old
    value. `--cg-update-in-place` has the producers of `value` write the argument directly.

    ```mlir
    cg.update %cache with %new : tensor<512x64xf32>
    ```
  }];
  let arguments = (ins CG_Tensor:$argument, CG_Tensor:$value);
  let assemblyFormat = "$argument `with` $value attr-dict `:` type($argument)";
  let hasVerifier = 1;
}

def CG_SpecialOp : CG_Op<"special", [Pure, SameOperandsAndResultType]> {
  let summary = "A scalar function that libdevice has and the math dialect lacks";
  let description = [{
    It is one of `cyl_bessel_i0`, `cyl_bessel_i1`, `erfcx`, `erfinv`, `j0`, `j1`, `lgamma`,
    `normcdfinv`, `y0` and `y1`, or with two operands `hypot`. It belongs in the body of a generic.

    ```mlir
    %y = cg.special "lgamma"(%x) : f32
    ```
  }];
  let arguments = (ins StrAttr:$function, Variadic<AnyTypeOf<[F32, F64]>>:$inputs);
  let results = (outs AnyTypeOf<[F32, F64]>:$result);
  let assemblyFormat = "$function `` `(` $inputs `)` attr-dict `:` type($result)";
  let hasVerifier = 1;
}

class CG_RoutineOp<string mnemonic> : CG_Op<mnemonic, [Pure, CG_RoutineOpInterface]> {
  let results = (outs CG_Tensor:$result);
  let assemblyFormat = "$routine `(` operands `)` attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def CG_MatmulOp : CG_RoutineOp<"matmul"> {
  let summary = "Batched matrix product";
  let description = [{
    See `#cg.matmul`. When `rhs` is one matrix broadcast over the batch, canonicalization folds the
    batch into the rows of `lhs`.

    ```mlir
    %c = cg.matmul <> (%a, %b) : (tensor<1x4x8xf32>, tensor<1x8x2xf32>) -> tensor<1x4x2xf32>
    ```
  }];
  let arguments = (ins CG_Tensor:$lhs, CG_Tensor:$rhs, Optional<CG_Tensor>:$bias,
                       CG_MatmulAttr:$routine);
  let hasCanonicalizeMethod = 1;
}

def CG_ConvolutionOp : CG_RoutineOp<"convolution"> {
  let summary = "Convolution";
  let description = [{
    See `#cg.convolution`.

    ```mlir
    %y = cg.convolution <strides = [1, 1], padding = [1, 1], dilations = [1, 1]> (%x, %w)
        : (tensor<1x3x8x8xf16>, tensor<4x3x3x3xf16>) -> tensor<1x4x8x8xf16>
    ```
  }];
  let arguments = (ins CG_Tensor:$input, CG_Tensor:$filter, CG_ConvolutionAttr:$routine);
}

def CG_AttentionOp : CG_RoutineOp<"attention"> {
  let summary = "Scaled dot-product attention";
  let description = [{
    See `#cg.attention`.

    ```mlir
    %o = cg.attention <scale = 0.125, causal = true> (%q, %k, %v)
        : (tensor<1x4x16x64xbf16>, tensor<1x2x16x64xbf16>, tensor<1x2x16x64xbf16>)
        -> tensor<1x4x16x64xbf16>
    ```
  }];
  let arguments = (ins CG_Tensor:$query, CG_Tensor:$key, CG_Tensor:$value,
                       Optional<CG_Tensor>:$bias, CG_AttentionAttr:$routine);
}

def CG_AnyRoutineOp : CG_Op<"routine", [Pure, CG_RoutineOpInterface]> {
  let summary = "A routine that only a library computes";
  let description = [{
    `layouts` gives the strides of each result, and `--cg-assign-layouts` chooses them.

    ```mlir
    %dx = cg.routine #cg.convolution_gradient<convolution = <strides = [1, 1], padding = [0, 0],
                                                             dilations = [1, 1]>> (%dy, %w)
        : (tensor<1x4x6x6xf16>, tensor<4x3x3x3xf16>) -> tensor<1x3x8x8xf16>
    ```
  }];
  let arguments = (ins Variadic<CG_Tensor>:$inputs, CG_RoutineAttrInterface:$routine,
      OptionalAttr<TypedArrayAttrBase<DenseI64ArrayAttr, "lists of strides">>:$layouts);
  let results = (outs Variadic<CG_Tensor>:$results);
  let assemblyFormat = [{
    $routine `(` $inputs `)` (`layouts` $layouts^)? attr-dict `:` functional-type($inputs, $results)
  }];
  let hasVerifier = 1;
}

#endif
