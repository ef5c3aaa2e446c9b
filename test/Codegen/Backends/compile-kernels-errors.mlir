// RUN: not cg-opt %s --cg-compile-kernels 2>&1 | FileCheck %s

gpu.module @m {
  gpu.func @grow(%a: memref<4xi64>) kernel {
    %i = gpu.thread_id x
    // CHECK: errors.mlir:[[@LINE+1]]:{{[0-9]+}}: error: unsupported op 'memref.realloc' in a kernel
    %0 = memref.realloc %a : memref<4xi64> to memref<8xi64>
    %1 = arith.index_cast %i : index to i64
    memref.store %1, %0[%i] : memref<8xi64>
    gpu.return
  }
}

func.func @main(%a: memref<4xi64>) {
  cg.capture {
    %0 = cg.launch @m::@grow grid [1] block [4] (write %a : memref<4xi64>)
  }
  return
}
