// RUN: cg-opt %s --cg-phase-tensors --cg-phase-placed --cg-phase-fused | cg-opt --cg-phase-commands \
// RUN:   | FileCheck %s

#slot = affine_map<(i, slot) -> (slot, i)>

// CHECK-LABEL: func.func @elementwise
// CHECK-NEXT: cg.capture
// CHECK-NEXT: cg.launch @{{.*}}(read_write %arg0 : memref<8xf32>, read %arg1 : memref<8xf32>)
// CHECK-NEXT: }
func.func @elementwise(%x: tensor<8xf32>, %y: tensor<8xf32>) {
  %0 = arith.addf %x, %y : tensor<8xf32>
  cg.update %x with %0 : tensor<8xf32>
  return
}

// A thread would read what another has overwritten.
// CHECK-LABEL: func.func @reversed
// CHECK: %[[KERNEL:.*]] = cg.launch @{{.*}}(read %arg0 : memref<8xf32>, write %[[NEW:.*]] :
// CHECK-NEXT: cg.copy after(%[[KERNEL]]) %[[NEW]] to %arg0
func.func @reversed(%x: tensor<8xf32>) {
  %0 = cg.view %x by affine_map<(i) -> (7 - i)> : tensor<8xf32> -> tensor<8xf32>
  cg.update %x with %0 : tensor<8xf32>
  return
}

// The sum of the old value moves before the scatter.
// CHECK-LABEL: func.func @later_reader
// CHECK-NEXT: cg.capture
// CHECK-NEXT: %[[SUM:.*]] = cg.launch @fused_sum{{.*}}(read %arg0
// CHECK-NEXT: cg.launch after(%[[SUM]]) @fused_scatter{{.*}}(read_write %arg0
// CHECK-NEXT: }
func.func @later_reader(%cache: tensor<4x8xf32>, %row: tensor<8xf32>, %slot: tensor<8xi64>) -> tensor<4xf32> {
  %0 = cg.scatter %row into %cache by #slot at (%slot : tensor<8xi64>) limits [4] : tensor<8xf32> into tensor<4x8xf32>
  %1 = cg.reduce addf %cache over [1] : tensor<4x8xf32> -> tensor<4xf32>
  cg.update %cache with %0 : tensor<4x8xf32>
  return %1 : tensor<4xf32>
}

// An argument that is not updated is copied, straight into the result.
// CHECK-LABEL: func.func @functional
// CHECK-NEXT: cg.capture
// CHECK-NEXT: %[[COPY:.*]] = cg.launch @fused_copy{{.*}}(read %arg0 {{.*}} write %arg3
// CHECK-NEXT: cg.launch after(%[[COPY]]) @fused_scatter{{.*}}(read_write %arg3
func.func @functional(%table: tensor<4x8xf32>, %row: tensor<8xf32>, %slot: tensor<8xi64>) -> tensor<4x8xf32> {
  %0 = cg.scatter %row into %table by #slot at (%slot : tensor<8xi64>) limits [4] : tensor<8xf32> into tensor<4x8xf32>
  return %0 : tensor<4x8xf32>
}

// The device reads the host's old value, so the host updates it after the graph.
// CHECK-LABEL: func.func @host_counter
// CHECK: cg.capture
// CHECK-NEXT: value %arg0
// CHECK: cg.host {
// CHECK-NEXT: cg.copy %{{.*}} to %arg0
func.func @host_counter(%step: tensor<f32> {cg.host}) -> tensor<f32> {
  %0 = cg.to_device %step : tensor<f32>
  %1 = arith.addf %step, %step : tensor<f32>
  cg.update %step with %1 : tensor<f32>
  return %0 : tensor<f32>
}

// A running mean is updated by the kernel that reduces.
// CHECK-LABEL: func.func @running
// CHECK-NEXT: cg.capture
// CHECK-NEXT: cg.launch @fused_sum{{.*}}read_write %arg0
// CHECK-NEXT: }
func.func @running(%mean: tensor<4xf32>, %x: tensor<4x64xf32>) {
  %0 = cg.reduce addf %x over [1] : tensor<4x64xf32> -> tensor<4xf32>
  %1 = arith.addf %mean, %0 : tensor<4xf32>
  cg.update %mean with %1 : tensor<4xf32>
  return
}

// Here all threads of a row read the old value, so one of them cannot overwrite it.
// CHECK-LABEL: func.func @running_centre
// CHECK-NOT: read_write
// CHECK: cg.copy {{.*}} to %arg0
func.func @running_centre(%mean: tensor<4xf32>, %x: tensor<4x64xf32>) {
  %centre = cg.view %mean by affine_map<(i, j) -> (i)> : tensor<4xf32> -> tensor<4x64xf32>
  %0 = arith.subf %x, %centre : tensor<4x64xf32>
  %1 = cg.reduce addf %0 over [1] : tensor<4x64xf32> -> tensor<4xf32>
  cg.update %mean with %1 : tensor<4xf32>
  return
}
