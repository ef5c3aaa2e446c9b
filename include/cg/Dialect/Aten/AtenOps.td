// Calls of PyTorch's operators.

include "cg/Dialect/CG/CGBase.td"

def Aten_Dialect : Dialect {
  let name = "aten";
  let cppNamespace = "::cg::aten";
  let summary = "Functional calls of PyTorch's operators";
  let description = [{
    A function records PyTorch's settings in unit attributes: `aten.cpu` if all its tensors are on
    the CPU, `aten.matmul_tf32`, `aten.convolution_tf32` and `aten.convolution_ordered`.
    `aten.default_dtype` holds PyTorch's default dtype, unless that is f32. The function's integer
    arguments and results are signless, and calls of `view.dtype` convert them to and from `ui8`.
  }];
  let dependentDialects = ["::cg::CGDialect"];
  let useDefaultAttributePrinterParser = 1;
}

def Aten_OperandAttr : AttrDef<Aten_Dialect, "Operand"> {
  let mnemonic = "operand";
  let summary = "Stands for an operand among the arguments of a call";
  let parameters = (ins "unsigned":$number, "bool":$isScalar);
  let assemblyFormat = "`<` params `>`";
}

def Aten_CallOp : Op<Aten_Dialect, "call", [AttrSizedOperandSegments]> {
  let summary = "Call an overload of an operator";
  let description = [{
    Every argument of the operator's schema is given, in order. An argument is a tensor, `none`, a
    number, a string, a type, a list, or `scalar %t`, which is a Python number held in a tensor of
    rank 0. A `#cg.size` may stand for any integer. The result types are those that PyTorch infers.
    A `host` call runs on the CPU although the program uses a GPU. An `ordered` call must be
    deterministic. No part of a `no_cudnn` call may run in cuDNN.

    Two callees are cg's own, because tensors have no strides at this level. `strided.read` and
    `strided.write` act as `as_strided` and `as_strided_scatter`, and take the strides of their
    first argument as an extra, last argument.

    ```mlir
    %y = aten.call "add.Tensor"(%x, scalar %t, 1) : (tensor<4xf32>, tensor<f64>) -> tensor<4xf32>
    ```
  }];
  let arguments = (ins StrAttr:$callee, ArrayAttr:$arguments,
                       Variadic<AnyRankedTensor>:$tensors, Optional<CG_Stream>:$stream,
                       UnitAttr:$host, UnitAttr:$ordered, UnitAttr:$no_cudnn);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let assemblyFormat = [{
    (`host` $host^)? (`ordered` $ordered^)? (`no_cudnn` $no_cudnn^)? (`on` `(` $stream^ `)`)?
    $callee `` custom<Arguments>($tensors, $arguments) attr-dict `:` functional-type($tensors, $results)
  }];
  let hasVerifier = 1;
}
