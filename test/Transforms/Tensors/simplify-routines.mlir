// RUN: cg-opt %s --cg-import-linalg --cg-simplify-routines | FileCheck %s

!half = tensor<1x8x8xf16>
!wide = tensor<1x8x8xf32>

// CHECK-LABEL: @casts
// CHECK-NEXT: %[[PRODUCT:.*]] = cg.matmul <>(%arg0, %arg0) {{.*}} -> tensor<1x8x8xf16>
// CHECK-NEXT: return %[[PRODUCT]]
func.func @casts(%x: !half) -> !half {
  %empty = tensor.empty() : !wide
  %0 = linalg.copy ins(%x : !half) outs(%empty : !wide) -> !wide
  %1 = cg.matmul <> (%0, %0) : (!wide, !wide) -> !wide
  %2 = linalg.copy ins(%1 : !wide) outs(%x : !half) -> !half
  return %2 : !half
}

// CHECK-LABEL: @padding
// CHECK: cg.convolution <strides = [1, 1], padding = [1, 2], dilations = [1, 1]>(%arg0,
// The second is lopsided, which cuDNN cannot take.
// CHECK: %[[PADDED:.*]] = cg.insert_slice
// CHECK: cg.convolution <strides = [1, 1], padding = [0, 0], dilations = [1, 1]>(%[[PADDED]],
func.func @padding(%x: tensor<1x1x4x4xf32>, %w: tensor<1x1x3x3xf32>)
    -> (tensor<1x1x4x6xf32>, tensor<1x1x4x6xf32>) {
  %zeros = arith.constant dense<0.0> : tensor<1x1x6x8xf32>
  %0 = cg.insert_slice %x into %zeros at [0, 0, 1, 2] steps [1, 1, 1, 1]
      : tensor<1x1x4x4xf32> into tensor<1x1x6x8xf32>
  %1 = cg.convolution <strides = [1, 1], padding = [0, 0], dilations = [1, 1]> (%0, %w)
      : (tensor<1x1x6x8xf32>, tensor<1x1x3x3xf32>) -> tensor<1x1x4x6xf32>
  %2 = cg.insert_slice %x into %zeros at [0, 0, 1, 1] steps [1, 1, 1, 1]
      : tensor<1x1x4x4xf32> into tensor<1x1x6x8xf32>
  %3 = cg.convolution <strides = [1, 1], padding = [0, 0], dilations = [1, 1]> (%2, %w)
      : (tensor<1x1x6x8xf32>, tensor<1x1x3x3xf32>) -> tensor<1x1x4x6xf32>
  return %1, %3 : tensor<1x1x4x6xf32>, tensor<1x1x4x6xf32>
}

!heads = tensor<1x4x8x8xf16>

