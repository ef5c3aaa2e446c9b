// RUN: cg-opt %s --cg-verify-kernels --split-input-file --verify-diagnostics

cg.kernel @copy buffers [memref<4xf32>, memref<4xf32>] alignments [16, 16] {
^bb0(%x: tensor<4xf32>):
  cg.yield %x : tensor<4xf32>
}
func.func @main(%x: memref<4xf32>, %y: memref<4xf32>) {
  cg.capture {
    // expected-error @below {{names no compiled kernel}}
    %0 = cg.launch @copy(read %x : memref<4xf32>, write %y : memref<4xf32>)
  }
  return
}
