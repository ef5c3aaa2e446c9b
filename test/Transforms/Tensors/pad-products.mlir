// RUN: cg-opt %s --cg-pad-products | FileCheck %s

// Rows need no padding, since the first matrix does not run along them.
// CHECK-LABEL: @odd
// CHECK: %[[PADDED:.*]] = cg.matmul {{.*}} (tensor<1x300x264xbf16>, tensor<1x264x264xbf16>)
// CHECK: cg.view %[[PADDED]] {{.*}} -> tensor<1x300x259xbf16>
func.func @odd(%x: tensor<1x300x257xbf16>, %w: tensor<1x257x259xbf16>)
    -> tensor<1x300x259xbf16> {
  %0 = cg.matmul <> (%x, %w) : (tensor<1x300x257xbf16>, tensor<1x257x259xbf16>) -> tensor<1x300x259xbf16>
  return %0 : tensor<1x300x259xbf16>
}

// The first matrix runs along its rows, and the exponential drops the added ones at no cost.
// CHECK-LABEL: @transposed
// CHECK: cg.matmul {{.*}} -> tensor<1x304x256xbf16>
func.func @transposed(%x: tensor<1x299x256xbf16> {cg.strides = array<i64: 0, 1, 299>},
                      %w: tensor<1x256x256xbf16>) -> tensor<1x299x256xbf16> {
  %0 = cg.matmul <> (%x, %w) : (tensor<1x299x256xbf16>, tensor<1x256x256xbf16>) -> tensor<1x299x256xbf16>
  %1 = math.exp %0 : tensor<1x299x256xbf16>
  return %1 : tensor<1x299x256xbf16>
}

// CHECK-LABEL: @small
// CHECK-NEXT: cg.matmul
func.func @small(%x: tensor<1x300x57xbf16>, %w: tensor<1x57x259xbf16>)
    -> tensor<1x300x259xbf16> {
  %0 = cg.matmul <> (%x, %w) : (tensor<1x300x57xbf16>, tensor<1x57x259xbf16>) -> tensor<1x300x259xbf16>
  return %0 : tensor<1x300x259xbf16>
}

// CHECK-LABEL: @not_half
// CHECK-NEXT: cg.matmul
func.func @not_half(%x: tensor<1x300x257xf32>, %w: tensor<1x257x259xf32>)
    -> tensor<1x300x259xf32> {
  %0 = cg.matmul <> (%x, %w) : (tensor<1x300x257xf32>, tensor<1x257x259xf32>) -> tensor<1x300x259xf32>
  return %0 : tensor<1x300x259xf32>
}
