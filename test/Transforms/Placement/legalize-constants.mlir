// RUN: cg-opt %s --cg-legalize-constants --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @transfers
// CHECK-NEXT: %[[CONSTANT:.*]] = arith.constant
// CHECK-NEXT: %[[SCALAR:.*]] = cg.parameter %arg0
// CHECK-NEXT: %[[VECTOR:.*]] = cg.stage %arg1
// CHECK-NEXT: return %[[CONSTANT]], %[[SCALAR]], %[[VECTOR]]
func.func @transfers(%scalar: tensor<f32> {cg.host}, %vector: tensor<2xf32> {cg.host})
    -> (tensor<2xf32>, tensor<f32>, tensor<2xf32>) {
  %constant = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %0 = cg.to_device %constant : tensor<2xf32>
  %1 = cg.to_device %scalar : tensor<f32>
  %2 = cg.to_device %vector : tensor<2xf32>
  return %0, %1, %2 : tensor<2xf32>, tensor<f32>, tensor<2xf32>
}

// -----

// The view and the host arithmetic move behind the transfer, so no host step is left.
// CHECK-LABEL: @sinks
// CHECK-NEXT: tensor.empty
// CHECK-NEXT: %[[STAGED:.*]] = cg.stage %arg0 : tensor<4xf32>
// CHECK-NEXT: %[[VIEW:.*]] = cg.view %[[STAGED]]
// CHECK-NEXT: %[[RESULT:.*]] = linalg.generic {{.*}} ins(%[[VIEW]]
// CHECK: return %[[RESULT]]
#same = affine_map<(i) -> (i)>
func.func @sinks(%h: tensor<4xf32> {cg.host}) -> tensor<2xf32> {
  %empty = tensor.empty() : tensor<2xf32>
  %0 = cg.view %h by affine_map<(i) -> (2 * i)> : tensor<4xf32> -> tensor<2xf32>
  %1 = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel"]}
      ins(%0 : tensor<2xf32>) outs(%empty : tensor<2xf32>) {
  ^bb0(%in: f32, %out: f32):
    %exp = math.exp %in : f32
    linalg.yield %exp : f32
  } -> tensor<2xf32>
  %2 = cg.to_device %1 : tensor<2xf32>
  return %2 : tensor<2xf32>
}

// -----

// expected-note @below {{this one is on the host; move it with cg.to_device}}
func.func @mixed(%d: tensor<2xf32>, %h: tensor<2xf32> {cg.host}) -> tensor<4xf32> {
  // expected-error @below {{needs a device tensor}}
  %0 = cg.concat dim(0) %d, %h : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
