// RUN: cg-opt %s --cg-simplify-convolutions | FileCheck %s

// CHECK-LABEL: @patches
// CHECK: cg.matmul {{.*}} (tensor<1x392x768xf16>, tensor<1x768x96xf16>)
// CHECK-NOT: cg.convolution
func.func @patches(%x: tensor<2x3x224x224xf16>, %w: tensor<96x3x16x16xf16>) -> tensor<2x96x14x14xf16> {
  %0 = cg.convolution <strides = [16, 16], padding = [0, 0], dilations = [1, 1]> (%x, %w)
      : (tensor<2x3x224x224xf16>, tensor<96x3x16x16xf16>) -> tensor<2x96x14x14xf16>
  return %0 : tensor<2x96x14x14xf16>
}

// CHECK-LABEL: @pictures
// CHECK: cg.convolution {{.*}} (tensor<8x4x224x224xf16>, tensor<64x4x7x7xf16>)
func.func @pictures(%x: tensor<8x3x224x224xf16>, %w: tensor<64x3x7x7xf16>) -> tensor<8x64x112x112xf16> {
  %0 = cg.convolution <strides = [2, 2], padding = [3, 3], dilations = [1, 1]> (%x, %w)
      : (tensor<8x3x224x224xf16>, tensor<64x3x7x7xf16>) -> tensor<8x64x112x112xf16>
  return %0 : tensor<8x64x112x112xf16>
}

// CHECK-LABEL: @one_picture
// CHECK-NEXT: cg.convolution
func.func @one_picture(%x: tensor<1x3x224x224xf16>, %w: tensor<64x3x7x7xf16>) -> tensor<1x64x112x112xf16> {
  %0 = cg.convolution <strides = [2, 2], padding = [3, 3], dilations = [1, 1]> (%x, %w)
      : (tensor<1x3x224x224xf16>, tensor<64x3x7x7xf16>) -> tensor<1x64x112x112xf16>
  return %0 : tensor<1x64x112x112xf16>
}
