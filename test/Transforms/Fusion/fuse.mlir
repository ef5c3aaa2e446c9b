// RUN: cg-opt %s --cg-import-linalg --cg-form-captures --cg-fuse=remarks --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=cg.fusion

!t = tensor<1x512x512xf32>
!rows = tensor<1x512xf32>

// CHECK-LABEL: @siblings
// CHECK: cg.fusion(%arg0) : (tensor<1x512x512xf32>) -> (tensor<1x512xf32>, tensor<1x512xf32>)
func.func @siblings(%x: !t) -> (!rows, !rows) {
  %0 = cg.reduce addf %x over [2] : !t -> !rows
  %1 = cg.reduce maximumf %x over [2] : !t -> !rows
  return %0, %1 : !rows, !rows
}

// CHECK-LABEL: @different_dimensions
// CHECK-COUNT-2: cg.fusion
func.func @different_dimensions(%x: !t) -> (!rows, !rows) {
  // expected-remark @below {{not fused: the two kernels reduce different dimensions}}
  %0 = cg.reduce addf %x over [2] : !t -> !rows
  %1 = cg.reduce addf %x over [1] : !t -> !rows
  return %0, %1 : !rows, !rows
}

// An exponential with two users is computed once, and still needs no memory.
// CHECK-LABEL: @row_stays_on_chip
// CHECK: cg.fusion(%arg0) : (tensor<1x512x512xf32>) -> tensor<1x512x512xf32>
func.func @row_stays_on_chip(%x: !t) -> !t {
  %0 = linalg.exp ins(%x : !t) outs(%x : !t) -> !t
  %1 = cg.reduce addf %0 over [2] : !t -> !rows
  %2 = cg.view %1 by affine_map<(b, i, j) -> (b, i)> : !rows -> !t
  %3 = linalg.div ins(%0, %2 : !t, !t) outs(%x : !t) -> !t
  return %3 : !t
}

// CHECK-LABEL: @other_rows
// CHECK-COUNT-2: cg.fusion
func.func @other_rows(%x: !t) -> !t {
  // expected-remark @below {{not fused: its user reads elements that other threads compute}}
  %0 = cg.reduce addf %x over [2] : !t -> !rows
  %1 = cg.view %0 by affine_map<(b, i, j) -> (b, j)> : !rows -> !t
  %2 = linalg.div ins(%x, %1 : !t, !t) outs(%x : !t) -> !t
  return %2 : !t
}

// CHECK-LABEL: @expensive_broadcast
// CHECK-COUNT-2: cg.fusion
func.func @expensive_broadcast(%x: !t, %row: !rows) -> !t {
  // expected-remark @below {{not fused: recomputing it for each read would cost more than storing it}}
  %0 = linalg.exp ins(%row : !rows) outs(%row : !rows) -> !rows
  %1 = cg.view %0 by affine_map<(b, i, j) -> (b, j)> : !rows -> !t
  %2 = linalg.mul ins(%x, %1 : !t, !t) outs(%x : !t) -> !t
  return %2 : !t
}

// CHECK-LABEL: @routine_between
// CHECK: cg.fusion
// CHECK: cg.matmul
// CHECK: cg.fusion
func.func @routine_between(%x: !t) -> !t {
  // expected-remark @below {{not fused: another kernel or library call must run between the two}}
  %0 = linalg.exp ins(%x : !t) outs(%x : !t) -> !t
  %1 = cg.matmul <> (%0, %0) : (!t, !t) -> !t
  %2 = linalg.add ins(%0, %1 : !t, !t) outs(%x : !t) -> !t
  return %2 : !t
}
