// RUN: cg-opt %s --cg-form-captures | FileCheck %s

!t = tensor<4x4xf32>

// The minimum comes last in the text, and still joins the first region.
// CHECK-LABEL: @read_back_splits
// CHECK-NEXT: cg.capture
// CHECK-NEXT: cg.reduce addf
// CHECK-NEXT: cg.reduce minimumf
// CHECK: cg.to_host
// CHECK-NEXT: cg.host
// CHECK-NEXT: cg.reduce mulf
// CHECK: cg.capture
// CHECK-NEXT: cg.parameter
// CHECK-NOT: cg.capture
func.func @read_back_splits(%x: !t) -> (tensor<f32>, tensor<4xf32>) {
  %0 = cg.reduce addf %x over [0] : !t -> tensor<4xf32>
  %1 = cg.to_host %0 : tensor<4xf32>
  %2 = cg.reduce mulf %1 over [0] : tensor<4xf32> -> tensor<f32>
  %3 = cg.parameter %2 : tensor<f32>
  %4 = cg.reduce minimumf %x over [0] : !t -> tensor<4xf32>
  return %3, %4 : tensor<f32>, tensor<4xf32>
}

// CHECK-LABEL: @constant_work_is_done_on_both_sides
// CHECK: = cg.host
// CHECK-NEXT: cg.reduce
// CHECK: cg.capture
// CHECK-NEXT: cg.reduce
func.func @constant_work_is_done_on_both_sides() -> (tensor<f32> {cg.host}, tensor<f32>) {
  %0 = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %1 = cg.reduce addf %0 over [0] : tensor<2xf32> -> tensor<f32>
  return %1, %1 : tensor<f32>, tensor<f32>
}

// CHECK-LABEL: @capturable_call_joins_a_region
// CHECK-NEXT: cg.capture
// CHECK-NEXT: cg.reduce
// CHECK-NEXT: cg.call capturable 0 "f"
// CHECK-NEXT: cg.reduce
// CHECK-NOT: cg.capture
func.func @capturable_call_joins_a_region(%x: !t) -> tensor<f32> {
  %0 = cg.reduce addf %x over [0] : !t -> tensor<4xf32>
  %1, %order = cg.call capturable 0 "f"(%0) : (tensor<4xf32>) -> tensor<4xf32>
  %2 = cg.reduce mulf %1 over [0] : tensor<4xf32> -> tensor<f32>
  return %2 : tensor<f32>
}

// The minimum does not depend on the call, and still stays after it.
// CHECK-LABEL: @nothing_crosses_another_call
// CHECK-NEXT: cg.capture
// CHECK-NEXT: cg.reduce addf
// CHECK-NEXT: cg.yield
// CHECK: cg.call 0 "f"
// CHECK-NEXT: cg.capture
// CHECK-NEXT: cg.reduce minimumf
func.func @nothing_crosses_another_call(%x: !t) -> (tensor<4xf32>, tensor<4xf32>) {
  %0 = cg.reduce addf %x over [0] : !t -> tensor<4xf32>
  %1, %order = cg.call 0 "f"(%0) : (tensor<4xf32>) -> tensor<4xf32>
  %2 = cg.reduce minimumf %x over [0] : !t -> tensor<4xf32>
  return %1, %2 : tensor<4xf32>, tensor<4xf32>
}
