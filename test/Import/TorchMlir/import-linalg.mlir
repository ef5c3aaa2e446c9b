// RUN: cg-opt %s --cg-import-linalg --cg-verify-tensors --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: @views
// CHECK-NEXT: cg.view %arg0 by affine_map<(d0, d1) -> (d1 * 2 + 1, d0 floordiv 3, d0 mod 3)>
// CHECK-NEXT: return
func.func @views(%x: tensor<4x2x3xf32>) -> tensor<6x2xf32> {
  %0 = tensor.collapse_shape %x [[0], [1, 2]] : tensor<4x2x3xf32> into tensor<4x6xf32>
  %1 = tensor.extract_slice %0[1, 0] [2, 6] [2, 1] : tensor<4x6xf32> to tensor<2x6xf32>
  %empty = tensor.empty() : tensor<6x2xf32>
  %2 = linalg.transpose ins(%1 : tensor<2x6xf32>) outs(%empty : tensor<6x2xf32>) permutation = [1, 0]
  return %2 : tensor<6x2xf32>
}

// CHECK-LABEL: @matmul_onto_a_bias
// CHECK: cg.matmul {{.*}} (tensor<1x4x8xf32>, tensor<1x8x2xf32>) -> tensor<1x4x2xf32>
// CHECK: ins(%{{.*}}, %arg2 :
// CHECK: arith.addf
func.func @matmul_onto_a_bias(%a: tensor<4x8xf32>, %b: tensor<8x2xf32>, %c: tensor<4x2xf32>)
    -> tensor<4x2xf32> {
  %0 = linalg.matmul ins(%a, %b : tensor<4x8xf32>, tensor<8x2xf32>) outs(%c : tensor<4x2xf32>)
      -> tensor<4x2xf32>
  return %0 : tensor<4x2xf32>
}

// CHECK-LABEL: @channels_last_convolution
// CHECK: cg.convolution <strides = [2, 1], padding = [0, 0], dilations = [1, 3]>
// CHECK-SAME: (tensor<1x4x9x9xf32>, tensor<5x4x3x2xf32>) -> tensor<1x5x4x6xf32>
// CHECK-NOT: linalg
func.func @channels_last_convolution(%x: tensor<1x9x9x4xf32>, %w: tensor<3x2x4x5xf32>)
    -> tensor<1x4x6x5xf32> {
  %zeros = arith.constant dense<0.0> : tensor<1x4x6x5xf32>
  %0 = linalg.conv_2d_nhwc_hwcf
      {strides = dense<[2, 1]> : vector<2xi64>, dilations = dense<[1, 3]> : vector<2xi64>}
      ins(%x, %w : tensor<1x9x9x4xf32>, tensor<3x2x4x5xf32>) outs(%zeros : tensor<1x4x6x5xf32>)
      -> tensor<1x4x6x5xf32>
  return %0 : tensor<1x4x6x5xf32>
}

// CHECK-LABEL: @padded_pooling
// CHECK: cg.insert_slice %arg0 into %{{.*}} at [0, 0, 1, 1] steps [1, 1, 1, 1]
// CHECK: (d0, d1, d2, d3, d4, d5) -> (0, d1, d2 * 2 + d4, d3 * 2 + d5)
// CHECK: cg.reduce maximumf %{{.*}} over [4, 5]
func.func @padded_pooling(%x: tensor<1x2x4x4xf32>) -> tensor<1x2x2x2xf32> {
  %lowest = arith.constant 0xFF800000 : f32
  %padded = tensor.pad %x low[0, 0, 1, 1] high[0, 0, 1, 1] {
  ^bb0(%n: index, %c: index, %h: index, %w: index):
    tensor.yield %lowest : f32
  } : tensor<1x2x4x4xf32> to tensor<1x2x6x6xf32>
  %window = tensor.empty() : tensor<3x3xf32>
  %init = tensor.splat %lowest : tensor<1x2x2x2xf32>
  %0 = linalg.pooling_nchw_max {strides = dense<2> : vector<2xi64>}
      ins(%padded, %window : tensor<1x2x6x6xf32>, tensor<3x3xf32>)
      outs(%init : tensor<1x2x2x2xf32>) -> tensor<1x2x2x2xf32>
  return %0 : tensor<1x2x2x2xf32>
}

// A subtraction cannot be reordered, so its loop stays.
// CHECK-LABEL: @ordered_reduction
// CHECK: iterator_types = ["parallel", "reduction"]
// CHECK: arith.subf
func.func @ordered_reduction(%x: tensor<8x4xf32>, %init: tensor<4xf32>) -> tensor<4xf32> {
  %0 = linalg.reduce ins(%x : tensor<8x4xf32>) outs(%init : tensor<4xf32>) dimensions = [0]
      (%in: f32, %total: f32) {
    %1 = arith.subf %in, %total : f32
    linalg.yield %1 : f32
  }
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: @attention
// CHECK: arith.select
// CHECK: cg.attention <scale = 2.500000e-01 : f64>
// CHECK-SAME: tensor<2x3x5x5xf16>) -> tensor<2x3x5x16xf16>
func.func @attention(%x: tensor<6x5x16xf16>, %mask: tensor<1x5x5xi1>) -> tensor<2x3x5x16xf16> {
  %0 = tm_tensor.attention
      ins(%x, %x, %x, %mask : tensor<6x5x16xf16>, tensor<6x5x16xf16>, tensor<6x5x16xf16>, tensor<1x5x5xi1>)
      outs(%x : tensor<6x5x16xf16>) -> tensor<6x5x16xf16>
  %1 = tensor.expand_shape %0 [[0, 1], [2], [3]] output_shape [2, 3, 5, 16]
      : tensor<6x5x16xf16> into tensor<2x3x5x16xf16>
  return %1 : tensor<2x3x5x16xf16>
}

// CHECK-LABEL: @causal_attention
// CHECK: cg.attention <scale = 5.000000e-01 : f64, causal = true>
!heads = tensor<2x5x8xf32>
func.func @causal_attention(%x: !heads) -> !heads {
  %0 = tm_tensor.attention {is_causal = true, scale = 0.5 : f64}
      ins(%x, %x, %x : !heads, !heads, !heads) outs(%x : !heads) -> !heads
  return %0 : !heads
}

// CHECK-LABEL: @assertion_outside_a_kernel
// CHECK: linalg.generic
// CHECK: %[[FLAG:.*]] = tensor.extract %arg0[]
// CHECK: cf.assert %[[FLAG]], "must hold"
func.func @assertion_outside_a_kernel(%flag: tensor<i1>) {
  %0 = tensor.extract %flag[] : tensor<i1>
  cf.assert %0, "must hold"
  return
}
