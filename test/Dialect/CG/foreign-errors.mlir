// RUN: cg-opt %s --split-input-file --verify-diagnostics

func.func @gaps(%x: tensor<4xf32>) {
  // expected-error @below {{needs dense strides for each input and each result}}
  %order = cg.call 0 "f"(%x) {layouts = [array<i64: 2>]} : (tensor<4xf32>) -> ()
  return
}

// -----

func.func @empty(%x: tensor<0xf32>) {
  // expected-error @below {{takes and gives only tensors that have elements}}
  %order = cg.call 0 "f"(%x) : (tensor<0xf32>) -> ()
  return
}

// -----

func.func @host_memory(%x: tensor<4xf32> {cg.host}) {
  // expected-error @below {{is capturable, so it cannot use host memory}}
  %order = cg.call capturable 0 "f"(%x) {host = array<i64: 0>} : (tensor<4xf32>) -> ()
  return
}

// -----

func.func @update_of_another_type(%x: tensor<4xf32>) {
  // expected-error @below {{may update an input once, with a result of its type, layout and side}}
  %y, %order = cg.call 0 "f"(%x) {updates = array<i64: 0>} : (tensor<4xf32>) -> tensor<4xi32>
  return
}

// -----

func.func @in_place_without_an_update(%x: tensor<4xf32>) {
  // expected-error @below {{has a result in place that updates no input}}
  %y, %order = cg.call 0 "f"(%x) {in_place = array<i64: 0>} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @missing_buffer(%x: memref<4xf32>) {
  // expected-error @below {{passes a buffer that it does not have}}
  cg.direct_call 0 "f"(read %x : memref<4xf32>) passes [1]
  return
}

// -----

func.func @direct_call_in_a_region(%x: memref<4xf32>) {
  // expected-error @below {{calls the host}}
  cg.capture {
    // expected-note @below {{end the region first, or use cg.recorded_call}}
    cg.direct_call 0 "f"(read %x : memref<4xf32>)
  }
  return
}
