// RUN: cg-opt %s --cg-verify-scheduled --split-input-file --verify-diagnostics

func.func @on_a_stream(%x: memref<1xi32>) {
  cg.capture {
  ^bb0(%main: !cg.stream):
    // expected-error @below {{is on a stream}}
    %0 = cg.fill on(%main) 0 : i32 into %x : memref<1xi32>
  }
  return
}

// -----

func.func @unplanned() {
  // expected-error @below {{is in no pool}}
  %0 = cg.alloc : memref<4xf32>
  return
}
