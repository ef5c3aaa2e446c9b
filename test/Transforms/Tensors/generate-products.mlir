// RUN: cg-opt %s --cg-generate-products | FileCheck %s

// CHECK-LABEL: @one_row
// CHECK: cg.contract {{.*}} as [1, 1, 96] : tensor<1x1x96x64xbf16>
// CHECK: arith.truncf
func.func @one_row(%x: tensor<1x1x64xbf16>, %w: tensor<1x64x96xbf16>)
    -> tensor<1x1x96xbf16> {
  %0 = cg.matmul <> (%x, %w) : (tensor<1x1x64xbf16>, tensor<1x64x96xbf16>) -> tensor<1x1x96xbf16>
  return %0 : tensor<1x1x96xbf16>
}

// The transposed product has few rows.
// CHECK-LABEL: @few_columns
// CHECK: cg.contract {{.*}} as [1, 2, 96]
func.func @few_columns(%x: tensor<1x96x64xf32>, %w: tensor<1x64x2xf32>)
    -> tensor<1x96x2xf32> {
  %0 = cg.matmul <> (%x, %w) : (tensor<1x96x64xf32>, tensor<1x64x2xf32>) -> tensor<1x96x2xf32>
  return %0 : tensor<1x96x2xf32>
}

// CHECK-LABEL: @many_rows
// CHECK: cg.matmul
func.func @many_rows(%x: tensor<1x9x64xf32>, %w: tensor<1x64x96xf32>)
    -> tensor<1x9x96xf32> {
  %0 = cg.matmul <> (%x, %w) : (tensor<1x9x64xf32>, tensor<1x64x96xf32>) -> tensor<1x9x96xf32>
  return %0 : tensor<1x9x96xf32>
}

// Sixteen columns would leave the GPU idle.
// CHECK-LABEL: @long_sums
// CHECK: cg.matmul
func.func @long_sums(%x: tensor<1x1x65536xf32>, %w: tensor<1x65536x16xf32>)
    -> tensor<1x1x16xf32> {
  %0 = cg.matmul <> (%x, %w) : (tensor<1x1x65536xf32>, tensor<1x65536x16xf32>) -> tensor<1x1x16xf32>
  return %0 : tensor<1x1x16xf32>
}

// CHECK-LABEL: @halves
// CHECK-COUNT-2: cg.contract {{.*}} as [1, 1, 48]
// CHECK: cg.concat
func.func @halves(%x: tensor<1x1x64xf32>, %w: tensor<1x64x96xf32>) -> (tensor<48xf32>, tensor<48xf32>) {
  %0 = cg.matmul <> (%x, %w) : (tensor<1x1x64xf32>, tensor<1x64x96xf32>) -> tensor<1x1x96xf32>
  %1 = cg.view %0 by affine_map<(i) -> (0, 0, i)> : tensor<1x1x96xf32> -> tensor<48xf32>
  %2 = cg.view %0 by affine_map<(i) -> (0, 0, i + 48)> : tensor<1x1x96xf32> -> tensor<48xf32>
  return %1, %2 : tensor<48xf32>, tensor<48xf32>
}
