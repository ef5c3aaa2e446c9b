// RUN: cg-opt %s --cg-phase-tensors --cg-assign-layouts --cg-fuse-convolutions=chip=sm_90a | FileCheck %s
// RUN: cg-opt %s --cg-phase-tensors --cg-assign-layouts --cg-fuse-convolutions | FileCheck %s --check-prefix=OTHER

// OTHER-NOT: fused_convolution

!x = tensor<8x64x32x32xf16>
!w = tensor<64x64x3x3xf16>
!channels = tensor<64xf16>
#channel = affine_map<(n, c, h, w) -> (c)>

// CHECK-LABEL: @main
// CHECK: cg.routine #cg.fused_convolution
// CHECK-SAME: tensor<1x64x1x1xf16>) ->
// CHECK-NOT: arith.maximumf
func.func @main(%x: !x, %w: !w, %b: !channels) -> (!x {cg.strides = array<i64: 65536, 1, 2048, 64>}) {
  %zero = arith.constant dense<0.0> : !x
  %y = cg.convolution <strides = [1, 1], padding = [1, 1], dilations = [1, 1]> (%x, %w) : (!x, !w) -> !x
  %bias = cg.view %b by #channel : !channels -> !x
  %sum = arith.addf %y, %bias : !x
  %relu = arith.maximumf %sum, %zero : !x
  return %relu : !x
}
