// RUN: cg-opt %s --canonicalize | cg-opt | FileCheck %s

// CHECK-DAG: #m = #cg.symbol<"m", 1 to 512, hint 64>
// CHECK-DAG: #n = #cg.symbol<"n", 0 to 4096, hint 37>
#m = #cg.symbol<"m", 1 to 512>
#n = #cg.symbol<"n", 0 to 4096, hint 37>

// CHECK-LABEL: @canonical_forms
func.func @canonical_forms() -> (i64, i64, i64, i64, i64, i64, i64, i64) {
  // CHECK-DAG: cg.size #m * #n * 2 + #m * 2 - #n - 1
  %0 = cg.size (#n + 1) * (2 * #m - 1)
  // Two strided windows in turn.
  // CHECK-DAG: cg.size (#n + 3) floordiv 4
  %1 = cg.size ((#n - 1) floordiv 2 + 1 - 1) floordiv 2 + 1
  // CHECK-DAG: cg.size #n * 3 + 3
  %2 = cg.size (#n * #m * 12 + #m * 12) floordiv (#m * 4)
  // CHECK-DAG: cg.size #n - 1
  %3 = cg.size (#n * #m - 1) floordiv #m
  // CHECK-DAG: arith.constant 5 : i64
  %4 = cg.size (#n * 8 + 5) mod 8
  // CHECK-DAG: cg.size #m * #n{{$}}
  %5 = cg.size max(#n, #m * #n)
  // CHECK-DAG: cg.size #n{{$}}
  %6 = cg.size min(#n, (#n + 7) floordiv 8 * 8)
  // Either may be the larger.
  // CHECK-DAG: cg.size min(#n, #m)
  %7 = cg.size min(#m, #n)
  return %0, %1, %2, %3, %4, %5, %6, %7 : i64, i64, i64, i64, i64, i64, i64, i64
}

!split = tensor<?x?x8xf32, #cg.sizes<#m, #n + 1>>
!flat = tensor<?xf32, #cg.sizes<#m * (#n + 1) * 8>>
// CHECK-LABEL: @reshapes_cancel
// CHECK-NEXT: return %arg0
func.func @reshapes_cancel(%x: !split) -> !split {
  %0 = cg.view %x by affine_map<(i)[s] -> (i floordiv (s * 8), i floordiv 8 mod s, i mod 8)>
      symbols [#n + 1] : !split -> !flat
  %1 = cg.view %0 by affine_map<(i, j, k)[s] -> ((i * s + j) * 8 + k)> symbols [#n + 1]
      : !flat -> !split
  return %1 : !split
}

!rows = memref<?x4xf32, #cg.layout<[#m, 4], [1, #m]>>
// CHECK-LABEL: @buffers
// CHECK-SAME: memref<?x4xf32, #cg.layout<[#m, 4], [1, #m]>>
// CHECK-SAME: cg.guards = [{holds = #cg.size<#m * -1 + #n>, rule = "m <= n"}], cg.symbols = [#m, #n]
// CHECK: cg.slice %arg0[#m * 4]
func.func @buffers(%x: !rows) attributes {
    cg.symbols = [#m, #n], cg.guards = [{holds = #cg.size<#n - #m>, rule = "m <= n"}]} {
  %column = cg.slice %x[4 * #m] : !rows -> memref<?xf32, #cg.layout<[#m], [1]>>
  cg.capture {
    %0 = cg.fill 1.0 : f32 into %column : memref<?xf32, #cg.layout<[#m], [1]>>
  }
  return
}
