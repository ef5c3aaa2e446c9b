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

// CHECK-LABEL: @sum_with_a_scatter
// CHECK-NEXT: %[[SUM:.*]] = cg.scatter combining addf %arg1 into %arg0
// CHECK-NEXT: cg.view %[[SUM]]
// CHECK-NEXT: return
func.func @sum_with_a_scatter(%x: tensor<1x8xf32>, %values: !t, %at: tensor<2xi64>) -> tensor<8xf32> {
  %zeros = arith.constant dense<0.0> : tensor<8xf32>
  %0 = cg.scatter combining addf %values into %zeros by affine_map<(i, at) -> (at)>
      at (%at : tensor<2xi64>) limits [8] : !t into tensor<8xf32>
  %1 = cg.view %x by affine_map<(i) -> (0, i)> : tensor<1x8xf32> -> tensor<8xf32>
  %2 = arith.addf %1, %0 : tensor<8xf32>
  return %2 : tensor<8xf32>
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
