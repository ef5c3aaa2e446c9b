// RUN: cg-opt %s --cg-phase-tensors --cg-phase-placed --cg-phase-fused --cg-phase-commands \
// RUN:   --cg-emit-kernels | FileCheck %s

// The matrix is read in whole vectors, threads combine their parts of K, and the epilogue follows.
// CHECK: gpu.func
// CHECK-SAME: cg.emitter = "gemv"
// CHECK: vector.load {{.*}} memref<2097152xf32>, vector<4xf32>
// CHECK: gpu.shuffle xor
// CHECK: math.tanh
// CHECK-NOT: gpu.func
func.func @main(%x: tensor<1x2x1024xf32>, %w: tensor<1x1024x2048xf32> {cg.strides = array<i64: 0, 1, 1024>})
    -> tensor<1x2x2048xf32> {
  %0 = cg.matmul <> (%x, %w) : (tensor<1x2x1024xf32>, tensor<1x1024x2048xf32>) -> tensor<1x2x2048xf32>
  %1 = math.tanh %0 : tensor<1x2x2048xf32>
  return %1 : tensor<1x2x2048xf32>
}
