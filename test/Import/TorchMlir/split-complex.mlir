// RUN: cg-opt %s --cg-split-complex --canonicalize | FileCheck %s --implicit-check-not='complex<'

// The two parts lie side by side at the boundary, and are two tensors in between.
// CHECK: @main(%[[Z:.*]]: tensor<4x2xf32> {cg.complex}) -> (tensor<4x2xf32> {cg.complex})
// CHECK-COUNT-2: cg.view %[[Z]]
// CHECK: ^bb0(%[[REAL:[^:]*]]: f32, %[[IMAGINARY:[^:]*]]: f32,
// CHECK-NEXT: %[[NEGATED:.*]] = arith.negf %[[IMAGINARY]]
// CHECK-NEXT: linalg.yield %[[REAL]], %[[NEGATED]]
// CHECK: cg.concat dim(1)
func.func @main(%z: tensor<4xcomplex<f32>>) -> tensor<4xcomplex<f32>> {
  %empty = tensor.empty() : tensor<4xcomplex<f32>>
  %0 = linalg.map ins(%z : tensor<4xcomplex<f32>>) outs(%empty : tensor<4xcomplex<f32>>) (%x: complex<f32>, %unused: complex<f32>) {
    %conjugate = complex.conj %x : complex<f32>
    linalg.yield %conjugate : complex<f32>
  }
  return %0 : tensor<4xcomplex<f32>>
}
