// RUN: cg-opt %s --cg-import-linalg --cg-verify-tensors --split-input-file --verify-diagnostics

// expected-error @below {{unsupported type 'tensor<?xf32>': run --cg-specialize-shapes}}
func.func @dynamic(%x: tensor<?xf32>) {
  return
}

// -----

// expected-error @below {{unsupported type 'tensor<4xcomplex<f32>>'}}
func.func @complex(%x: tensor<4xcomplex<f32>>) {
  return
}

// -----

func.func @unknown_ops(%x: tensor<4xf32>) -> tensor<4xi32> {
  // expected-error @below {{unsupported op 'func.call'}}
  %0 = call @unknown_ops(%x) : (tensor<4xf32>) -> tensor<4xi32>
  // expected-error @below {{unsupported op 'tensor.bitcast'}}
  %1 = tensor.bitcast %x : tensor<4xf32> to tensor<4xi32>
  return %1 : tensor<4xi32>
}
