// RUN: cg-opt %s --cg-phase-tensors --split-input-file --verify-diagnostics

func.func @no_back_end_lowers_it(%x: tensor<4xf32>) -> tensor<4xi1> {
  // expected-error @below {{unsupported op 'math.isnormal'}}
  %0 = math.isnormal %x : tensor<4xf32>
  return %0 : tensor<4xi1>
}
