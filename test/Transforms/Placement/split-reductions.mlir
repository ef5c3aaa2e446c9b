// RUN: cg-opt %s --cg-split-reductions | FileCheck %s

// CHECK-LABEL: @long_row
// CHECK: cg.reduce addf %{{.*}} over [2] : tensor<1x128x8192xf32> -> tensor<1x128xf32>
// CHECK: cg.reduce addf %{{.*}} over [1] : tensor<1x128xf32> -> tensor<1xf32>
// CHECK: arith.truncf
func.func @long_row(%x: tensor<1048576xf16>) -> tensor<f16> {
  %0 = cg.reduce addf %x over [0] : tensor<1048576xf16> -> tensor<f16>
  return %0 : tensor<f16>
}

// CHECK-LABEL: @prime_column_is_padded_with_the_identity
// CHECK: arith.constant dense<-2147483648> : tensor<4x1064xi32>
// CHECK: cg.reduce maxs %{{.*}} over [1] : tensor<7x152x4xi32> -> tensor<7x4xi32>
func.func @prime_column_is_padded_with_the_identity(%x: tensor<1013x4xi32>) -> tensor<4xi32> {
  %0 = cg.reduce maxs %x over [0] : tensor<1013x4xi32> -> tensor<4xi32>
  return %0 : tensor<4xi32>
}

// CHECK-LABEL: @enough_rows
// CHECK-NEXT: cg.reduce addf %arg0
// CHECK-NEXT: return
func.func @enough_rows(%x: tensor<4096x65536xf32>) -> tensor<4096xf32> {
  %0 = cg.reduce addf %x over [1] : tensor<4096x65536xf32> -> tensor<4096xf32>
  return %0 : tensor<4096xf32>
}
