// RUN: cg-opt %s --cg-phase-tensors --cg-phase-placed="chip=sm_90a" | FileCheck %s
// RUN: cg-opt %s --cg-phase-tensors --cg-phase-placed="chip=sm_90" | FileCheck %s --check-prefix=PORTABLE

!x = tensor<1x16384x256xf16>
!w = tensor<1x256x1024xf16>
!y = tensor<1x16384x1024xf16>

// Only the matmul that has an epilogue is generated, and only for Hopper alone.
// CHECK-DAG: cg.gemm %arg0 {{.*}} by %arg1
// CHECK-DAG: cg.matmul {{.*}}(%arg0, %arg2)
// PORTABLE-NOT: cg.gemm
func.func @main(%x: !x, %v: !w, %w: !w) -> (!y, !y) {
  %0 = cg.matmul <> (%x, %v) : (!x, !w) -> !y
  %1 = math.erf %0 : !y
  %2 = cg.matmul <> (%x, %w) : (!x, !w) -> !y
  return %1, %2 : !y, !y
}
