func.func @main(
    %arg0: tensor<2x20xf32> {cg.strides = array<i64: 20, 1>})
    -> (tensor<2x20xf32> {cg.strides = array<i64: 20, 1>}) attributes {aten.convolution_tf32} {
  %0 = aten.call "clone"(%arg0, none) : (tensor<2x20xf32>) -> (tensor<2x20xf32>) loc("placement.py":41:0)
  %1 = arith.constant dense<"0x000080ff"> : tensor<f32> loc("placement.py":42:0)
  %2 = aten.call host "_to_copy"(%1) : (tensor<f32>) -> (tensor<f32>) loc("placement.py":42:0)
  %3 = arith.constant dense<"0x010000000000000005000000000000001100000000000000"> : tensor<3xi64> loc("placement.py":42:0)
  %4 = aten.call "_to_copy"(%3) : (tensor<3xi64>) -> (tensor<3xi64>) loc("placement.py":42:0)
  %5 = aten.call "index_put"(%0, [none, %4], %2, false) : (tensor<2x20xf32>, tensor<3xi64>, tensor<f32>) -> (tensor<2x20xf32>) loc("placement.py":42:0)
  %6 = arith.constant dense<"0x01000000000000000000000000000000"> : tensor<2xi64> loc("placement.py":43:0)
  %7 = aten.call "_to_copy"(%6) : (tensor<2xi64>) -> (tensor<2xi64>) loc("placement.py":43:0)
  %8 = aten.call "index.Tensor"(%5, [%7]) : (tensor<2x20xf32>, tensor<2xi64>) -> (tensor<2x20xf32>) loc("placement.py":43:0)
  %9 = aten.call "add.Tensor"(%5, %8, 1) : (tensor<2x20xf32>, tensor<2x20xf32>) -> (tensor<2x20xf32>) loc("placement.py":43:0)
  return %9 : tensor<2x20xf32> loc("placement.py":43:0)
}
