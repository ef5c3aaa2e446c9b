// Ordering as CUDA programs write it. --cg-streams-to-dependencies turns it into tokens.

#ifndef CG_DIALECT_CG_STREAMOPS_TD
#define CG_DIALECT_CG_STREAMOPS_TD

include "cg/Dialect/CG/CGBase.td"

def CG_CurrentStreamOp : CG_Op<"stream.current", [Pure]> {
  let summary = "The caller's stream";
  let description = [{
    It belongs outside capture regions. Inside one, use the region's argument.

    ```mlir
    %caller = cg.stream.current
    ```
  }];
  let results = (outs CG_Stream:$result);
  let assemblyFormat = "attr-dict";
}

def CG_ForkOp : CG_Op<"stream.fork"> {
  let summary = "Start a stream after the work so far on another";
  let description = [{
    All work on the new stream must reach the region's stream again, by a join or by an event.
    Outside a region, streams carry `aten.call`s, and all are joined when the function returns.

    ```mlir
    %side = cg.stream.fork %main
    ```
  }];
  let arguments = (ins CG_Stream:$parent);
  let results = (outs CG_Stream:$result);
  let assemblyFormat = "$parent attr-dict";
}

def CG_JoinOp : CG_Op<"stream.join"> {
  let summary = "Make a stream wait for the work so far on another";
  let description = [{
    ```mlir
    cg.stream.join %side into %main
    ```
  }];
  let arguments = (ins CG_Stream:$source, CG_Stream:$target);
  let assemblyFormat = "$source `into` $target attr-dict";
  let hasCanonicalizeMethod = 1;
}

def CG_RecordOp : CG_Op<"event.record"> {
  let summary = "Mark the work so far on a stream";
  let description = [{
    ```mlir
    %done = cg.event.record %side
    ```
  }];
  let arguments = (ins CG_Stream:$stream);
  let results = (outs CG_Event:$result);
  let assemblyFormat = "$stream attr-dict";
  let hasCanonicalizeMethod = 1;
}

def CG_WaitOp : CG_Op<"event.wait"> {
  let summary = "Make a stream wait for an event";
  let description = [{
    ```mlir
    cg.event.wait %done on %main
    ```
  }];
  let arguments = (ins CG_Event:$event, CG_Stream:$stream);
  let assemblyFormat = "$event `on` $stream attr-dict";
  let hasCanonicalizeMethod = 1;
}

#endif
