// RUN: cg-opt %s --cg-select-libraries | FileCheck %s --implicit-check-not=tf32
// RUN: cg-opt %s --cg-select-libraries=tf32 | FileCheck %s --check-prefix=TF32

!f16 = tensor<1x2x8x8xf16>
!f32 = tensor<1x2x8x8xf32>

// CHECK-LABEL: @half_attention
// CHECK-NEXT: cg.attention
func.func @half_attention(%x: !f16) -> !f16 {
  %0 = cg.attention <scale = 1.0> (%x, %x, %x) : (!f16, !f16, !f16) -> !f16
  return %0 : !f16
}

// CHECK-LABEL: @f32_attention
// CHECK: cg.matmul
// CHECK: cg.reduce maximumf
// CHECK: cg.reduce addf
// CHECK: cg.matmul
// TF32-COUNT-2: cg.matmul <tf32 = true>
func.func @f32_attention(%x: !f32) -> !f32 {
  %0 = cg.attention <scale = 1.0> (%x, %x, %x) : (!f32, !f32, !f32) -> !f32
  return %0 : !f32
}

// CHECK-LABEL: @outer_product
// CHECK-NOT: cg.matmul
// CHECK: arith.mulf
func.func @outer_product(%a: tensor<1x4x1xf32>, %b: tensor<1x1x4xf32>) -> tensor<1x4x4xf32> {
  %0 = cg.matmul <> (%a, %b) : (tensor<1x4x1xf32>, tensor<1x1x4xf32>) -> tensor<1x4x4xf32>
  return %0 : tensor<1x4x4xf32>
}
