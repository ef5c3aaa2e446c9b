// RUN: cg-opt %s | cg-opt --cg-lower-aten --cg-verify-tensors --mlir-print-local-scope | FileCheck %s

// A half op computes in f32 and rounds once. A number is not rounded to half first.
// CHECK-LABEL: @half
// CHECK: %[[WIDE:.*]] = arith.extf %in : f16 to f32
// CHECK: %[[FACTOR:.*]] = arith.constant 1.000000e-07 : f32
// CHECK: %[[PRODUCT:.*]] = arith.mulf %[[WIDE]], %[[FACTOR]]
// CHECK: arith.truncf %[[PRODUCT]] : f32 to f16
func.func @half(%x: tensor<4xf16>) -> tensor<4xf16> {
  %0 = aten.call "mul.Tensor"(%x, 1.0e-7) : (tensor<4xf16>) -> tensor<4xf16>
  return %0 : tensor<4xf16>
}

// CHECK-LABEL: @unsigned
// CHECK: arith.cmpi ugt
func.func @unsigned(%x: tensor<4xi8>) -> tensor<4xi1> {
  %0 = aten.call "view.dtype"(%x, ui8) : (tensor<4xi8>) -> tensor<4xui8>
  %1 = aten.call "gt.Scalar"(%0, 3) : (tensor<4xui8>) -> tensor<4xi1>
  return %1 : tensor<4xi1>
}

// CHECK-LABEL: @sides
// CHECK: cg.to_device %arg1
// CHECK: cg.to_host
func.func @sides(%x: tensor<4xf32>, %t: tensor<f64> {cg.host}) -> (tensor<4xf32> {cg.host}) {
  %0 = aten.call "add.Tensor"(%x, scalar %t, 1) : (tensor<4xf32>, tensor<f64>) -> tensor<4xf32>
  %1 = aten.call host "_to_copy"(%0, none) : (tensor<4xf32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: @view
// CHECK: cg.view %arg0 by affine_map<(d0, d1) -> (d1 * 2, d0 + 1)>
func.func @view(%x: tensor<4x8xf32>) -> tensor<3x2xf32> {
  %0 = aten.call "strided.read"(%x, [3, 2], [1, 16], 1, [8, 1]) : (tensor<4x8xf32>) -> tensor<3x2xf32>
  return %0 : tensor<3x2xf32>
}

// A write to a temporary may fuse. One to an argument must leave the rest of it alone.
// CHECK-LABEL: @writes
// CHECK: cg.insert_slice %{{.*}} into %arg0 at [2, 0] steps [1, 1] : tensor<1x8xf32>
// CHECK: cg.scatter %arg2 into %arg1 by affine_map<(d0) -> (2, d0)>
func.func @writes(%x: tensor<4x8xf32>, %y: tensor<4x8xf32>, %row: tensor<8xf32>) -> tensor<4x8xf32> {
  %0 = aten.call "strided.write"(%x, %row, [8], [1], 16, [8, 1]) : (tensor<4x8xf32>, tensor<8xf32>) -> tensor<4x8xf32>
  %1 = aten.call "strided.write"(%y, %row, [8], [1], 16, [8, 1]) : (tensor<4x8xf32>, tensor<8xf32>) -> tensor<4x8xf32>
  cg.update %y with %1 : tensor<4x8xf32>
  return %0 : tensor<4x8xf32>
}

// CHECK-LABEL: @streams
// CHECK-NOT: cg.stream
// CHECK: math.sin
// CHECK: cg.relayout %{{.*}} apart
// CHECK: math.exp
// CHECK: cg.relayout %{{.*}} apart
// CHECK: arith.addf
// CHECK-NOT: cg.relayout
func.func @streams(%x: tensor<4xf32>) -> tensor<4xf32> {
  %main = cg.stream.current
  %side = cg.stream.fork %main
  %0 = aten.call on(%side) "sin"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %done = cg.event.record %side
  %1 = aten.call on(%main) "exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  cg.event.wait %done on %main
  %2 = aten.call on(%main) "add.Tensor"(%0, %1, 1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %2 : tensor<4xf32>
}

// CHECK-LABEL: @without_cudnn
// CHECK-NOT: cg.convolution
// CHECK: cg.reduce addf
func.func @without_cudnn(%x: tensor<1x4x9xf32>, %w: tensor<8x4x3xf32>) -> tensor<1x8x7xf32> {
  %0 = aten.call no_cudnn "convolution"(%x, %w, none, [1], [0], [1], false, [0], 1)
      : (tensor<1x4x9xf32>, tensor<8x4x3xf32>) -> tensor<1x8x7xf32>
  return %0 : tensor<1x8x7xf32>
}
