// Streams and events, which order commands as in CUDA's API. --cg-streams-to-dependencies replaces
// them by tokens.

#ifndef CG_DIALECT_CG_STREAMOPS_TD
#define CG_DIALECT_CG_STREAMOPS_TD

include "cg/Dialect/CG/CGBase.td"

def CG_CurrentStreamOp : CG_Op<"stream.current", [Pure]> {
  let summary = "The caller's stream";
  let description = [{
    This op is valid only outside capture regions. Inside one, use the region's stream argument.

    ```mlir
    %caller = cg.stream.current
    ```
  }];
  let results = (outs CG_Stream:$result);
  let assemblyFormat = "attr-dict";
}

def CG_ForkOp : CG_Op<"stream.fork"> {
  let summary = "Create a stream that starts after the work already queued on another";
  let description = [{
    In a capture region, the region's stream must wait for all work on the new stream, through a
    join or an event. Outside a region, streams order `aten.call`s, and are all joined when the
    function returns.

    ```mlir
    %side = cg.stream.fork %main
    ```
  }];
  let arguments = (ins CG_Stream:$parent);
  let results = (outs CG_Stream:$result);
  let assemblyFormat = "$parent attr-dict";
}

def CG_JoinOp : CG_Op<"stream.join"> {
  let summary = "Make a stream wait for the work already queued on another";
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
  let summary = "Record an event after the work already queued on a stream";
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
