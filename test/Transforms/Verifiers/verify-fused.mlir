// RUN: cg-opt %s --cg-verify-fused --split-input-file --verify-diagnostics

func.func @unfused(%x: tensor<4xf32>) -> tensor<f32> {
  %0 = cg.capture -> tensor<f32> {
    // expected-error @below {{is in no fusion}}
    %1 = cg.reduce addf %x over [0] : tensor<4xf32> -> tensor<f32>
    cg.yield %1 : tensor<f32>
  }
  return %0 : tensor<f32>
}

// -----

// expected-error @below {{result has no layout of its own}}
func.func @returns_its_argument(%x: tensor<4xf32>) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}
