// RUN: cg-opt %s --cg-lower-globals | FileCheck %s --implicit-check-not=ml_program

// A constant global becomes a constant. A mutable one becomes state, and a load sees earlier stores.
// CHECK: func.func @main(%[[COUNT:.*]]: tensor<i64> {cg.state = dense<0> : tensor<i64>})
// CHECK-NEXT: %[[SCALE:.*]] = arith.constant dense<2.000000e+00>
// CHECK-NEXT: %[[NEW:.*]] = arith.addi %[[COUNT]], %[[COUNT]]
// CHECK-NEXT: cg.update %[[COUNT]] with %[[NEW]]
// CHECK-NEXT: return %[[SCALE]], %[[NEW]]
ml_program.global private @scale(dense<2.0> : tensor<4xf32>) : tensor<4xf32>
ml_program.global private mutable @count(dense<0> : tensor<i64>) : tensor<i64>
func.func @main() -> (tensor<4xf32>, tensor<i64>) {
  %scale = ml_program.global_load_const @scale : tensor<4xf32>
  %old = ml_program.global_load @count : tensor<i64>
  %new = arith.addi %old, %old : tensor<i64>
  ml_program.global_store @count = %new : tensor<i64>
  %again = ml_program.global_load @count : tensor<i64>
  return %scale, %again : tensor<4xf32>, tensor<i64>
}
