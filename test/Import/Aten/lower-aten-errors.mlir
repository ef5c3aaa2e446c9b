// RUN: cg-opt %s --cg-lower-aten --verify-diagnostics

func.func @every_refusal_is_reported(%x: tensor<4xf32>, %t: tensor<i64>, %c: tensor<4xcomplex<f32>>) {
  // expected-error @below {{unsupported call of 'fft': cg has no lowering for it}}
  %0 = aten.call "fft"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  // expected-error @below {{it has too few arguments}}
  %1 = aten.call "add.Tensor"(%0, 1) : (tensor<4xf32>) -> tensor<4xf32>
  // expected-error @below {{its argument `dim` is of a kind that cg does not take there}}
  %2 = aten.call "cumsum"(%1, scalar %t, none) : (tensor<4xf32>, tensor<i64>) -> tensor<4xf32>
  // expected-error @below {{its argument `dim` is of a kind that cg does not take there}}
  %3 = aten.call "cumsum"(%1, 1, none) : (tensor<4xf32>) -> tensor<4xf32>
  // expected-error @below {{its sizes do not broadcast}}
  %4 = aten.call "neg"(%x) : (tensor<4xf32>) -> tensor<5xf32>
  // expected-error @below {{it uses a view that leaves its tensor}}
  %5 = aten.call "strided.read"(%x, [2], [3], 1, [1]) : (tensor<4xf32>) -> tensor<2xf32>
  // expected-error @below {{cg lacks one of its dtypes}}
  %6 = aten.call "abs"(%c) : (tensor<4xcomplex<f32>>) -> tensor<4xf32>
  // expected-error @below {{it is not defined for this dtype}}
  %7 = aten.call "bitwise_not"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return
}
