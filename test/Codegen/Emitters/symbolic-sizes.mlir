// RUN: sed s/MOST/1000/ %s | cg-opt --cg-emit-kernels | FileCheck %s --check-prefixes=CHECK,NARROW
// RUN: sed s/MOST/100000000/ %s | cg-opt --cg-emit-kernels | FileCheck %s --check-prefixes=CHECK,WIDE

#m = #cg.symbol<"m", 1 to MOST>
#n = #cg.symbol<"n", 1 to 1000>
!row = tensor<?xf32, #cg.sizes<#m>>
!all = tensor<?x?x4xf32, #cg.sizes<#m, #n>>
!row_buffer = memref<?xf32, #cg.layout<[#m], [1]>>
!all_buffer = memref<?x?x4xf32, #cg.layout<[#m, #n, 4], [#n * 4, 4, 1]>>

cg.kernel @spread buffers [!row_buffer, !all_buffer] alignments [16, 16] {
^bb0(%x: !row):
  %0 = cg.view %x by affine_map<(i, j, k) -> (i)> : !row -> !all
  cg.yield %0 : !all
}

// The ranges decide how wide the indices are. Narrow ones divide by a multiplier from the host.
// CHECK: cg.launch @kernels::@spread grid [(#m * #n + 127) floordiv 128] block [128]
// NARROW-SAME: sizes [#m * #n - 1, reciprocal(#n), #m * 4, #m * #n * 16]
// WIDE-SAME: sizes [#m * #n - 1, #n, #m * 4, #m * #n * 16]
func.func @main(%x: !row_buffer, %y: !all_buffer {cg.output}) {
  cg.capture {
    %0 = cg.launch @spread(read %x : !row_buffer, write %y : !all_buffer)
  }
  return
}

// CHECK: gpu.func @spread
// NARROW-NOT: arith.divui
// WIDE: arith.divui {{.*}} : i64
// CHECK: vector.store {{.*}} vector<4xf32>