// CHECK-LABEL: @causal_and_grouped
// CHECK: cg.attention <scale = 1.000000e+00 : f64, causal = true>(%arg0, %arg1, %arg1)
// A mask that is one off the diagonal stays a bias.
// CHECK: cg.attention <scale = 1.000000e+00 : f64>(%{{.*}}, %arg1, %arg1, %{{.*}})
func.func @causal_and_grouped(%q: !heads, %kv: tensor<1x2x8x8xf16>) -> !heads {
  %zero = arith.constant 0.0 : f16
  %hidden = arith.constant 0xFC00 : f16
  %masks:2 = linalg.generic {
      indexing_maps = [affine_map<(b, h, s, t) -> (b, h, s, t)>, affine_map<(b, h, s, t) -> (b, h, s, t)>],
      iterator_types = ["parallel", "parallel", "parallel", "parallel"]} outs(%q, %q : !heads, !heads) {
  ^bb0(%a: f16, %b: f16):
    %s = linalg.index 2 : index
    %t = linalg.index 3 : index
    %0 = arith.cmpi sle, %t, %s : index
    %1 = arith.select %0, %zero, %hidden : f16
    %2 = arith.cmpi slt, %t, %s : index
    %3 = arith.select %2, %zero, %hidden : f16
    linalg.yield %1, %3 : f16, f16
  } -> (!heads, !heads)
  %k = cg.view %kv by affine_map<(b, h, t, d) -> (b, h floordiv 2, t, d)>
      : tensor<1x2x8x8xf16> -> !heads
  %0 = cg.attention <scale = 1.0> (%q, %k, %k, %masks#0) : (!heads, !heads, !heads, !heads) -> !heads
  %1 = cg.attention <scale = 1.0> (%0, %k, %k, %masks#1) : (!heads, !heads, !heads, !heads) -> !heads
  return %1 : !heads
}

// CHECK-LABEL: @gradient_under_autocast
// CHECK-NEXT: cg.matmul {{.*}} -> tensor<1x16x16xf32>
// CHECK-NEXT: cg.matmul {{.*}} -> tensor<1x16x16xf16>
func.func @gradient_under_autocast(%a: tensor<1x16x16xbf16>, %b: tensor<1x16x16xf16>)
    -> (tensor<1x16x16xf32>, tensor<1x16x16xf32>) {
  %0 = cg.matmul <> (%a, %a) : (tensor<1x16x16xbf16>, tensor<1x16x16xbf16>) -> tensor<1x16x16xbf16>
  %1 = cg.matmul <> (%b, %b) : (tensor<1x16x16xf16>, tensor<1x16x16xf16>) -> tensor<1x16x16xf16>
  %2 = arith.extf %0 : tensor<1x16x16xbf16> to tensor<1x16x16xf32>
  %3 = arith.extf %1 : tensor<1x16x16xf16> to tensor<1x16x16xf32>
  return %2, %3 : tensor<1x16x16xf32>, tensor<1x16x16xf32>
}

// transformers' mask also compares the numbers of packed texts, which here are all 0.
// CHECK-LABEL: @causal_in_training
// CHECK: cg.routine #cg.attention_pass<attention = <{{.*}}causal = true>{{.*}}(%arg0, %arg0, %arg0)
func.func @causal_in_training(%q: !heads) -> !heads {
  %zero = arith.constant 0.0 : f16
  %hidden = arith.constant -65504.0 : f16
  %starts = arith.constant dense<0> : tensor<8xi64>
  %texts = cg.scan addi %starts along 0 : tensor<8xi64>
  %empty = tensor.empty() : tensor<1x4x8x8xi64>
  %text = linalg.generic {indexing_maps = [affine_map<(b, h, s, t) -> (b, h, s, t)>],
      iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      outs(%empty : tensor<1x4x8x8xi64>) {
  ^bb0(%a: i64):
    %t = linalg.index 3 : index
    %0 = tensor.extract %texts[%t] : tensor<8xi64>
    linalg.yield %0 : i64
  } -> tensor<1x4x8x8xi64>
  %mask = linalg.generic {
      indexing_maps = [affine_map<(b, h, s, t) -> (b, h, s, t)>, affine_map<(b, h, s, t) -> (b, h, s, t)>],
      iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%text : tensor<1x4x8x8xi64>) outs(%q : !heads) {
  ^bb0(%number: i64, %a: f16):
    %first = arith.constant 0 : i64
    %s = linalg.index 2 : index
    %t = linalg.index 3 : index
    %0 = arith.cmpi sle, %t, %s : index
    %1 = arith.cmpi eq, %number, %first : i64
    %2 = arith.andi %0, %1 : i1
    %3 = arith.select %2, %zero, %hidden : f16
    linalg.yield %3 : f16
  } -> !heads
  %0:2 = cg.routine #cg.attention_pass<attention = <scale = 1.0>, dropout = 0.0>(%q, %q, %q, %mask)
      : (!heads, !heads, !heads, !heads) -> (!heads, tensor<1x4x8x1xf32>)
  return %0#0 : !heads
}
