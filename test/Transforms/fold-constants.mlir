// RUN: cg-opt %s --cg-import-linalg --cg-fold-constants | FileCheck %s

!t = tensor<2xf32>

// CHECK-LABEL: @resource
// CHECK-NEXT: arith.constant dense<[2.000000e+00, 3.000000e+00]>
// CHECK-NEXT: return
func.func @resource() -> !t {
  %0 = arith.constant dense_resource<squares> : !t
  %1 = linalg.sqrt ins(%0 : !t) outs(%0 : !t) -> !t
  return %1 : !t
}

// CHECK-LABEL: @splat_becomes_an_immediate
// CHECK: ins(%arg0 : tensor<2xf32>)
// CHECK: %[[FIVE:.*]] = arith.constant 5.000000e+00 : f32
// CHECK: arith.mulf %{{.*}}, %[[FIVE]]
func.func @splat_becomes_an_immediate(%x: !t) -> !t {
  %0 = arith.constant dense<5.0> : !t
  %1 = linalg.mul ins(%x, %0 : !t, !t) outs(%x : !t) -> !t
  return %1 : !t
}

// CHECK-LABEL: @failing_assertion_stays
// CHECK: cf.assert
func.func @failing_assertion_stays() -> tensor<2xi1> {
  %0 = arith.constant dense<[true, false]> : tensor<2xi1>
  %1 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      outs(%0 : tensor<2xi1>) {
  ^bb0(%flag: i1):
    cf.assert %flag, "must hold"
    linalg.yield %flag : i1
  } -> tensor<2xi1>
  return %1 : tensor<2xi1>
}

{-#
  dialect_resources: { builtin: { squares: "0x040000000000804000001041" } }
#-}
