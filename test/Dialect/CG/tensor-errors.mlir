// RUN: cg-opt %s --split-input-file --verify-diagnostics

func.func @view(%x: tensor<8xf32>) {
  // expected-error @below {{may read indices 2 to 8 of dimension 0, whose size is 8}}
  %0 = cg.view %x by affine_map<(i) -> (i * 2 + 2)> : tensor<8xf32> -> tensor<4xf32>
  return
}

// -----

func.func @reduce(%x: tensor<4x8xi32>) {
  // expected-error @below {{cannot combine 'i32' with addf}}
  %0 = cg.reduce addf %x over [1] : tensor<4x8xi32> -> tensor<4xi32>
  return
}

// -----

func.func @matmul(%x: tensor<1x4x8xf32>) {
  // expected-error @below {{needs a second input of shape [1, 8, 8], not [1, 4, 8]}}
  %0 = cg.matmul <> (%x, %x) : (tensor<1x4x8xf32>, tensor<1x4x8xf32>) -> tensor<1x4x8xf32>
  return
}

// -----

// expected-error @below {{"cg.strides" on result 0 makes elements overlap}}
func.func @strides(%x: tensor<4xf32>) -> (tensor<4xf32> {cg.strides = array<i64: 0>}) {
  return %x : tensor<4xf32>
}

// -----

// expected-error @below {{"cg.stride" on argument 0 is unknown}}
func.func @misspelled(%x: tensor<4xf32> {cg.stride = array<i64: 2>}) {
  return
}

// -----

func.func @scatter_out_of_range(%x: tensor<4xf32>, %v: tensor<2xf32>, %i: tensor<2xi64>) {
  // expected-error @below {{may write indices 0 to 4 of dimension 0, whose size is 4}}
  %0 = cg.scatter %v into %x by affine_map<(i, j) -> (j)> at (%i : tensor<2xi64>) limits [5] : tensor<2xf32> into tensor<4xf32>
  return
}

// -----

func.func @updated_twice(%x: tensor<4xf32>, %y: tensor<4xf32>) {
  // expected-error @below {{updates an argument twice}}
  cg.update %x with %y : tensor<4xf32>
  cg.update %x with %y : tensor<4xf32>
  return
}
