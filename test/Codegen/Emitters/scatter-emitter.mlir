// RUN: cg-opt %s --cg-phase-tensors --cg-phase-placed --cg-phase-fused --cg-phase-commands \
// RUN:   --cg-emit-kernels | FileCheck %s

// A store checks its index first.
// CHECK: gpu.func
// CHECK-SAME: cg.emitter = "scatter"
// CHECK: cf.assert {{.*}}index out of range
// CHECK-NOT: atomic
// CHECK: memref.store
func.func @stores(%table: tensor<100x64xf32>, %rows: tensor<8x64xi64>, %values: tensor<8x64xf32>) {
  %0 = aten.call "scatter.src"(%table, 0, %rows, %values)
      : (tensor<100x64xf32>, tensor<8x64xi64>, tensor<8x64xf32>) -> tensor<100x64xf32>
  cg.update %table with %0 : tensor<100x64xf32>
  return
}

// Sums may collide, so they are atomic.
// CHECK: gpu.func
// CHECK-SAME: cg.emitter = "scatter"
// CHECK: atomic
func.func @sums(%table: tensor<100x64xf32>, %rows: tensor<8x64xi64>, %values: tensor<8x64xf32>) {
  %0 = aten.call "scatter_add"(%table, 0, %rows, %values)
      : (tensor<100x64xf32>, tensor<8x64xi64>, tensor<8x64xf32>) -> tensor<100x64xf32>
  cg.update %table with %0 : tensor<100x64xf32>
  return
}
