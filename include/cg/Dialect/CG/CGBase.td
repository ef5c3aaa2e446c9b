// The cg dialect, its types and its attributes.

#ifndef CG_DIALECT_CG_CGBASE_TD
#define CG_DIALECT_CG_CGBASE_TD

include "cg/Dialect/CG/Interfaces.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/TensorEncoding.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def CG_Dialect : Dialect {
  let name = "cg";
  let cppNamespace = "::cg";
  let summary = "Tensor programs as CUDA graphs";
  let description = [{
    The dialect has two levels. On tensors it adds what `linalg` cannot express: transfers between
    host and device, library calls, layouts, capture regions and fusions. On buffers it describes a
    CUDA graph: pools of memory, slices of them, and commands that are ordered by tokens, or by
    streams and events.

    Arguments and results of a function take these attributes:

    | Attribute | Meaning |
    |---|---|
    | `cg.host` | The tensor lives in host memory. |
    | `cg.strides = array<i64: ...>` | The tensor's strides in elements. Row-major if absent. With symbols it is a list, as in `[#cg.size<#n>, 1]`. |
    | `cg.alignment = N` | The argument's address is a multiple of N bytes. 16 if absent. |
    | `cg.output` | The buffer argument is a result, which the caller allocates. |
    | `cg.scratch` | Temporaries may lie in an argument after its last use, and in a result before its first. The caller must not read such an argument again. |
    | `cg.state = dense<...>` | The program owns the argument, and callers do not pass it. It starts with this value, and persists between calls. |
    | `cg.complex` | The caller sees complex numbers. The last dimension holds their real and imaginary parts. |
    | `cg.unsigned` | The caller sees the `i8` elements as unsigned. |

    A function with symbolic sizes takes these:

    | Attribute | Meaning |
    |---|---|
    | `cg.symbols = [#n, #m]` | Its symbols, in the order in which a caller may give their values |
    | `cg.guards = [{holds = #cg.size<#n - #m>, rule = "m <= n"}, ...]` | It serves only sizes for which no `holds` is negative. `rule` says the same in words. |
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasConstantMaterializer = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
}

class CG_Op<string mnemonic, list<Trait> traits = []> : Op<CG_Dialect, mnemonic, traits>;

class CG_Type<string name, string keyword> : TypeDef<CG_Dialect, name> {
  let mnemonic = keyword;
}

def CG_Token : CG_Type<"Token", "token"> {
  let summary = "the completion of a command";
}

def CG_Stream : CG_Type<"Stream", "stream"> {
  let summary = "a queue of commands that run in order";
}

def CG_Event : CG_Type<"Event", "event"> {
  let summary = "a point in a stream";
}

class CG_TensorOf<list<Type> elements>
    : RankedTensorOf<elements, [CPred<"::cg::isSizedTensor($_self)">], "sized tensor">;
def CG_Tensor : CG_TensorOf<[AnySignlessIntegerOrIndex, AnyFloat]>;
def CG_Buffer : Type<CPred<"::cg::isBufferType($_self)">,
                     "memref with known sizes, known non-negative strides and no offset",
                     "::mlir::MemRefType">;
def CG_DeviceBuffer : Type<And<[CG_Buffer.predicate, CPred<"!::cg::isHostBuffer($_self)">]>,
                           "device buffer", "::mlir::MemRefType">;
def CG_HostBuffer : Type<And<[CG_Buffer.predicate, CPred<"::cg::isHostBuffer($_self)">]>,
                         "host buffer", "::mlir::MemRefType">;

def CG_HostAttr : AttrDef<CG_Dialect, "Host"> {
  let mnemonic = "host";
  let summary = "The memory space of host buffers";
  let description = [{
    ```mlir
    memref<8xf32, #cg.host>
    ```
  }];
}

def CG_SymbolAttr : AttrDef<CG_Dialect, "Symbol"> {
  let mnemonic = "symbol";
  let summary = "An integer that each call chooses";
  let description = [{
    It has a name for messages, an inclusive range, and a hint. The range serves proofs and decides
    the width of indices. Kernels are tuned for the hint, which is 64 by default.

    ```mlir
    #n = #cg.symbol<"n", 1 to 4096, hint 128>
    ```
  }];
  let parameters = (ins "::cg::Size":$value);
  let hasCustomAssemblyFormat = 1;
}

def CG_SizeAttr : AttrDef<CG_Dialect, "Size"> {
  let mnemonic = "size";
  let summary = "An expression of symbols";
  let description = [{
    Its operators are `+`, `-`, `*`, `floordiv`, `mod`, `min` and `max`. A divisor must be positive.
    `reciprocal(d)` is the multiplier and the shift by which a kernel divides by `d`.

    ```mlir
    #cg.size<(#n + 1) floordiv 2 * 768>
    ```
  }];
  let parameters = (ins "::cg::Size":$value);
  let hasCustomAssemblyFormat = 1;
}

def CG_SizesAttr
    : AttrDef<CG_Dialect, "Sizes", [DeclareAttrInterfaceMethods<VerifiableTensorEncoding>]> {
  let mnemonic = "sizes";
  let summary = "The encoding of a tensor, with an expression for each `?`";
  let description = [{
    ```mlir
    tensor<?x?x768xf16, #cg.sizes<#batch, #n + 1>>
    ```
  }];
  let parameters = (ins ArrayRefParameter<"::cg::Size">:$sizes);
  let hasCustomAssemblyFormat = 1;
}

def CG_LayoutAttr : AttrDef<CG_Dialect, "Layout", [
    DeclareAttrInterfaceMethods<MemRefLayoutAttrInterface, ["verifyLayout"]>]> {
  let mnemonic = "layout";
  let summary = "The sizes and strides of a buffer, if any is symbolic";
  let description = [{
    ```mlir
    memref<4x?xf32, #cg.layout<[4, #n], [#n, 1]>>
    ```
  }];
  let parameters = (ins ArrayRefParameter<"::cg::Size">:$shape,
                        ArrayRefParameter<"::cg::Size">:$strides);
  let extraClassDeclaration = [{
    bool isIdentity() const { return false; }
  }];
  let hasCustomAssemblyFormat = 1;
}

def CG_Size : Attr<CPred<"::cg::isSizeAttr($_self)">, "size"> {
  let storageType = "::mlir::Attribute";
  let returnType = "::cg::Size";
  let convertFromStorage = "::cg::getSize($_self)";
  let constBuilderCall = "::cg::getSizeAttr($_builder.getContext(), $0)";
}

def CG_Sizes : Attr<CPred<"::cg::isSizesAttr($_self)">, "list of sizes"> {
  let storageType = "::mlir::Attribute";
  let returnType = "::llvm::ArrayRef<::cg::Size>";
  let convertFromStorage = "::cg::getSizes($_self)";
  let constBuilderCall = "::cg::getSizesAttr($_builder.getContext(), $0)";
}

class CG_RoutineAttr<string name, string keyword>
    : AttrDef<CG_Dialect, name, [DeclareAttrInterfaceMethods<CG_RoutineAttrInterface>]> {
  let mnemonic = keyword;
}

def CG_MatmulAttr : CG_RoutineAttr<"Matmul", "matmul"> {
  let summary = "A batched matmul, through cuBLASLt";
  let description = [{
    `[B, M, K] x [B, K, N] -> [B, M, N]`. Half types accumulate in f32, and may give an f32
    result. `tf32` allows f32 inputs to be rounded to TensorFloat-32. A half result may take a bias
    `[1, 1, N]`, which is added before rounding.
  }];
  let parameters = (ins DefaultValuedParameter<"bool", "false">:$tf32);
  let assemblyFormat = "`<` struct(params) `>`";
}

def CG_ConvolutionAttr : CG_RoutineAttr<"Convolution", "convolution"> {
  let summary = "A convolution as PyTorch defines it, through cuDNN";
  let description = [{
    `[N, C, ...] x [K, C / groups, ...] -> [N, K, ...]`, with two or three spatial dimensions.
    `padding` adds zeros on both sides. `tf32` allows f32 inputs to be rounded to TensorFloat-32.
  }];
  let parameters = (ins "::mlir::DenseI64ArrayAttr":$strides, "::mlir::DenseI64ArrayAttr":$padding,
                        "::mlir::DenseI64ArrayAttr":$dilations,
                        DefaultValuedParameter<"int64_t", "1">:$groups,
                        DefaultValuedParameter<"bool", "false">:$tf32);
  let assemblyFormat = "`<` struct(params) `>`";
}

def CG_AttentionAttr : CG_RoutineAttr<"Attention", "attention"> {
  let summary = "Scaled dot-product attention, through cuDNN";
  let description = [{
    `softmax(scale * Q K^T + bias) V` for Q `[B, H, S, D]`, K `[B, G, T, D]`, V `[B, G, T, E]` and
    an optional bias `[B, H, S, T]`. `G` divides `H`, as in grouped-query attention. With `causal`,
    query `s` attends to keys 0 to `s`. A query whose keys are all masked gives zeros.
  }];
  let parameters = (ins "::mlir::FloatAttr":$scale,
                        DefaultValuedParameter<"bool", "false">:$causal);
  let assemblyFormat = "`<` struct(params) `>`";
}

def CG_ConvolutionGradientAttr : CG_RoutineAttr<"ConvolutionGradient", "convolution_gradient"> {
  let summary = "A gradient of a convolution, through cuDNN";
  let description = [{
    Computes the gradient of the input (dgrad) from the result's gradient and the filter. With
    `filter`, it computes the gradient of the filter (wgrad) from the result's gradient and the
    input. `unordered` allows nondeterministic algorithms, which add partial sums in an order that
    differs from run to run.
  }];
  let parameters = (ins "ConvolutionAttr":$convolution,
                        DefaultValuedParameter<"bool", "false">:$filter,
                        DefaultValuedParameter<"bool", "false">:$unordered);
  let assemblyFormat = "`<` struct(params) `>`";
}

def CG_FusedConvolutionAttr : CG_RoutineAttr<"FusedConvolution", "fused_convolution"> {
  let summary = "A convolution with a bias and a ReLU, through cuDNN";
  let description = [{
    `relu(convolution * scale + bias + residual)` in f32, rounded once. The inputs are the
    convolution's two, a scale if it `scales`, a bias, and an optional residual of the result's type.
    The scale and the bias are `[1, K, 1, 1]`, in f32 or in the result's type.
  }];
  let parameters = (ins "ConvolutionAttr":$convolution,
                        DefaultValuedParameter<"bool", "false">:$scales);
  let assemblyFormat = "`<` struct(params) `>`";
}

def CG_AttentionPassAttr : CG_RoutineAttr<"AttentionPass", "attention_pass"> {
  let summary = "The forward or backward pass of attention in training, through cuDNN";
  let description = [{
    The forward pass takes the inputs of `#cg.attention`. If `dropout` is not zero it also takes a
    `[1, 1, 1, 4]` i64 tensor, with the random seed in element 0 and the offset in element 2. It
    gives the attention's output, and the log-sum-exp of each row of scores as `[B, H, S, 1]` f32.
    The backward pass takes the same inputs, then both of those results, then the output's gradient.
    It gives the gradients of Q, K, V and optionally the bias.
  }];
  let parameters = (ins "AttentionAttr":$attention, "::mlir::FloatAttr":$dropout,
                        DefaultValuedParameter<"bool", "false">:$backward);
  let assemblyFormat = "`<` struct(params) `>`";
  let extraClassDeclaration = [{
    bool hasBias(size_t inputs) const {
      return inputs == 4U + (getDropout().getValueAsDouble() > 0 ? 1 : 0) + (getBackward() ? 3 : 0);
    }
  }];
}

#endif
