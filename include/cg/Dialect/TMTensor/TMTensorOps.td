// The ops of torch-mlir's tm_tensor dialect that cg reads. Upstream MLIR lacks the dialect.

include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def TMTensor_Dialect : Dialect {
  let name = "tm_tensor";
  let cppNamespace = "::cg::tm_tensor";
  let summary = "torch-mlir's tensor ops, for import only";
}

class TMTensor_Op<string mnemonic, list<Trait> traits = []>
    : Op<TMTensor_Dialect, mnemonic, traits # [Pure]>;

defvar InsAndOuts = [{
  attr-dict `ins` `(` $inputs `:` type($inputs) `)` `outs` `(` $outputs `:` type($outputs) `)`
}];

def TMTensor_AttentionOp : TMTensor_Op<"attention", [AttrSizedOperandSegments]> {
  let summary = "softmax(scale * Q K^T + mask) V, on query, key, value and an optional mask";
  let arguments = (ins Variadic<AnyRankedTensor>:$inputs, Variadic<AnyRankedTensor>:$outputs,
                       OptionalAttr<F64Attr>:$scale);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = !strconcat(InsAndOuts, "`->` type($result)");
  let hasVerifier = 1;
}

def TMTensor_ScanOp : TMTensor_Op<"scan", [AttrSizedOperandSegments, SingleBlock]> {
  let summary = "A prefix scan along a dimension, which also gives its final value";
  let arguments = (ins Variadic<AnyRankedTensor>:$inputs, Variadic<AnyRankedTensor>:$outputs,
                       I64Attr:$dimension, BoolAttr:$inclusive);
  let results = (outs AnyRankedTensor:$result, AnyRankedTensor:$total);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = !strconcat("`dimension` `(` $dimension `)` `inclusive` `(` $inclusive `)`",
                                  InsAndOuts, "$region `->` type($result) `,` type($total)");
  let hasVerifier = 1;
}

def TMTensor_ScatterOp : TMTensor_Op<"scatter", [AttrSizedOperandSegments, SingleBlock]> {
  let summary = "Combines updates with the slices of a tensor that rows of indices select";
  let arguments = (ins Variadic<AnyRankedTensor>:$inputs, Variadic<AnyRankedTensor>:$outputs,
                       DenseI64ArrayAttr:$dimension_map, BoolAttr:$unique_indices);
  let results = (outs AnyRankedTensor:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    attr-dict `unique_indices` `(` $unique_indices `)` `ins` `(` $inputs `:` type($inputs) `)`
    `outs` `(` $outputs `:` type($outputs) `)` $region `->` type($result)
  }];
  let hasVerifier = 1;
}

def TMTensor_SortOp : TMTensor_Op<"sort", [SingleBlock]> {
  let summary = "Sorts tensors together along a dimension, by a comparison of their elements";
  let arguments = (ins Variadic<AnyRankedTensor>:$outputs, I64Attr:$dimension);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    `dimension` `(` $dimension `)` attr-dict `outs` `(` $outputs `:` type($outputs) `)` $region
    `->` type($results)
  }];
  let hasVerifier = 1;
}

def TMTensor_TopkOp : TMTensor_Op<"topk", [AttrSizedOperandSegments, SingleBlock]> {
  let summary = "The top k values along a dimension, among the input's and the initial output's";
  let arguments = (ins Variadic<AnyRankedTensor>:$inputs, Variadic<AnyRankedTensor>:$outputs,
                       I64Attr:$dimension);
  let results = (outs AnyRankedTensor:$values, AnyRankedTensor:$positions);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = !strconcat("`dimension` `(` $dimension `)`", InsAndOuts,
                                  "$region `->` type($values) `,` type($positions)");
  let hasVerifier = 1;
}

def TMTensor_YieldOp : TMTensor_Op<"yield", [Terminator]> {
  let summary = "Gives the result of a combiner";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}
