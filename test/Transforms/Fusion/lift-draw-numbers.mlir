// RUN: cg-opt %s --cg-phase-tensors --cg-phase-placed --cg-phase-fused --cg-phase-commands | FileCheck %s

// CHECK-DAG: %[[ONE:.*]] = cg.constant dense<1>
// CHECK-DAG: %[[FOUR:.*]] = cg.constant dense<4>
// CHECK: cg.launch @[[KERNEL:[a-z_0-9]*]] (read %arg0 : memref<2xi64>, read %[[ONE]] :
// CHECK-COUNT-2: cg.launch @[[KERNEL]] (
// CHECK: cg.launch @[[KERNEL]] (read %arg3 : memref<2xi64>, read %[[FOUR]] :
!key = tensor<2xi64>
!draws = tensor<4096xf32>
func.func @main(%a: !key, %b: !key, %c: !key, %d: !key) -> (!draws, !draws, !draws, !draws) {
  %0 = aten.call "cg.philox"(%a, 1) : (!key) -> !draws
  %1 = aten.call "cg.philox"(%b, 2) : (!key) -> !draws
  %2 = aten.call "cg.philox"(%c, 3) : (!key) -> !draws
  %3 = aten.call "cg.philox"(%d, 4) : (!key) -> !draws
  return %0, %1, %2, %3 : !draws, !draws, !draws, !draws
}
