// RUN: cg-opt %s --cg-verify-input --split-input-file --verify-diagnostics

// expected-error @below {{a function takes only tensors, or only buffers}}
func.func @mixed(%x: tensor<4xf32>, %y: memref<4xf32>) {
  return
}

// -----

func.func @tensor_among_buffers(%y: memref<4xf32>) {
  // expected-error @below {{this gives a tensor in a function on buffers}}
  %0 = tensor.empty() : tensor<4xf32>
  return
}
