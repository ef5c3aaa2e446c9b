func.func @main(
    %arg0: tensor<f32> {cg.host},
    %arg1: tensor<33xf32>)
    -> (tensor<f32> {cg.host}, tensor<33xf32>) attributes {aten.convolution_tf32} {
  %0 = aten.call host "add.Tensor"(%arg0, 1, 1) : (tensor<f32>) -> (tensor<f32>) loc("placement.py":22:0)
  %1 = aten.call "div.Tensor"(%arg1, %0) : (tensor<33xf32>, tensor<f32>) -> (tensor<33xf32>) loc("placement.py":23:0)
  return %0, %1 : tensor<f32>, tensor<33xf32> loc("placement.py":23:0)
}
