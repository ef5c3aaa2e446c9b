// RUN: cg-opt %s --cg-substitute-sizes=sizes=5,2 --cg-lower-aten | FileCheck %s
// RUN: cg-opt %s --cg-substitute-sizes=shapes=11x4,2 --cg-lower-aten | FileCheck %s
// RUN: cg-opt %s --cg-substitute-sizes=sizes=5,0 --cg-lower-aten | FileCheck %s --check-prefix=EMPTY
// RUN: not cg-opt %s --cg-substitute-sizes=sizes=5 2>&1 | FileCheck %s --check-prefix=COUNT
// RUN: not cg-opt %s --cg-substitute-sizes=sizes=101,2 2>&1 | FileCheck %s --check-prefix=RANGE
// RUN: not cg-opt %s --cg-substitute-sizes=sizes=5,6 2>&1 | FileCheck %s --check-prefix=GUARD
// RUN: not cg-opt %s --cg-substitute-sizes=shapes=10x4,2 2>&1 | FileCheck %s --check-prefix=FORM

// CHECK: @main(%arg0: tensor<11x4xf32> {cg.strides = [1, 11]}, %arg1: tensor<2xf32>) -> tensor<2x4xf32> {
// CHECK-NEXT: cg.view %arg0 by #{{.*}} : tensor<11x4xf32> -> tensor<2x4xf32>
// EMPTY: @main(%arg0: tensor<11x4xf32> {{.*}}, %arg1: tensor<0xf32>) -> tensor<0x4xf32> {
// COUNT: error: the function has the symbols [n, m], and got 1 size(s)
// RANGE: error: "n" is 101, and must be from 1 to 100
// GUARD: error: these sizes break a rule of the model: m <= n
// FORM: error: dimension 0 of input 0 is 10, and the model needs n * 2 + 1, which is 9

#n = #cg.symbol<"n", 1 to 100, hint 8>
#m = #cg.symbol<"m", 0 to 100, hint 3>
!whole = tensor<?x4xf32, #cg.sizes<#n * 2 + 1>>
!part = tensor<?x4xf32, #cg.sizes<#m>>
func.func @main(%x: !whole {cg.strides = [1, #cg.size<#n * 2 + 1>]},
                %like: tensor<?xf32, #cg.sizes<#m>>) -> !part
    attributes {cg.symbols = [#n, #m], cg.guards = [{holds = #cg.size<#n - #m>, rule = "m <= n"}]} {
  %y = aten.call "strided.read"(%x, [#cg.size<#m>, 4], [1, #cg.size<#n * 2 + 1>], #cg.size<#n>,
                                [1, #cg.size<#n * 2 + 1>]) : (!whole) -> !part
  return %y : !part
}
