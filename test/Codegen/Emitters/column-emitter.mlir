// RUN: cg-opt %s --cg-emit-kernels | FileCheck %s

// The input is transposed, so the reduction runs across memory.
// CHECK-LABEL: gpu.func @column
// CHECK-SAME: cg.emitter = "column"
// CHECK: scf.for
// CHECK: vector.load {{.*}} vector<4xf32>
cg.kernel @column buffers [memref<4096x1024xf32, strided<[1, 4096]>>, memref<4096xf32>]
    alignments [16, 16] {
^bb0(%x: tensor<4096x1024xf32>):
  %0 = cg.reduce addf %x over [1] : tensor<4096x1024xf32> -> tensor<4096xf32>
  cg.yield %0 : tensor<4096xf32>
}
