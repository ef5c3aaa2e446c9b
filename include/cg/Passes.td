// Every pass, in pipeline order.

include "mlir/Pass/PassBase.td"

class FunctionPass<string flag> : Pass<flag, "::mlir::func::FuncOp"> {
  let dependentDialects = ["::cg::CGDialect", "::mlir::cf::ControlFlowDialect",
                           "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect",
                           "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect"];
}

// Leaves the functions on buffers alone.
class TensorPass<string flag> : FunctionPass<flag> {
  let baseClass = "::cg::TensorPass";
}

def MultiprocessorsOption : Option<"multiprocessors", "multiprocessors", "unsigned", "0",
                                   "The size of the GPU to tune for. By default that of an H100">;

def ChipOption : Option<"chip", "chip", "std::string", "\"sm_80\"", "The oldest GPU to run on">;

// Phase 1: tensors

def SelectEntry : Pass<"cg-select-entry", "::mlir::ModuleOp"> {
  let summary = "Keep one public function, and inline what it calls";
  let options = [Option<"entry", "entry", "std::string", "",
                        "Its name. By default `main`, `forward`, or the one that nothing calls">,
                 Option<"required", "required", "bool", "false",
                        "Fail if there is no such one, instead of keeping all functions">];
}

def TakeAlternatives : Pass<"cg-take-alternatives", "::mlir::ModuleOp"> {
  let summary = "Have later passes decide some close calls the other way";
  let description = [{
    Those passes then also remark on each alternative that would change the plan.

    | Alternative | In place of |
    |---|---|
    | `library-matmuls` | Generated matmuls and convolutions |
    | `library-decoding` | Generated attention for a few queries and many keys |
    | `library-gemms` | `cg.gemm` |
    | `plain-convolutions` | Those that cuDNN fuses with a ReLU |
    | `more-gemms` | Library calls that `cg.gemm` is estimated to lose to |
    | `more-tiles` | Library calls that the tile emitter would take up to three times too long for |
    | `whole-reductions` | Split reductions that would fill a part of the GPU as they are |
    | `no-clusters` | Rows that a cluster holds. One block reads them again. |
    | `no-riders` | Column sums in a row kernel |
    | `store-shared` | Large tensors that several kernels recompute |
    | `wide-rows`, `narrow-rows` | The threads of a row. It gets twice or half as many. |
  }];
  let options = [ListOption<"names", "names", "std::string", "The alternatives, or `none`">];
}

def SubstituteSizes : Pass<"cg-substitute-sizes", "::mlir::ModuleOp"> {
  let summary = "Give the symbols of a function fixed values";
  let description = [{
    The values must satisfy the ranges and the guards. The function is then static, and has the same
    arguments and results. Without either option, the pass only fixes each `?` that the ranges
    make constant.
  }];
  let options = [ListOption<"sizes", "sizes", "int64_t", "A value for each of `cg.symbols`">,
                 ListOption<"shapes", "shapes", "std::string",
                            "In place of those, a shape such as 2x3, or `scalar`, for each argument">];
  let dependentDialects = ["::cg::CGDialect"];
}

def VerifyInput : Pass<"cg-verify-input", "::mlir::ModuleOp"> {
  let summary = "Report functions that mix tensors and buffers";
}

def ExpandRoundingModes : Pass<"cg-expand-rounding-modes", "::mlir::ModuleOp"> {
  let summary = "Restate an arith.truncf with a rounding mode as a plain one and a correction";
  let description = "Later passes, and the targets, then meet only rounding to the nearest even.";
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::math::MathDialect"];
}

def ImportTorch : Pass<"cg-import-torch", "::mlir::ModuleOp"> {
  let summary = "Rewrite torch-mlir's torch dialect as ATen calls";
  let description = [{
    If the function names a CUDA device, then what it makes on the CPU or moves there is on the
    host. Otherwise all its tensors are on the device. Complex arithmetic becomes calls on the
    parts, and random draws take their key from a new global.
  }];
  let dependentDialects = ["::cg::aten::AtenDialect", "::mlir::complex::ComplexDialect",
                           "::mlir::ml_program::MLProgramDialect", "::mlir::scf::SCFDialect",
                           "::mlir::tensor::TensorDialect"];
}

