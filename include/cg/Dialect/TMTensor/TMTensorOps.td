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
  let summary = "The running combination along a dimension, and its last value";
  let arguments = (ins Variadic<AnyRankedTensor>:$inputs, Variadic<AnyRankedTensor>:$outputs,
                       I64Attr:$dimension, BoolAttr:$inclusive);
  let results = (outs AnyRankedTensor:$result, AnyRankedTensor:$total);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = !strconcat("`dimension` `(` $dimension `)` `inclusive` `(` $inclusive `)`",
                                  InsAndOuts, "$region `->` type($result) `,` type($total)");
  let hasVerifier = 1;
}

def TMTensor_YieldOp : TMTensor_Op<"yield", [Terminator]> {
  let summary = "Gives the result of a combiner";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}
