func.func @main(
    %arg0: tensor<40xf32>,
    %arg1: tensor<f32> {cg.host},
    %arg2: tensor<40xf32> {cg.host})
    -> (tensor<40xf32>) attributes {aten.convolution_tf32} {
  %0 = aten.call "mul.Tensor"(%arg0, %arg1) : (tensor<40xf32>, tensor<f32>) -> (tensor<40xf32>) loc("placement.py":51:0)
  %1 = aten.call "_to_copy"(%arg2, f32, "torch.strided", "cuda:0", none, false, none) : (tensor<40xf32>) -> (tensor<40xf32>) loc("placement.py":51:0)
  %2 = aten.call "add.Tensor"(%0, %1, 1) : (tensor<40xf32>, tensor<40xf32>) -> (tensor<40xf32>) loc("placement.py":51:0)
  %3 = aten.call "sin"(%2) : (tensor<40xf32>) -> (tensor<40xf32>) loc("placement.py":52:0)
  %4 = aten.call "abs"(%2) : (tensor<40xf32>) -> (tensor<40xf32>) loc("placement.py":52:0)
  %5 = aten.call "max"(%4) : (tensor<40xf32>) -> (tensor<f32>) loc("placement.py":52:0)
  %6 = aten.call host "_to_copy"(%5, f64, none, "cpu", none, false, none) : (tensor<f32>) -> (tensor<f64>) loc("placement.py":52:0)
  %7 = aten.call "div.Tensor"(%3, scalar %6) : (tensor<40xf32>, tensor<f64>) -> (tensor<40xf32>) loc("placement.py":52:0)
  return %7 : tensor<40xf32> loc("placement.py":52:0)
}
