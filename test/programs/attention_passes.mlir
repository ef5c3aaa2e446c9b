// Both passes of attention with dropout, and both gradients of a convolution.

!heads = tensor<1x2x16x8xf16>
!sums = tensor<1x2x16x1xf32>
!seed = tensor<1x1x1x4xi64>
!filter = tensor<2x2x3x3xf16>
#attention = #cg.attention<scale = 0.25, causal = true>
#convolution = #cg.convolution<strides = [1, 1], padding = [1, 1], dilations = [1, 1]>

func.func @main(%x: !heads, %seed: !seed, %w: !filter) -> (!heads, !heads, !heads, !filter) {
  %y, %sums = cg.routine #cg.attention_pass<attention = #attention, dropout = 0.25>
      (%x, %x, %x, %seed) : (!heads, !heads, !heads, !seed) -> (!heads, !sums)
  %dq, %dk, %dv = cg.routine #cg.attention_pass<attention = #attention, dropout = 0.25, backward = true>
      (%x, %x, %x, %seed, %y, %sums, %x)
      : (!heads, !heads, !heads, !seed, !heads, !sums, !heads) -> (!heads, !heads, !heads)
  %dx = cg.routine #cg.convolution_gradient<convolution = #convolution> (%dv, %w)
      : (!heads, !filter) -> !heads
  %dw = cg.routine #cg.convolution_gradient<convolution = #convolution, filter = true> (%dv, %x)
      : (!heads, !heads) -> !filter
  return %dq, %dk, %dx, %dw : !heads, !heads, !heads, !filter
}
