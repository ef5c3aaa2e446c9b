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
    `symbols` gives the size that each symbol of the map stands for.

    ```mlir
    %t = cg.view %x by affine_map<(i, j) -> (j, i)> : tensor<4x8xf32> -> tensor<8x4xf32>
    %last = cg.view %y by affine_map<()[s] -> (s)> symbols [#n - 1]
        : tensor<?xf32, #cg.sizes<#n>> -> tensor<f32>
    ```
  }];
  let arguments = (ins CG_Tensor:$source, AffineMapAttr:$written_map,
                       OptionalAttr<CG_Sizes>:$symbols);
  let results = (outs CG_Tensor:$result);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$source,
                                 "::mlir::AffineMap":$map)>];
  let assemblyFormat = [{
    $source `by` $written_map (`symbols` custom<Sizes>($symbols)^)? attr-dict
    `:` type($source) `->` type($result)
  }];
  let extraClassDeclaration = [{
    /// The map with its sizes in place, as `toAffine` writes them. The builder takes that form too.
    ::mlir::AffineMap getMap();
  }];
  let hasVerifier = 1;
  let hasFolder = 1;
}

def CG_SplatOp : CG_Op<"splat", [Pure]> {
  let summary = "A tensor with one value everywhere";
  let description = [{
    This is `arith.constant` for symbolic sizes.

    ```mlir
    %zeros = cg.splat 0.0 : f32 into tensor<?xf32, #cg.sizes<#n>>
    ```
  }];
  let arguments = (ins TypedAttrInterface:$value);
  let results = (outs CG_Tensor:$result);
  let assemblyFormat = "$value `into` type($result) attr-dict";
  let hasVerifier = 1;
  let hasFolder = 1;
}

def CG_SizeOp : CG_Op<"size", [Pure]> {
  let summary = "The value of a size in this call";
  let description = [{
    The op is used in the body of a `linalg.generic`.

    ```mlir
    %count = cg.size #batch * #n
    ```
  }];
  let arguments = (ins CG_Size:$value);
  let results = (outs I64:$result);
  let assemblyFormat = "custom<Size>($value) attr-dict";
  let hasFolder = 1;
}

def CG_ConcatOp : CG_Op<"concat", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Join tensors along a dimension";
  let description = [{
    This is `tensor.concat`, for symbolic sizes too.

    ```mlir
    %c = cg.concat dim(0) %a, %b : (tensor<2xf32>, tensor<3xf32>) -> tensor<5xf32>
    ```
  }];
  let arguments = (ins I64Attr:$dim, Variadic<CG_Tensor>:$inputs);
  let results = (outs CG_Tensor:$result);
  let assemblyFormat = "`dim` `(` $dim `)` $inputs attr-dict `:` functional-type($inputs, $result)";
  let hasVerifier = 1;
}

def CG_InsertSliceOp : CG_Op<"insert_slice", [Pure, AllTypesMatch<["dest", "result"]>,
                                              AllElementTypesMatch<["source", "dest"]>]> {
  let summary = "Replace a slice of a tensor";
  let description = [{
    `result[offsets + i * steps] = source[i]`, and all other elements are those of `dest`. This is
    `tensor.insert_slice`, for symbolic sizes too. A pad is an insertion into a splat.

    ```mlir
    %p = cg.insert_slice %x into %zeros at [1] steps [1] : tensor<2xf32> into tensor<4xf32>
    ```
  }];
  let arguments = (ins CG_Tensor:$source, CG_Tensor:$dest, CG_Sizes:$offsets, CG_Sizes:$steps);
  let results = (outs CG_Tensor:$result);
  let assemblyFormat = [{
    $source `into` $dest `at` custom<Sizes>($offsets) `steps` custom<Sizes>($steps) attr-dict
    `:` type($source) `into` type($dest)
  }];
  let hasVerifier = 1;
  let hasFolder = 1;
}

def CG_RelayoutOp : CG_Op<"relayout", [NoMemoryEffect, AllTypesMatch<["source", "result"]>]> {
  let summary = "Store a tensor in memory of its own, with given strides";
  let description = [{
    The value is unchanged. The producer of `source` usually fuses with this op, and so writes the
    wanted layout directly. With `apart`, no consumer is fused into that kernel, which keeps the
    work of a side stream separate.

    ```mlir
    %nhwc = cg.relayout %x strides [192, 1, 24, 3] : tensor<2x3x8x8xf16>
    ```
  }];
  let arguments = (ins CG_Tensor:$source, CG_Sizes:$strides, UnitAttr:$apart);
  let results = (outs CG_Tensor:$result);
  let assemblyFormat =
      "$source `strides` custom<Sizes>($strides) (`apart` $apart^)? attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def CG_ReduceOp : CG_Op<"reduce", [Pure, AllElementTypesMatch<["source", "result"]>]> {
  let summary = "Combine elements along dimensions, in any order";
  let description = [{
    The reduced dimensions are dropped from the result. Half types accumulate in f32. The order in
    which elements are combined is fixed at compile time, so every run gives the same bits.

    ```mlir
    %sums = cg.reduce addf %x over [1] : tensor<4x8xf32> -> tensor<4xf32>
    ```
  }];
  let arguments = (ins AtomicRMWKindAttr:$kind, CG_Tensor:$source, DenseI64ArrayAttr:$dimensions);
  let results = (outs CG_Tensor:$result);
  let assemblyFormat =
      "$kind $source `over` $dimensions attr-dict `:` type($source) `->` type($result)";
  let extraClassDeclaration = [{
    /// The sizes of the reduced dimensions.
    ::cg::Shape getReducedShape();
    /// Builds an index of the source from indices of the `kept` and of the `reduced` dimensions.
    ::llvm::SmallVector<::mlir::AffineExpr> getSourceIndex(
        ::llvm::ArrayRef<::mlir::AffineExpr> kept, ::llvm::ArrayRef<::mlir::AffineExpr> reduced);
  }];
  let hasVerifier = 1;
}

