// RUN: cg-opt %s --cg-phase-tensors --cg-phase-placed --cg-phase-fused --cg-bufferize | FileCheck %s

!t = tensor<1x4x4xf32>

// CHECK-LABEL: @chain
// CHECK-SAME: %[[X:.*]]: memref<1x4x4xf32>, %[[Y:.*]]: memref<1x4x4xf32> {cg.output}) {
// CHECK: %[[A:.*]] = cg.alloc
// CHECK: %[[TRANSPOSED:.*]] = cg.slice %[[A]][0] {{.*}} strided<[0, 1, 4]>>
// CHECK: cg.capture
// CHECK-NEXT: %[[FIRST:.*]] = cg.launch @fused_exp_bufferize_mlir_14 (read %[[X]] : {{.*}}, write %[[A]] :
// CHECK-NEXT: %[[SECOND:.*]] = cg.library after(%[[FIRST]]) #cg.matmul<> ins(%[[X]], %[[TRANSPOSED]] :
// CHECK-NEXT: cg.launch after(%[[SECOND]]) @fused_exp_bufferize_mlir_14 ({{.*}}, write %[[Y]] :
func.func @chain(%x: !t) -> !t {
  %0 = linalg.exp ins(%x : !t) outs(%x : !t) -> !t
  %1 = cg.view %0 by affine_map<(b, i, j) -> (b, j, i)> : !t -> !t
  %2 = cg.matmul <> (%x, %1) : (!t, !t) -> !t
  %3 = linalg.exp ins(%2 : !t) outs(%x : !t) -> !t
  return %3 : !t
}

// Small ones would be kernels, which can share a launch.
!large = tensor<512x512xf32>
// CHECK-LABEL: @no_kernels
// CHECK: cg.copy %arg0 to %arg1
// CHECK: cg.fill {{.*}} 1.000000e+00 : f32 into %arg2
func.func @no_kernels(%x: !large) -> (!large, !large) {
  %ones = arith.constant dense<1.0> : !large
  return %x, %ones : !large, !large
}

// CHECK: cg.kernel @fused_exp_bufferize_mlir_14 buffers
// CHECK-NOT: cg.kernel
