func.func @main(
    %arg0: tensor<5xf32>,
    %arg1: tensor<i64> {cg.host})
    -> (tensor<5xf32>) attributes {aten.convolution_tf32} {
  %0 = aten.call "mul.Tensor"(%arg0, %arg1) : (tensor<5xf32>, tensor<i64>) -> (tensor<5xf32>) loc("placement.py":31:0)
  %1 = aten.call host "add.Tensor"(%arg1, 1, 1) : (tensor<i64>) -> (tensor<i64>) loc("placement.py":32:0)
  %2 = aten.call "add.Tensor"(%0, %1, 1) : (tensor<5xf32>, tensor<i64>) -> (tensor<5xf32>) loc("placement.py":33:0)
  cg.update %arg1 with %1 : tensor<i64> loc("placement.py":33:0)
  return %2 : tensor<5xf32> loc("placement.py":33:0)
}
