// RUN: cg-opt %s --cg-plan-pools --cg-check-races | FileCheck %s --check-prefixes=CHECK,ROOMY
// RUN: cg-opt %s --cg-plan-pools=slack=0 --cg-check-races | FileCheck %s --check-prefixes=CHECK,TIGHT

// 100 x 4 = 400 bytes round up to 512. %c starts after %a has ended, so the pool is 2 x 512.
!t = memref<100xi32>
// CHECK-LABEL: @chain
// CHECK-NEXT: %[[POOL:.*]] = cg.pool : memref<1024xi8>
// CHECK-NEXT: cg.slice %[[POOL]][0]
// CHECK-NEXT: cg.slice %[[POOL]][512]
// CHECK-NEXT: cg.slice %[[POOL]][0]
func.func @chain() {
  %a = cg.alloc : !t
  %b = cg.alloc : !t
  %c = cg.alloc : !t
  cg.capture {
    %0 = cg.fill 0 : i32 into %a : !t
    %1 = cg.copy after(%0) %a to %b : !t to !t
    %2 = cg.copy after(%1) %b to %c : !t to !t
  }
  return
}

// Two branches of 1 MiB each take 2 MiB, or 1 MiB and an edge.
!large = memref<262144xi32>
// CHECK-LABEL: @branches
// ROOMY-NEXT: cg.pool : memref<2097152xi8>
// ROOMY: cg.fill 1
// TIGHT-NEXT: cg.pool : memref<1048576xi8>
// TIGHT: %[[READ:.*]] = cg.copy
// TIGHT-NEXT: cg.fill after(%[[READ]]) 1
func.func @branches(%x: !large, %y: !large) {
  %a = cg.alloc : !large
  %b = cg.alloc : !large
  cg.capture {
    %0 = cg.fill 0 : i32 into %a : !large
    %1 = cg.copy after(%0) %a to %x : !large to !large
    %2 = cg.fill 1 : i32 into %b : !large
    %3 = cg.copy after(%2) %b to %y : !large to !large
  }
  return
}

// %a lives through both regions. %b and %c, in one each, share the bytes after it.
// CHECK-LABEL: @regions
// CHECK-NEXT: %[[POOL:.*]] = cg.pool : memref<1024xi8>
// CHECK-NEXT: cg.slice %[[POOL]][0]
// CHECK-COUNT-2: cg.slice %[[POOL]][512]
func.func @regions() {
  %a = cg.alloc : !t
  %b = cg.alloc : !t
  %c = cg.alloc : !t
  cg.capture {
    %0 = cg.fill 0 : i32 into %a : !t
    %1 = cg.fill after(%0) 0 : i32 into %b : !t
  }
  cg.capture {
    %0 = cg.copy %a to %c : !t to !t
  }
  return
}

// %a takes the result before that is written, and %b the input after it is read. The edge keeps
// %b's fill, which needs nothing else, behind that read.
// CHECK-LABEL: @scratch
// ROOMY-NEXT: cg.pool
// TIGHT-NEXT: cg.slice %arg1[0]
// TIGHT-NEXT: cg.slice %arg0[0]
// TIGHT: %[[READ:.*]] = cg.copy %arg0
// TIGHT: cg.fill after(%[[READ]]) 1
!wide = memref<2x131072xi32>
!small = memref<1xi32>
func.func @scratch(%x: !large {cg.scratch}, %y: !wide {cg.output, cg.scratch}, %z: !large,
                   %s: !small) {
  %a = cg.alloc : !large
  %b = cg.alloc : !wide
  cg.capture {
    %0 = cg.copy %x to %a : !large to !large
    %1 = cg.copy after(%0) %a to %z : !large to !large
    %2 = cg.fill 0 : i32 into %s : !small
    %3 = cg.fill after(%2) 0 : i32 into %s : !small
    %4 = cg.fill after(%3) 0 : i32 into %s : !small
    %5 = cg.fill after(%4) 0 : i32 into %s : !small
    %6 = cg.fill after(%5) 0 : i32 into %s : !small
    %7 = cg.fill after(%6) 0 : i32 into %s : !small
    %8 = cg.fill after(%7) 0 : i32 into %s : !small
    %9 = cg.fill 1 : i32 into %b : !wide
    %10 = cg.copy after(%9) %b to %y : !wide to !wide
  }
  return
}
