// RUN: cg-opt %s --cg-plan-pools=slack=1048576 --cg-check-races | FileCheck %s

// Five branches would take 5 MiB, and a serial run 1. The slack pays for two at a time.
// CHECK: cg.pool : memref<2097152xi8>
// CHECK: %[[FIRST:.*]] = cg.copy
// CHECK-NEXT: cg.fill 1
// CHECK: cg.fill after(%[[FIRST]]) 2
!t = memref<262144xi32>
func.func @main(%x0: !t, %x1: !t, %x2: !t, %x3: !t, %x4: !t) {
  %t0 = cg.alloc : !t
  %t1 = cg.alloc : !t
  %t2 = cg.alloc : !t
  %t3 = cg.alloc : !t
  %t4 = cg.alloc : !t
  cg.capture {
    %fill0 = cg.fill 0 : i32 into %t0 : !t
    %copy0 = cg.copy after(%fill0) %t0 to %x0 : !t to !t
    %fill1 = cg.fill 1 : i32 into %t1 : !t
    %copy1 = cg.copy after(%fill1) %t1 to %x1 : !t to !t
    %fill2 = cg.fill 2 : i32 into %t2 : !t
    %copy2 = cg.copy after(%fill2) %t2 to %x2 : !t to !t
    %fill3 = cg.fill 3 : i32 into %t3 : !t
    %copy3 = cg.copy after(%fill3) %t3 to %x3 : !t to !t
    %fill4 = cg.fill 4 : i32 into %t4 : !t
    %copy4 = cg.copy after(%fill4) %t4 to %x4 : !t to !t
  }
  return
}
