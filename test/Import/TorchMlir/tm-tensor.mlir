// RUN: cg-opt %s --split-input-file --cg-phase-tensors | FileCheck %s

// CHECK-LABEL: func.func @scatter
// CHECK: cg.scatter combining maximumf %{{.*}} into %arg0 {{.*}} limits [8]
func.func @scatter(%x: tensor<8x4xf32>, %rows: tensor<3x4xf32>, %at: tensor<3x1xi32>)
    -> tensor<8x4xf32> {
  %0 = tm_tensor.scatter {dimension_map = array<i64: 0>} unique_indices(false)
      ins(%rows, %at : tensor<3x4xf32>, tensor<3x1xi32>) outs(%x : tensor<8x4xf32>) {
  ^bb0(%new: f32, %old: f32):
    %1 = arith.maximumf %new, %old : f32
    tm_tensor.yield %1 : f32
  } -> tensor<8x4xf32>
  return %0 : tensor<8x4xf32>
}

// -----

// A short row is sorted by one count and one scatter.
// CHECK-LABEL: func.func @sort
// CHECK: cg.reduce addi %{{.*}} over [2] : tensor<2x5x5xi32>
// CHECK: cg.scatter
// CHECK-NOT: cg.scatter
func.func @sort(%x: tensor<2x5xf32>, %y: tensor<2x5xi64>) -> (tensor<2x5xf32>, tensor<2x5xi64>) {
  %0:2 = tm_tensor.sort dimension(1) outs(%x, %y : tensor<2x5xf32>, tensor<2x5xi64>) {
  ^bb0(%a: f32, %b: f32, %c: i64, %d: i64):
    %1 = arith.cmpf oge, %a, %b : f32
    tm_tensor.yield %1 : i1
  } -> tensor<2x5xf32>, tensor<2x5xi64>
  return %0#0, %0#1 : tensor<2x5xf32>, tensor<2x5xi64>
}

// -----

// CHECK-LABEL: func.func @topk
// CHECK: cg.concat dim(0) %arg0, %arg1
func.func @topk(%x: tensor<5xf32>, %best: tensor<2xf32>, %at: tensor<2xi32>) -> tensor<2xi32> {
  %0:2 = tm_tensor.topk dimension(0) ins(%x : tensor<5xf32>)
      outs(%best, %at : tensor<2xf32>, tensor<2xi32>) {
  ^bb0(%a: f32, %b: f32):
    %1 = arith.cmpf olt, %a, %b : f32
    tm_tensor.yield %1 : i1
  } -> tensor<2xf32>, tensor<2xi32>
  return %0#1 : tensor<2xi32>
}

// -----

// CHECK-LABEL: func.func @scan
// CHECK: cg.scan muli
func.func @scan(%x: tensor<5xi32>, %total: tensor<i32>) -> tensor<5xi32> {
  %0:2 = tm_tensor.scan dimension(0) inclusive(true) ins(%x : tensor<5xi32>)
      outs(%x, %total : tensor<5xi32>, tensor<i32>) {
  ^bb0(%a: i32, %b: i32):
    %1 = arith.muli %a, %b : i32
    tm_tensor.yield %1 : i32
  } -> tensor<5xi32>, tensor<i32>
  return %0#0 : tensor<5xi32>
}
