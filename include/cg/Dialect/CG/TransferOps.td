// Data that crosses between host and device.

#ifndef CG_DIALECT_CG_TRANSFEROPS_TD
#define CG_DIALECT_CG_TRANSFEROPS_TD

include "cg/Dialect/CG/CGBase.td"

defvar Uncapturable = DeclareOpInterfaceMethods<CG_UncapturableOpInterface>;

class CG_TensorTransferOp<string mnemonic, list<Trait> traits = []>
    : CG_Op<mnemonic, traits # [Pure, AllTypesMatch<["source", "result"]>]> {
  let arguments = (ins CG_Tensor:$source);
  let results = (outs CG_Tensor:$result);
  let assemblyFormat = "$source attr-dict `:` type($result)";
}

def CG_ToDeviceOp : CG_TensorTransferOp<"to_device", [Uncapturable]> {
  let summary = "Move a host tensor to the device";
  let description = [{
    `--cg-legalize-constants` removes the transfer of a constant, and turns any other into
    `cg.parameter` or `cg.stage`. A transfer that remains becomes a `cg.upload` between graphs.

    ```mlir
    %d = cg.to_device %h : tensor<f16>
    ```
  }];
  let hasFolder = 1;
}

def CG_ToHostOp : CG_TensorTransferOp<"to_host", [Uncapturable]> {
  let summary = "Read a device tensor back to the host";
  let description = [{
    The host waits for the value, so this op ends a capture region.

    ```mlir
    %h = cg.to_host %d : tensor<4xf32>
    ```
  }];
  let hasFolder = 1;
}

def CG_ParameterOp : CG_TensorTransferOp<"parameter"> {
  let summary = "Pass one host value to the device as a launch parameter";
  let description = [{
    The kernels that use the result take it by value, and each call patches their nodes.

    ```mlir
    %d = cg.parameter %h : tensor<f32>
    ```
  }];
  let hasVerifier = 1;
}

def CG_StageOp : CG_TensorTransferOp<"stage"> {
  let summary = "Move a host tensor to the device inside a graph";
  let description = [{
    The data goes through a pinned staging buffer: bufferization turns this op into a `staged`
    `cg.copy`.

    ```mlir
    %d = cg.stage %h : tensor<8xf32>
    ```
  }];
}

class CG_BufferTransferOp<string mnemonic, Type from, Type to> : CG_Op<mnemonic, [Uncapturable]> {
  let arguments = (ins Arg<from, "", [MemRead]>:$source, Arg<to, "", [MemWrite]>:$target);
  let assemblyFormat = "$source `to` $target attr-dict `:` type($source) `to` type($target)";
  let hasVerifier = 1;
}

def CG_UploadOp : CG_BufferTransferOp<"upload", CG_HostBuffer, CG_DeviceBuffer> {
  let summary = "Copy pageable host memory to the device";
  let description = [{
    The host may change the source as soon as the op returns. Later device work sees the copied
    data.

    ```mlir
    cg.upload %h to %d : memref<4xf32, #cg.host> to memref<4xf32>
    ```
  }];
}

def CG_ReadBackOp : CG_BufferTransferOp<"read_back", CG_DeviceBuffer, CG_HostBuffer> {
  let summary = "Wait for the device, and copy a buffer to the host";
  let description = [{
    ```mlir
    cg.read_back %d to %h : memref<4xf32> to memref<4xf32, #cg.host>
    ```
  }];
}

def CG_SynchronizeOp : CG_Op<"synchronize", [Uncapturable]> {
  let summary = "Wait on the host for all work launched so far";
  let description = [{
    ```mlir
    cg.synchronize
    ```
  }];
  let assemblyFormat = "attr-dict";
}

#endif
