func.func @main(
    %arg0: tensor<f64> {cg.host},
    %arg1: tensor<2x50xf32> {cg.strides = array<i64: 50, 1>})
    -> (tensor<2x50xf32> {cg.strides = array<i64: 50, 1>}) attributes {aten.convolution_tf32} {
  %0 = aten.call host "_to_copy"(%arg0, f64, none, "cpu", none, false, none) : (tensor<f64>) -> (tensor<f64>) loc("placement.py":37:0)
  %1 = aten.call "div.Tensor"(%arg1, scalar %0) : (tensor<2x50xf32>, tensor<f64>) -> (tensor<2x50xf32>) loc("placement.py":37:0)
  %2 = aten.call "_softmax"(%1, -1, false) : (tensor<2x50xf32>) -> (tensor<2x50xf32>) loc("placement.py":37:0)
  return %2 : tensor<2x50xf32> loc("placement.py":37:0)
}
