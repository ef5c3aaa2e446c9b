func.func @main(
    %arg0: tensor<9x8xf32> {cg.strides = array<i64: 8, 1>},
    %arg1: tensor<3xi64> {cg.host})
    -> (tensor<3x8xf32> {cg.strides = array<i64: 8, 1>}) attributes {aten.convolution_tf32} {
  %0 = aten.call "index.Tensor"(%arg0, [%arg1]) : (tensor<9x8xf32>, tensor<3xi64>) -> (tensor<3x8xf32>) loc("placement.py":47:0)
  return %0 : tensor<3x8xf32> loc("placement.py":47:0)
}
