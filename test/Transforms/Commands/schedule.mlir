// RUN: cg-opt %s --cg-schedule --split-input-file --verify-diagnostics | FileCheck %s

!t = memref<4xi32>

// CHECK-LABEL: @chain_becomes_branches
// CHECK: %[[FILL:.*]] = cg.fill 0
// CHECK-NEXT: %[[LEFT:.*]] = cg.copy after(%[[FILL]])
// CHECK-NEXT: %[[RIGHT:.*]] = cg.copy after(%[[FILL]])
// The last write waits for both reads, which imply the first write.
// CHECK-NEXT: cg.fill after(%[[LEFT]], %[[RIGHT]]) 1
func.func @chain_becomes_branches(%a: !t, %b: !t, %c: !t) {
  cg.capture {
    %0 = cg.fill 0 : i32 into %a : !t
    %1 = cg.copy after(%0) %a to %b : !t to !t
    %2 = cg.copy after(%1) %a to %c : !t to !t
    %3 = cg.fill after(%2) 1 : i32 into %a : !t
  }
  return
}

// -----

func.func @race_is_not_repaired(%a: memref<4xi32>) {
  cg.capture {
    // expected-note @below {{the other command is here}}
    %0 = cg.fill 0 : i32 into %a : memref<4xi32>
    // expected-error @below {{race}}
    %1 = cg.fill 1 : i32 into %a : memref<4xi32>
  }
  return
}
