// RUN: cg-opt %s --cg-select-entry | FileCheck %s --implicit-check-not=func.func
// RUN: cg-opt %s --cg-select-entry=entry=other | FileCheck %s --check-prefix=OTHER
// RUN: not cg-opt %s --cg-select-entry=entry=absent 2>&1 | FileCheck %s --check-prefix=ABSENT
// RUN: not cg-opt %s --cg-select-entry=entry=endless 2>&1 | FileCheck %s --check-prefix=ENDLESS
// RUN: sed s/@forward/@third/ %s | not cg-opt --cg-select-entry=required=true 2>&1 \
// RUN:   | FileCheck %s --check-prefix=UNCLEAR

!t = tensor<4xf32>

func.func private @helper(%x: !t) -> !t {
  %0 = math.exp %x : !t
  return %0 : !t
}

// CHECK: func.func @forward(%[[X:.*]]: tensor
// CHECK-NEXT: %[[ONCE:.*]] = math.exp %[[X]]
// CHECK-NEXT: %[[TWICE:.*]] = math.exp %[[ONCE]]
// CHECK-NEXT: return %[[TWICE]]
func.func @forward(%x: !t) -> !t {
  %0 = call @helper(%x) : (!t) -> !t
  %1 = call @helper(%0) : (!t) -> !t
  return %1 : !t
}

// OTHER-NOT: func.func
// OTHER: func.func @other
// OTHER-NOT: func.func
func.func @other(%x: !t) -> !t {
  return %x : !t
}

// ENDLESS: error: the function calls itself
func.func @endless(%x: !t) -> !t {
  %0 = call @endless(%x) : (!t) -> !t
  return %0 : !t
}

// ABSENT: error: there is no function 'absent' with a body
// UNCLEAR: error: name the function to compile with the option `entry`: helper third other endless
