// RUN: cg-opt %s --cg-assign-layouts | FileCheck %s

// A gather of whole lines keeps its source's order.
// CHECK-LABEL: @resample
// CHECK: linalg.generic {{.*}} {cg.strides = array<i64: 1, 16>}
func.func @resample(%x: tensor<16x8xf32> {cg.strides = array<i64: 1, 16>},
                    %columns: tensor<16x32xi64>) -> tensor<16x32xf32> {
  %empty = tensor.empty() : tensor<16x32xf32>
  %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]}
      ins(%columns : tensor<16x32xi64>) outs(%empty : tensor<16x32xf32>) {
  ^bb0(%chosen: i64, %unused: f32):
    %row = linalg.index 0 : index
    %column = arith.index_cast %chosen : i64 to index
    %element = tensor.extract %x[%row, %column] : tensor<16x8xf32>
    linalg.yield %element : f32
  } -> tensor<16x32xf32>
  return %0 : tensor<16x32xf32>
}

!m = tensor<1x4x4xf32>

// CHECK-LABEL: @blas_takes_either_order_but_no_gaps
// CHECK-NEXT: %[[DENSE:.*]] = cg.relayout %arg1 strides [16, 4, 1]
// CHECK-NEXT: cg.matmul <>(%arg0, %[[DENSE]])
func.func @blas_takes_either_order_but_no_gaps(%a: !m {cg.strides = array<i64: 0, 1, 6>},
                                               %b: !m {cg.strides = array<i64: 0, 8, 2>}) -> !m {
  %0 = cg.matmul <> (%a, %b) : (!m, !m) -> !m
  return %0 : !m
}

// The filter [[1, 2], [3, 4]] is rearranged to 1, 3, 2, 4 at compile time.
// CHECK-LABEL: @half_convolution_is_channels_last
// CHECK: cg.relayout %arg0 strides [16, 1, 8, 2]
// CHECK: arith.constant dense_resource<rearranged> : tensor<1x1x2x2xf16>
// CHECK: cg.convolution
func.func @half_convolution_is_channels_last(%x: tensor<1x2x2x4xf16>) -> tensor<1x1x2x3xf16> {
  %w = arith.constant dense<[[[[1.0, 2.0]], [[3.0, 4.0]]]]> : tensor<1x2x1x2xf16>
  %0 = cg.convolution <strides = [1, 1], padding = [0, 0], dilations = [1, 1]> (%x, %w)
      : (tensor<1x2x2x4xf16>, tensor<1x2x1x2xf16>) -> tensor<1x1x2x3xf16>
  return %0 : tensor<1x1x2x3xf16>
}

// CHECK-LABEL: @each_result_gets_its_own_memory
// CHECK-NEXT: %[[ARGUMENT:.*]] = cg.relayout %arg0 strides [0, 1, 4]
// CHECK-NEXT: %[[PRODUCT:.*]] = cg.matmul
// CHECK-NEXT: %[[AGAIN:.*]] = cg.relayout %[[PRODUCT]]
// CHECK-NEXT: return %[[PRODUCT]], %[[AGAIN]], %[[ARGUMENT]]
func.func @each_result_gets_its_own_memory(%a: !m) -> (!m, !m, !m {cg.strides = array<i64: 0, 1, 4>}) {
  %0 = cg.matmul <> (%a, %a) : (!m, !m) -> !m
  return %0, %0, %a : !m, !m, !m
}

// CHECK: rearranged: "0x02000000003C004200400044"
