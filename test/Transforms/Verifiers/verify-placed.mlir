// RUN: cg-opt %s --cg-verify-placed --split-input-file --verify-diagnostics

func.func @outside(%x: tensor<4xf32>) -> tensor<f32> {
  // expected-error @below {{is outside every region}}
  %0 = cg.reduce addf %x over [0] : tensor<4xf32> -> tensor<f32>
  return %0 : tensor<f32>
}

// -----

func.func @reads_back_backwards(%x: tensor<4xf32>) -> (tensor<4xf32> {cg.host}) {
  // expected-error @below {{view has no strides}}
  %0 = cg.view %x by affine_map<(i) -> (3 - i)> : tensor<4xf32> -> tensor<4xf32>
  %1 = cg.to_host %0 : tensor<4xf32>
  return %1 : tensor<4xf32>
}

// -----

func.func private @body(%flag: tensor<i1>) {
  // expected-error @below {{the body of a branch or a loop must be one graph on the device}}
  %0 = cg.to_host %flag : tensor<i1>
  return
}
func.func @main(%flag: tensor<i1>) -> tensor<i1> {
  %0 = cg.capture -> tensor<i1> {
    %1 = cg.while [@body](%flag) : (tensor<i1>) -> tensor<i1>
    cg.yield %1 : tensor<i1>
  }
  return %0 : tensor<i1>
}