def CG_ContractOp : CG_Op<"contract", [Pure, AllTypesMatch<["lhs", "rhs"]>]> {
  let summary = "A small matmul or convolution, which fuses with its neighbours";
  let description = [{
    Multiplies the operands element by element, and sums along their last dimension, K, in f32. The
    result lies in memory as `B` matrices of `M` by `N`. The operands are usually views: `lhs` repeats
    itself along `N`, and `rhs` along `M`. A convolution's `lhs` is the windows of its input.

    ```mlir
    %sums = cg.contract %rows, %columns as [1, 2, 96] : tensor<1x2x96x64xf16> -> tensor<1x2x96xf32>
    ```
  }];
  let arguments = (ins CG_TensorOf<[F16, BF16, F32]>:$lhs, CG_TensorOf<[F16, BF16, F32]>:$rhs,
                       CG_Sizes:$matrices);
  let results = (outs CG_TensorOf<[F32]>:$result);
  let assemblyFormat =
      "$lhs `,` $rhs `as` custom<Sizes>($matrices) attr-dict `:` type($lhs) `->` type($result)";
  let hasVerifier = 1;
}

def CG_ScatterOp : CG_Op<"scatter", [Pure, AllTypesMatch<["target", "result"]>,
                                     AllElementTypesMatch<["values", "target"]>]> {
  let summary = "Replace some elements of a tensor, in place where possible";
  let description = [{
    `result[map(i..., indices[i...]...)] = values[i...]`, and all other elements are those of
    `target`. Each tensor of `indices` has the shape of `values`, and its elements are checked at
    run time to be non-negative and below its entry of `limits`.

    Two values may be written to the same element only if their positions `i` agree in every
    dimension that the map uses. By default, any one of them is kept. With a combiner, as in
    `combining addf`, all of them are combined with the target's element, in any order. With
    `ordered`, they are applied in row-major order.

    ```mlir
    %c = cg.scatter %row into %cache by affine_map<(i, j, slot) -> (slot, j)>
        at (%slot : tensor<1x64xi64>) limits [512] : tensor<1x64xf32> into tensor<512x64xf32>
    ```
  }];
  let arguments = (ins CG_Tensor:$target, CG_Tensor:$values,
                       Variadic<CG_TensorOf<[I64]>>:$indices, AffineMapAttr:$written_map,
                       OptionalAttr<CG_Sizes>:$symbols, CG_Sizes:$limits,
                       OptionalAttr<AtomicRMWKindAttr>:$combiner, UnitAttr:$ordered);
  let builders = [OpBuilder<(ins "::mlir::Value":$target, "::mlir::Value":$values,
      "::mlir::ValueRange":$indices, "::mlir::AffineMap":$map, "::llvm::ArrayRef<::cg::Size>":$limits,
      "::mlir::arith::AtomicRMWKindAttr":$combiner, CArg<"bool", "false">:$ordered)>];
  let extraClassDeclaration = [{
    /// As for `cg.view`.
    ::mlir::AffineMap getMap();
  }];
  let results = (outs CG_Tensor:$result);
  let assemblyFormat = [{
    (`combining` $combiner^)? (`ordered` $ordered^)? $values `into` $target `by` $written_map
    (`symbols` custom<Sizes>($symbols)^)? (`at` ` ` `(` $indices^ `:` type($indices) `)`)?
    `limits` custom<Sizes>($limits) attr-dict
    `:` type($values) `into` type($target)
  }];
  let hasVerifier = 1;
}

def CG_UpdateOp : CG_Op<"update", [SameTypeOperands]> {
  let summary = "Update an argument in place";
  let description = [{
    The caller sees the new value after the call, while uses within the function still see the old
    one. The argument must be dense, and may be updated only once. `--cg-update-in-place` makes the
    producers of `value` write to the argument directly.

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
    The function is one of `cyl_bessel_i0`, `cyl_bessel_i1`, `erfcx`, `erfinv`, `j0`, `j1`,
    `lgamma`, `normcdfinv`, `y0` and `y1`, or `hypot`, which takes two operands. The op is used in
    the body of a `linalg.generic`.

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
  let summary = "Batched matmul";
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
  let summary = "A library call that has no op of its own";
  let description = [{
    The attribute is a `#cg.convolution_gradient`, a `#cg.fused_convolution` or a
    `#cg.attention_pass`, for which cg generates no kernels. `layouts` gives the strides of each result,
    and `--cg-assign-layouts` chooses them.

    ```mlir
    %dx = cg.routine #cg.convolution_gradient<convolution = <strides = [1, 1], padding = [0, 0],
                                                             dilations = [1, 1]>> (%dy, %w)
        : (tensor<1x4x6x6xf16>, tensor<4x3x3x3xf16>) -> tensor<1x3x8x8xf16>
    ```
  }];
  let arguments = (ins Variadic<CG_Tensor>:$inputs, CG_RoutineAttrInterface:$routine,
      OptionalAttr<TypedArrayAttrBase<CG_Sizes, "lists of strides">>:$layouts);
  let results = (outs Variadic<CG_Tensor>:$results);
  let assemblyFormat = [{
    $routine `(` $inputs `)` (`layouts` $layouts^)? attr-dict `:` functional-type($inputs, $results)
  }];
  let hasVerifier = 1;
}

#endif
