func.func @main(
    %arg0: tensor<7x7xi1> {cg.strides = array<i64: 7, 1>},
    %arg1: tensor<3x7x7xf16> {cg.strides = array<i64: 49, 7, 1>})
    -> (tensor<3x7x7xf16> {cg.strides = array<i64: 49, 7, 1>}) attributes {aten.convolution_tf32} {
  %0 = aten.call host "full"([], -65504.0, f16, none, "cpu", false) : () -> (tensor<f16>) loc("placement.py":13:0)
  %1 = aten.call "_to_copy"(%0, f16, "torch.strided", "cuda:0", none, false, none) : (tensor<f16>) -> (tensor<f16>) loc("placement.py":13:0)
  %2 = aten.call "where.self"(%arg0, %arg1, %1) : (tensor<7x7xi1>, tensor<3x7x7xf16>, tensor<f16>) -> (tensor<3x7x7xf16>) loc("placement.py":14:0)
  %3 = aten.call "_softmax"(%2, -1, false) : (tensor<3x7x7xf16>) -> (tensor<3x7x7xf16>) loc("placement.py":14:0)
  return %3 : tensor<3x7x7xf16> loc("placement.py":14:0)
}
