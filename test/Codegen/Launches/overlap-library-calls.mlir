// RUN: cg-opt %s --cg-overlap-launches=chip=sm_90 --cg-check-races | FileCheck %s

!t = memref<1x8x8xf32>

// The second call waits for the writer of its second input. That has then ended for the fourth too.
// CHECK: cg.library #cg.matmul<> early ins
// CHECK: cg.library after({{.*}}) #cg.matmul<> ins
// CHECK: cg.library after({{.*}}) #cg.matmul<> early ins
// CHECK: cg.library after({{.*}}) #cg.matmul<> early ins
// CHECK: cg.library after({{.*}}) #cg.matmul<> ins
func.func @main(%x: !t, %w: !t, %a: !t, %b: !t, %c: !t, %d: !t, %e: !t) {
  cg.capture {
    %0 = cg.library #cg.matmul<> ins(%x, %w : !t, !t) out(%a : !t)
    %1 = cg.library after(%0) #cg.matmul<> ins(%x, %a : !t, !t) out(%b : !t)
    %2 = cg.library after(%1) #cg.matmul<> ins(%b, %w : !t, !t) out(%c : !t)
    %3 = cg.library after(%2) #cg.matmul<> ins(%c, %a : !t, !t) out(%d : !t)
    // The writer of %c is two calls back, and may still run.
    %4 = cg.library after(%3) #cg.matmul<> ins(%d, %c : !t, !t) out(%e : !t)
  }
  return
}