def SpecializeShapes : TensorPass<"cg-specialize-shapes"> {
  let summary = "Give every `?` a size, in terms of those of the arguments";
  let description = [{
    With `shapes`, all sizes become constants. Otherwise each `?` of an argument gets a symbol, and
    arithmetic on sizes becomes `cg.size`. What the ops and the assertions need of the sizes then
    merges symbols, narrows their ranges, or becomes one of `cg.guards`.

    Scalar arguments and results become tensors of rank 0.
  }];
  let options = [ListOption<"shapes", "shapes", "std::string",
                            "A shape such as 2x3, or `scalar`, for each argument">];
}

def LowerAten : FunctionPass<"cg-lower-aten"> {
  let summary = "Lower ATen calls to the normal form";
  let description = [{
    Operands move to the side on which their call runs. Work between two stream ops is stored apart
    from later work, so that it stays a branch of the graph. What a call needs of symbolic sizes
    must hold at the hints, and joins `cg.guards` unless the ranges prove it.
  }];
}

def CanonicalizeInput : Pass<"cg-canonicalize-input", "::mlir::func::FuncOp"> {
  let summary = "Canonicalize, without the patterns that would lose symbolic sizes";
  let description = "This folds the arithmetic on sizes that torch-mlir leaves.";
}

def LowerGlobals : Pass<"cg-lower-globals", "::mlir::ModuleOp"> {
  let summary = "Turn ml_program's globals into constants, and into arguments marked cg.state";
  let dependentDialects = ["::cg::CGDialect", "::mlir::scf::SCFDialect"];
}

def SplitComplex : TensorPass<"cg-split-complex"> {
  let summary = "Replace each complex scalar or tensor by two real ones";
}

def OutlineControlFlow : Pass<"cg-outline-control-flow", "::mlir::ModuleOp"> {
  let summary = "Turn scf.if and scf.while on tensors into cg.if and cg.while";
  let description = [{
    Those that compute only scalars stay, and become part of a kernel. A loop that only reads and
    writes single elements becomes a `cg.serial`.
  }];
  let dependentDialects = ["::cg::CGDialect", "::mlir::memref::MemRefDialect",
                           "::mlir::tensor::TensorDialect"];
}

def ImportLinalg : TensorPass<"cg-import-linalg"> {
  let summary = "Rewrite torch-mlir's linalg-on-tensors into a small normal form";
  let description = [{
    Afterwards a function holds constants, `cg.view`, `cg.reduce`, library calls, transfers,
    `cg.concat`, `cg.insert_slice` and `linalg.generic`. A generic has one used result. It has
    reduction loops only if its combiner cannot be reordered.
  }];
}

def RaiseAttention : TensorPass<"cg-raise-attention"> {
  let summary = "Recognize half-precision attention that PyTorch decomposed into f32 ops";
}

def SimplifyRoutines : TensorPass<"cg-simplify-routines"> {
  let summary = "Fold casts, padding, causal masks and repeated heads into library calls";
}

def SelectLibraries : TensorPass<"cg-select-libraries"> {
  let summary = "Keep the calls that cuBLASLt or cuDNN supports, and decompose the others";
  let options = [Option<"tf32", "tf32", "bool", "false",
                        "Let libraries round f32 inputs to TensorFloat-32">];
}

def SimplifyConvolutions : TensorPass<"cg-simplify-convolutions"> {
  let summary = "Restate convolutions of few channels in forms that run on tensor cores";
  let description = [{
    If the windows do not overlap, as in a patch embedding, the convolution and its gradients become
    matmuls. Otherwise the three channels of a picture are padded to four.
  }];
}

def SimplifySoftmax : TensorPass<"cg-simplify-softmax"> {
  let summary = "Give a softmax a cheaper exponential, and one division for each row";
  let description = [{
    A softmax of half values has more arithmetic than the GPU can do at the speed of its memory. With
    the maximum subtracted, the sum is at least 1, so its reciprocal cannot overflow. Scaling the
    exponent to base 2 adds about as much error as the subtraction did.
  }];
}

def GenerateProducts : TensorPass<"cg-generate-products"> {
  let summary = "Turn matmuls with few rows into cg.contract, which fuses with its neighbours";
  let description = [{
    A matmul whose result is read in equal chunks becomes one op for each. A thread then holds
    an element of every chunk, so a gate that combines them joins the kernel.
  }];
}

def PadProducts : TensorPass<"cg-pad-products"> {
  let summary = "Pad the odd sizes of large half-precision matmuls with zeros, to whole vectors";
}

def VerifyTensors : Pass<"cg-verify-tensors", "::mlir::ModuleOp"> {
  let summary = "Report every op that is not in the normal form";
}

