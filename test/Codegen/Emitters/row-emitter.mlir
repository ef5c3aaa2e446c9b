// RUN: cg-opt %s --cg-emit-kernels | FileCheck %s

// CHECK-LABEL: gpu.func @row
// CHECK-SAME: cg.emitter = "row"
// CHECK-NOT: scf.for
// CHECK: vector.load {{.*}} vector<4xf32>
// CHECK-COUNT-5: gpu.shuffle xor
// CHECK: gpu.barrier
cg.kernel @row buffers [memref<4096x1024xf32>, memref<4096xf32>] alignments [16, 16] {
^bb0(%x: tensor<4096x1024xf32>):
  %0 = cg.reduce addf %x over [1] : tensor<4096x1024xf32> -> tensor<4096xf32>
  cg.yield %0 : tensor<4096xf32>
}

// A row that does not fit in registers is read in a loop.
// CHECK-LABEL: gpu.func @long_row
// CHECK-SAME: cg.emitter = "row"
// CHECK: scf.for
// CHECK: vector.load {{.*}} vector<4xf32>
// CHECK: gpu.shuffle xor
cg.kernel @long_row buffers [memref<512x131072xf32>, memref<512xf32>] alignments [16, 16] {
^bb0(%x: tensor<512x131072xf32>):
  %0 = cg.reduce addf %x over [1] : tensor<512x131072xf32> -> tensor<512xf32>
  cg.yield %0 : tensor<512xf32>
}
