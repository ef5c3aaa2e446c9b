// RUN: cg-opt %s --cg-phase-tensors --cg-phase-placed --cg-phase-fused --cg-phase-commands \
// RUN:   --cg-emit-kernels --cg-overlap-launches=chip=sm_90 --cg-check-races | FileCheck %s
// RUN: cg-opt %s --cg-pipeline=chip=sm_90 | cg-translate --cg-to-ptx | FileCheck %s --check-prefix=PTX
// RUN: cg-opt %s --cg-pipeline=chip=sm_90 | cg-translate --cg-to-cpp | FileCheck %s --check-prefix=CPP
// RUN: cg-opt %s --cg-pipeline=chip=sm_89 | cg-translate --cg-to-cpp | FileCheck %s --check-prefix=OLD
// RUN: cg-opt %s --cg-pipeline=chip=sm_89 | not grep griddepcontrol

// Both launches share a kernel, so it reads early only what is safe in both: the weights.
// CHECK: %[[FIRST:.*]] = cg.launch @kernels::@[[KERNEL:.*]] grid {{.*}} early [1] (read %arg0
// CHECK-NEXT: cg.launch after(%[[FIRST]]) @kernels::@[[KERNEL]] grid {{.*}} early [1]

// CHECK: gpu.func @[[KERNEL]](%[[X:.*]]: memref<64xf32>, %[[WEIGHTS:.*]]: memref<4096xf32>,
// CHECK-NEXT: griddepcontrol.launch_dependents
// CHECK-NOT: load %[[X]]
// CHECK: load %[[WEIGHTS]]
// CHECK-NOT: load %[[X]]
// CHECK: griddepcontrol.wait
// CHECK: load %[[X]]

// A load that bypasses coherence could move above the wait.
// PTX-NOT: ld.global.nc
// PTX: griddepcontrol.launch_dependents;
// PTX: ld.global.v4
// PTX: griddepcontrol.wait;
// PTX-NOT: ld.global.nc

// CPP: graph.launch({started(n0)},
// OLD: graph.launch({n0},
!row = tensor<1x1x64xf32>
!matrix = tensor<1x64x64xf32>
func.func @main(%x: !row, %first: !matrix, %second: !matrix) -> !row {
  %0 = cg.matmul <> (%x, %first) : (!row, !matrix) -> !row
  %1 = cg.matmul <> (%0, %second) : (!row, !matrix) -> !row
  return %1 : !row
}