// Phase 2: placed

def LegalizeConstants : TensorPass<"cg-legalize-constants"> {
  let summary = "Remove transfers of constants, and bring live host values into the graph";
  let description = [{
    A single value becomes a launch parameter, and a larger tensor a staged copy. Elementwise host
    work that leads to a transfer is done on the device, after it.
  }];
  let options = [Option<"remarks", "remarks", "bool", "false", "Say what each host value becomes">];
}

def FoldConstants : TensorPass<"cg-fold-constants"> {
  let summary = "Evaluate small ops on constants, and turn splats into immediates";
}

def FuseConvolutions : TensorPass<"cg-fuse-convolutions"> {
  let summary = "Have cuDNN apply the norm, the residual and the ReLU that follow a large convolution";
  let description = [{
    Only for `sm_90a` and half types, where that was timed to win. Arithmetic with a number for each
    channel becomes one scale and one bias. The filter is never scaled, since that would round it.
  }];
  let options = [ChipOption];
}

def SplitScans : TensorPass<"cg-split-scans"> {
  let summary = "Scan in parts where one kernel would leave most of the GPU idle";
  let options = [MultiprocessorsOption];
}

def SplitReductions : TensorPass<"cg-split-reductions"> {
  let summary = "Reduce in parts where one kernel would leave most of the GPU idle";
  let options = [MultiprocessorsOption, ChipOption];
}

def AssignLayouts : TensorPass<"cg-assign-layouts"> {
  let summary = "Choose strides, and insert cg.relayout where a user needs others";
}

def TileProducts : TensorPass<"cg-tile-products"> {
  let summary = "Turn small half-precision matmuls and convolutions into cg.contract for tensor cores";
  let description = [{
    A library's kernel takes several microseconds however little it does, and fuses with nothing.
    The layouts must have been assigned.
  }];
  let options = [MultiprocessorsOption];
}

def GenerateGemms : TensorPass<"cg-generate-gemms"> {
  let summary = "Generate the large matmuls and 1 × 1 convolutions that gain from an epilogue";
  let description = [{
    Only for `sm_90a`. A call becomes a `cg.gemm` if the passes over memory that its epilogue saves
    are estimated to outweigh what the library is faster by. Matmuls of one left operand whose results
    meet in that epilogue, and equal chunks of one result, become one op.
  }];
  let options = [MultiprocessorsOption, ChipOption];
}

def GenerateStencils : TensorPass<"cg-generate-stencils"> {
  let summary = "Turn depthwise convolutions with their channels last into `cg.depthwise`";
}

def FormCaptures : TensorPass<"cg-form-captures"> {
  let summary = "Group device ops into as few capture regions as the read-backs allow";
}

def VerifyPlaced : Pass<"cg-verify-placed", "::mlir::ModuleOp"> {
  let summary = "Report work outside regions, operands without strides, and bodies that need the host";
}

// Phase 3: fused

def Fuse : TensorPass<"cg-fuse"> {
  let summary = "Group tensor ops into kernels";
  let options = [Option<"remarks", "remarks", "bool", "false",
                        "Give the reason for each refusal to fuse">];
}

def UpdateInPlace : TensorPass<"cg-update-in-place"> {
  let summary = "Let scatters overwrite their targets, and kernels the arguments that they update";
  let description = [{
    The readers of the old value are ordered first. Where that is impossible, a scatter works on a
    copy, and an argument is copied to at the end. A very large result also overwrites an operand
    that nothing needs afterwards, as the gradient of a language model's logits does.
  }];
}

def LiftDrawNumbers : TensorPass<"cg-lift-draw-numbers"> {
  let summary = "Pass each random op's number to its kernel, so that layers with dropout share kernels";
  let description = [{
    The number is the constant of an `arith.addi` that is marked `cg.draw`.
  }];
}

def VerifyFused : Pass<"cg-verify-fused", "::mlir::ModuleOp"> {
  let summary = "Report ops that cannot become commands, and tensors that are never stored";
}

// Phase 4: commands

def Bufferize : Pass<"cg-bufferize", "::mlir::ModuleOp"> {
  let summary = "Turn tensors into buffers, and fusions and library calls into commands on one stream";
  let dependentDialects = ["::cg::CGDialect", "::mlir::memref::MemRefDialect"];
}

def StreamsToDependencies : Pass<"cg-streams-to-dependencies", "::mlir::func::FuncOp"> {
  let summary = "Replace streams and events by tokens";
}

