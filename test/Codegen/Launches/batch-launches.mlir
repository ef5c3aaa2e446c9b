// RUN: cg-opt %s --cg-phase-tensors --cg-phase-placed --cg-phase-fused --cg-phase-commands \
// RUN:   --cg-emit-kernels --cg-batch-launches | FileCheck %s

// Four updates share a launch, of 1 + 4 + 1 + 1 blocks. The kernel that reads one stays after it.
// CHECK-LABEL: func.func @updates
// CHECK: %[[BATCH:.*]] = cg.launch @kernels::@batched_{{.*}} grid [7] block [128]
// CHECK-NEXT: cg.launch after(%[[BATCH]]) @kernels::@fused_sum
// CHECK-NEXT: }
func.func @updates(%a: tensor<8xf32>, %b: tensor<1024xf32>, %c: tensor<4xf64>, %d: tensor<16xf16>)
    -> tensor<f32> {
  %0 = arith.negf %a : tensor<8xf32>
  %1 = arith.negf %b : tensor<1024xf32>
  %stored = cg.relayout %1 strides [1] apart : tensor<1024xf32>
  %head = cg.view %stored by affine_map<(i) -> (i)> : tensor<1024xf32> -> tensor<9xf32>
  %sum = cg.reduce addf %head over [0] : tensor<9xf32> -> tensor<f32>
  %2 = arith.negf %c : tensor<4xf64>
  %3 = arith.negf %d : tensor<16xf16>
  cg.update %a with %0 : tensor<8xf32>
  cg.update %b with %stored : tensor<1024xf32>
  cg.update %c with %2 : tensor<4xf64>
  cg.update %d with %3 : tensor<16xf16>
  return %sum : tensor<f32>
}

// Small siblings share a launch, and the one edge to it. The large one stays a branch.
// CHECK-LABEL: func.func @siblings
// CHECK-DAG: %[[SMALL:.*]] = cg.launch @kernels::@batched_{{.*}} grid [2]
// CHECK-DAG: cg.launch @kernels::@fused_absf{{.*}} grid [2048]
// CHECK-DAG: cg.library after(%[[SMALL]]) #cg.matmul
func.func @siblings(%a: tensor<1x9x4xf32>, %b: tensor<1x4x9xf32>, %c: tensor<1048576xf32>)
    -> (tensor<1x9x9xf32>, tensor<1048576xf32>) {
  %0 = math.exp %a : tensor<1x9x4xf32>
  %1 = math.log %b : tensor<1x4x9xf32>
  %2 = cg.matmul <> (%0, %1) : (tensor<1x9x4xf32>, tensor<1x4x9xf32>) -> tensor<1x9x9xf32>
  %3 = math.absf %c : tensor<1048576xf32>
  return %2, %3 : tensor<1x9x9xf32>, tensor<1048576xf32>
}

// CHECK: gpu.func @batched_fused_negf
// CHECK-COUNT-4: arith.negf
