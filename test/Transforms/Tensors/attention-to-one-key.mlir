// RUN: cg-opt %s --cg-phase-tensors | FileCheck %s

!heads = tensor<1x12x1x64xf16>

// A kernel of its own would cost a launch, where these ops fuse with their neighbours.
// CHECK-LABEL: @main
// CHECK-NOT: cg.attend
// CHECK-NOT: cg.attention
// CHECK: return
func.func @main(%q: !heads, %k: !heads, %v: !heads) -> !heads {
  %0 = cg.attention <scale = 0.125> (%q, %k, %v) : (!heads, !heads, !heads) -> !heads
  return %0 : !heads
}
