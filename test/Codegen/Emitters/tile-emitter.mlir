// RUN: cg-opt %s --cg-phase-tensors --cg-phase-placed --cg-phase-fused --cg-phase-commands \
// RUN:   --cg-emit-kernels | FileCheck %s

// Fragments come straight from memory, and the warps of a block meet in shared memory.
// CHECK: gpu.func
// CHECK-SAME: cg.emitter = "tile"
// CHECK: vector.load {{.*}} vector<8xf16>
// CHECK: mma
// CHECK: gpu.barrier
// CHECK: math.tanh
// CHECK-NOT: gpu.func
func.func @main(%x: tensor<1x64x512xf16>, %w: tensor<1x512x256xf16> {cg.strides = array<i64: 0, 1, 512>})
    -> tensor<1x64x256xf16> {
  %0 = cg.matmul <> (%x, %w) : (tensor<1x64x512xf16>, tensor<1x512x256xf16>) -> tensor<1x64x256xf16>
  %1 = math.tanh %0 : tensor<1x64x256xf16>
  return %1 : tensor<1x64x256xf16>
}
