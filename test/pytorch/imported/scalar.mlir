func.func @main(
    %arg0: tensor<f32> {cg.host},
    %arg1: tensor<33xf32>)
    -> (tensor<33xf32>) attributes {aten.convolution_tf32} {
  %0 = aten.call host "exp"(%arg0) : (tensor<f32>) -> (tensor<f32>) loc("placement.py":18:0)
  %1 = aten.call "mul.Tensor"(%arg1, %0) : (tensor<33xf32>, tensor<f32>) -> (tensor<33xf32>) loc("placement.py":18:0)
  %2 = aten.call "add.Tensor"(%1, 1, 1) : (tensor<33xf32>) -> (tensor<33xf32>) loc("placement.py":18:0)
  return %2 : tensor<33xf32> loc("placement.py":18:0)
}
