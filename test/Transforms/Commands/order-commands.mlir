// RUN: cg-opt %s --cg-schedule --cg-order-commands | FileCheck %s

// The copy that frees the first temporary comes before the second is filled.
// CHECK: cg.fill 1.0
// CHECK-NEXT: cg.copy {{.*}} to %arg0
// CHECK-NEXT: cg.fill 2.0
// CHECK-NEXT: cg.copy {{.*}} to %arg1
func.func @main(%x: memref<64xf32> {cg.output}, %y: memref<64xf32> {cg.output}) {
  %a = cg.alloc : memref<64xf32>
  %b = cg.alloc : memref<64xf32>
  cg.capture {
    %0 = cg.fill 1.0 : f32 into %a : memref<64xf32>
    %1 = cg.fill 2.0 : f32 into %b : memref<64xf32>
    %2 = cg.copy after(%0) %a to %x : memref<64xf32> to memref<64xf32>
    %3 = cg.copy after(%1) %b to %y : memref<64xf32> to memref<64xf32>
  }
  return
}
