// RUN: cg-opt %s --cg-tile-products | FileCheck %s

// CHECK-LABEL: @small
// CHECK: cg.contract {{.*}} as [1, 100, 96]
func.func @small(%x: tensor<1x100x64xf16>, %w: tensor<1x64x96xf16> {cg.strides = array<i64: 0, 1, 64>})
    -> tensor<1x100x96xf16> {
  %0 = cg.matmul <> (%x, %w) : (tensor<1x100x64xf16>, tensor<1x64x96xf16>) -> tensor<1x100x96xf16>
  return %0 : tensor<1x100x96xf16>
}

// CHECK-LABEL: @large
// CHECK: cg.matmul
func.func @large(%x: tensor<1x4096x1024xf16>, %w: tensor<1x1024x1024xf16> {cg.strides = array<i64: 0, 1, 1024>})
    -> tensor<1x4096x1024xf16> {
  %0 = cg.matmul <> (%x, %w) : (tensor<1x4096x1024xf16>, tensor<1x1024x1024xf16>) -> tensor<1x4096x1024xf16>
  return %0 : tensor<1x4096x1024xf16>
}

// Threads could not load vectors along the depth of these weights.
// CHECK-LABEL: @across_memory
// CHECK: cg.matmul
func.func @across_memory(%x: tensor<1x100x64xf16>, %w: tensor<1x64x96xf16>)
    -> tensor<1x100x96xf16> {
  %0 = cg.matmul <> (%x, %w) : (tensor<1x100x64xf16>, tensor<1x64x96xf16>) -> tensor<1x100x96xf16>
  return %0 : tensor<1x100x96xf16>
}

// 2 x 8 x 8 pixels, and a depth of 3 x 3 x 16.
// CHECK-LABEL: @convolution
// CHECK: cg.insert_slice
// CHECK: cg.contract {{.*}} as [1, 128, 24] {cg.strides = array<i64: 1536, 1, 192, 24>} : tensor<2x24x8x8x144xf16>
func.func @convolution(%x: tensor<2x16x8x8xf16> {cg.strides = array<i64: 1024, 1, 128, 16>},
                       %w: tensor<24x16x3x3xf16> {cg.strides = array<i64: 144, 1, 48, 16>})
    -> tensor<2x24x8x8xf16> {
  %0 = cg.convolution <strides = [1, 1], padding = [1, 1], dilations = [1, 1]> (%x, %w)
      {cg.strides = array<i64: 1536, 1, 192, 24>}
      : (tensor<2x16x8x8xf16>, tensor<24x16x3x3xf16>) -> tensor<2x24x8x8xf16>
  return %0 : tensor<2x24x8x8xf16>
}
