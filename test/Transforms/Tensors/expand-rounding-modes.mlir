// RUN: cg-opt %s --cg-expand-rounding-modes | FileCheck %s

// CHECK-LABEL: @nearest_even
// CHECK-NEXT: arith.truncf %arg0 : f32 to f16
// CHECK-NEXT: return
func.func @nearest_even(%x: f32) -> f16 {
  %0 = arith.truncf %x to_nearest_even : f32 to f16
  return %0 : f16
}

// CHECK-LABEL: @toward_zero
// CHECK: arith.truncf %arg0 : tensor<2xf32> to tensor<2xbf16>
// CHECK: arith.cmpf ogt
// CHECK: %[[BITS:.*]] = arith.subi
// CHECK: %[[RESULT:.*]] = arith.bitcast %[[BITS]] : tensor<2xi16> to tensor<2xbf16>
// CHECK: return %[[RESULT]]
func.func @toward_zero(%x: tensor<2xf32>) -> tensor<2xbf16> {
  %0 = arith.truncf %x toward_zero : tensor<2xf32> to tensor<2xbf16>
  return %0 : tensor<2xbf16>
}