def VerifyCommands : Pass<"cg-verify-commands", "::mlir::func::FuncOp"> {
  let summary = "Report ops that no plan can hold, and reads of memory that nothing has written";
  let description = [{
    Pools, allocations and outputs start unwritten in each call. A copy must find all of its source
    written. A kernel may use only part of a buffer, so some of what it reads must be written.
  }];
}

def Schedule : Pass<"cg-schedule", "::mlir::func::FuncOp"> {
  let summary = "Keep only the edges that data needs, so that branches run in parallel";
  let description = "The input must be free of races; the pass checks that first.";
}

def OrderCommands : Pass<"cg-order-commands", "::mlir::func::FuncOp"> {
  let summary = "List a command as early as it can run if it frees more memory than it takes";
  let description = [{
    The edges stay as they are. `--cg-plan-pools` shares memory in the order of the list, so this
    lowers the peak of a backward pass, whose gradients are cast and summed only at its end.
  }];
}

def PlanPools : Pass<"cg-plan-pools", "::mlir::ModuleOp"> {
  let summary = "Place temporaries in a pool, sharing bytes where the graph orders their uses";
  let description = [{
    Branches that may run at once cannot share bytes. If keeping them all would take over a quarter
    more than a serial run needs plus `slack`, or over three times `slack` more, edges are added so
    that large buffers can share.
    They join commands as far apart as `slack` allows. The pool of a conditional's body is a
    temporary of its caller.

    If that saves over twice `slack`, large temporaries first go into the arguments that are marked
    `cg.scratch`, while those hold nothing that is needed.
  }];
  let options = [Option<"slack", "slack", "int64_t", "16 << 20",
                        "Bytes that parallel branches may always add to a pool">];
}

def CheckRaces : Pass<"cg-check-races", "::mlir::func::FuncOp"> {
  let summary = "Report unordered commands that touch the same bytes, one of them writing";
}

def VerifyScheduled : Pass<"cg-verify-scheduled", "::mlir::ModuleOp"> {
  let summary = "Report commands that are still on streams, and temporaries that are in no pool";
}

// Phase 5: kernels

def EmitKernels : Pass<"cg-emit-kernels", "::mlir::ModuleOp"> {
  let summary = "Turn each cg.kernel into a gpu.func";
  let dependentDialects = [
    "::mlir::cf::ControlFlowDialect", "::mlir::gpu::GPUDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect"];
  let options = [MultiprocessorsOption, ChipOption];
}

def BatchLaunches : Pass<"cg-batch-launches", "::mlir::ModuleOp"> {
  let summary = "Merge independent kernels that are small, or that update in place";
  let description = "Each block of the merged kernel runs one of the original kernels.";
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::scf::SCFDialect"];
  let options = [MultiprocessorsOption];
}

def OverlapLaunches : Pass<"cg-overlap-launches", "::mlir::ModuleOp"> {
  let summary = "Use programmatic dependent launch, so that kernels load their weights early";
  let description = [{
    Each kernel first lets its successors start. It then loads what no unfinished command writes,
    and waits. A library call may start early unless an unfinished command writes one of its inputs
    other than the first. Chips before sm_90 keep plain edges.
  }];
  let options = [ChipOption];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect"];
}

def LowerChecks : Pass<"cg-lower-checks", "::mlir::ModuleOp"> {
  let summary = "Make a failed cf.assert in a kernel set a status word";
  let description = [{
    The thread then ends, unless the assertion is marked `cg.continues`. Those of generated kernels
    are, so that every result is written and none shows what its memory held before. The runtime
    decides whether a failure also becomes a device-side assertion, which destroys the context.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
                           "::mlir::memref::MemRefDialect"];
}

def CompileKernels : Pass<"cg-compile-kernels", "::mlir::ModuleOp"> {
  let summary = "Lower each launched gpu.func through NVVM to a cg.binary";
  let options = [
    ChipOption,
    Option<"ptx", "ptx", "bool", "true", "Generate PTX for capture regions">,
    Option<"host", "host", "bool", "true", "Generate host images for capture regions">];
}

def VerifyKernels : Pass<"cg-verify-kernels", "::mlir::ModuleOp"> {
  let summary = "Report launches of kernels that are not compiled";
}

// Between phases

def Dump : Pass<"cg-dump", "::mlir::ModuleOp"> {
  let summary = "Write the IR to a file, with its locations";
  let options = [Option<"path", "path", "std::string", "", "The file. Its folder is made if needed">];
}
