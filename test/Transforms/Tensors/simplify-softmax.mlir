// RUN: cg-opt %s --cg-phase-tensors | FileCheck %s

// CHECK-LABEL: @main
// CHECK: cg.reduce {{max.*}}
// CHECK: math.exp2
// CHECK: cg.reduce addf
// CHECK: %[[RECIPROCAL:.*]] = arith.divf %cst
// CHECK-NEXT: arith.mulf %{{.*}}, %[[RECIPROCAL]]
func.func @main(%x: tensor<4x100xbf16>) -> tensor<4x100xbf16> {
  %0 = aten.call "_softmax"(%x, 1, false) : (tensor<4x100xbf16>) -> tensor<4x100xbf16>
  return %0 : tensor<4x100xbf16>
}
