// RUN: cg-opt %s --cg-outline-control-flow | FileCheck %s

// CHECK-LABEL: func.func @branch
// CHECK: cg.if [@branch_then, @branch_else](%arg0, %arg1)
func.func @branch(%flag: tensor<i1>, %x: tensor<4xf32>) -> tensor<4xf32> {
  %holds = tensor.extract %flag[] : tensor<i1>
  %0 = scf.if %holds -> tensor<4xf32> {
    %1 = math.exp %x : tensor<4xf32>
    scf.yield %1 : tensor<4xf32>
  } else {
    scf.yield %x : tensor<4xf32>
  }
  return %0 : tensor<4xf32>
}

// The condition and the counter are carried beside the tensor.
// CHECK-LABEL: func.func @loop
// CHECK: cg.while [@loop_trip]({{.*}}) : (tensor<i1>, tensor<index>, tensor<4xf32>)
func.func @loop(%x: tensor<4xf32>) -> tensor<4xf32> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %end = arith.constant 100 : index
  %0 = scf.for %i = %zero to %end step %one iter_args(%value = %x) -> tensor<4xf32> {
    %1 = math.sin %value : tensor<4xf32>
    scf.yield %1 : tensor<4xf32>
  }
  return %0 : tensor<4xf32>
}

// A loop over single elements changes its tensor in place, and keeps its counter in a register.
// CHECK-LABEL: func.func @serial
// CHECK: cg.serial(%arg0,
// CHECK: scf.while {{.*}} : (index) -> index
// CHECK: memref.load
// CHECK: memref.store
// CHECK-NOT: cg.while
func.func @serial(%x: tensor<4xf32>) -> tensor<4xf32> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %end = arith.constant 4 : index
  %0 = scf.for %i = %one to %end step %one iter_args(%value = %x) -> tensor<4xf32> {
    %first = tensor.extract %value[%zero] : tensor<4xf32>
    %1 = tensor.insert %first into %value[%i] : tensor<4xf32>
    scf.yield %1 : tensor<4xf32>
  }
  return %0 : tensor<4xf32>
}

// A branch on scalars stays, and becomes part of a kernel.
// CHECK-LABEL: func.func @scalars
// CHECK: scf.if
func.func @scalars(%flag: tensor<i1>, %x: tensor<i32>) -> tensor<i32> {
  %holds = tensor.extract %flag[] : tensor<i1>
  %value = tensor.extract %x[] : tensor<i32>
  %0 = scf.if %holds -> i32 {
    %1 = arith.divsi %value, %value : i32
    scf.yield %1 : i32
  } else {
    scf.yield %value : i32
  }
  %result = tensor.from_elements %0 : tensor<i32>
  return %result : tensor<i32>
}

// CHECK-LABEL: func.func private @branch_then
// CHECK-NEXT: math.exp %arg1

// A trip updates what the loop carries, and ends by deciding on the next one.
// CHECK-LABEL: func.func private @loop_trip
// CHECK: %[[NEXT:.*]] = math.sin %arg2
// CHECK: arith.cmpi slt
// CHECK: cg.update %arg0
// CHECK: cg.update %arg2 with %[[NEXT]]
