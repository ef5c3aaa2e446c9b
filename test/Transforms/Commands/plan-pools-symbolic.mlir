// RUN: cg-opt %s --cg-plan-pools --cg-check-races | FileCheck %s

#m = #cg.symbol<"m", 1 to 512>
#n = #cg.symbol<"n", 1 to 512>
!m = memref<?xi32, #cg.layout<[#m], [1]>>
!n = memref<?xi32, #cg.layout<[#n], [1]>>

// %c starts after %b has ended, and either may be the larger. What is constant comes first.
// CHECK-LABEL: @chain
// CHECK-NEXT: cg.pool : memref<256xi8>
// CHECK-DAG: %[[ALONE:.*]] = cg.pool : memref<?xi8, #cg.layout<[#m * 4], [1]>>
// CHECK-DAG: %[[SHARED:.*]] = cg.pool : memref<?xi8, #cg.layout<[max(#n * 4, #m * 4)], [1]>>
// CHECK: cg.slice %[[ALONE]][0]
// CHECK-NEXT: cg.slice %[[SHARED]][0]
// CHECK-NEXT: cg.slice %[[SHARED]][0]
func.func @chain() {
  %a = cg.alloc : !m
  %b = cg.alloc : !m
  %c = cg.alloc : !n
  %d = cg.alloc : memref<4xi32>
  cg.capture {
    %0 = cg.fill 0 : i32 into %a : !m
    %1 = cg.copy after(%0) %a to %b : !m to !m
    %2 = cg.fill after(%1) 0 : i32 into %c : !n
    %3 = cg.fill 0 : i32 into %d : memref<4xi32>
  }
  return
}
