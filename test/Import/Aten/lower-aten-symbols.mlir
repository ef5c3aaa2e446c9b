// RUN: cg-opt %s --split-input-file --cg-lower-aten --verify-diagnostics --mlir-print-local-scope | FileCheck %s

#b = #cg.symbol<"b", 1 to 64, hint 4>
#n = #cg.symbol<"n", 2 to 512, hint 37>
!x = tensor<?x?x8xf32, #cg.sizes<#b, #n>>
!tail = tensor<?x?x8xf32, #cg.sizes<#b, #n - 1>>
!turned = tensor<?x8x?xf32, #cg.sizes<#n, #b>>

// Slices and transposes need no division, and a write to a slice is an insertion.
// CHECK-LABEL: @views
// CHECK: cg.view %arg0 by affine_map<(d0, d1, d2) -> (d0, d1 + 1, d2)>
// CHECK: cg.insert_slice %{{.*}} into %arg0 at [0, 0, 0] steps [1, 1, 1]
// CHECK: cg.view %{{.*}} by affine_map<(d0, d1, d2) -> (d2, d0, d1)>
func.func @views(%x: !x) -> !turned {
  %tail = aten.call "strided.read"(%x, [#b, #cg.size<#n - 1>, 8], [#cg.size<#n * 8>, 8, 1], 8,
                                   [#cg.size<#n * 8>, 8, 1]) : (!x) -> !tail
  %y = aten.call "strided.write"(%x, %tail, [#b, #cg.size<#n - 1>, 8], [#cg.size<#n * 8>, 8, 1], 0,
                                 [#cg.size<#n * 8>, 8, 1]) : (!x, !tail) -> !x
  %z = aten.call "strided.read"(%y, [#n, 8, #b], [8, 1, #cg.size<#n * 8>], 0,
                                [#cg.size<#n * 8>, 8, 1]) : (!x) -> !turned
  return %z : !turned
}

// -----

#n = #cg.symbol<"n", 2 to 512, hint 38>
!x = tensor<?xf32, #cg.sizes<#n>>
!even = tensor<?xf32, #cg.sizes<#n floordiv 2 * 2>>

// Sizes that agree at the hints are taken for equal, and guards say so. A mean divides by a size.
// CHECK-LABEL: @forms
// CHECK-SAME: cg.guards = {{.*}}rule = "'add.Tensor' fails if its sizes do not broadcast"
// CHECK: cg.view %arg1 by affine_map<(d0) -> (d0)>
// CHECK: cg.reduce addf
// CHECK: cg.size #cg.symbol<"n"
func.func @forms(%x: !x, %y: !even) -> tensor<f32> {
  %sum = aten.call "add.Tensor"(%x, %y, 1) : (!x, !even) -> !x
  %mean = aten.call "mean"(%sum, none) : (!x) -> tensor<f32>
  return %mean : tensor<f32>
}

// -----

#s = #cg.symbol<"s", 1 to 9, hint 2>
#t = #cg.symbol<"t", 1 to 9, hint 2>

// Each symbol that must be a constant gets one error.
func.func @fixed(%x: tensor<1x1x9x9xf32>, %w: tensor<1x1x1x1xf32>) -> tensor<1x1x5x5xf32> {
  // expected-note @+2 {{give the shapes of the inputs}}
  // expected-error @+1 {{'convolution' needs a fixed value for "s"}}
  %y = aten.call "convolution"(%x, %w, none, [#s], [0], [1], false, [0], 1)
      : (tensor<1x1x9x9xf32>, tensor<1x1x1x1xf32>) -> tensor<1x1x5x5xf32>
  // expected-note @+2 {{give the shapes of the inputs}}
  // expected-error @+1 {{'convolution' needs a fixed value for "t"}}
  %z = aten.call "convolution"(%x, %w, none, [#s, #t], [0], [1], false, [0], 1)
      : (tensor<1x1x9x9xf32>, tensor<1x1x1x1xf32>) -> tensor<1x1x5x5xf32>
  return %z : tensor<1x1x5x5xf32>
}
