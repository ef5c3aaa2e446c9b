func.func @main(
    %arg0: tensor<3x5xf32> {cg.strides = array<i64: 5, 1>})
    -> (tensor<5x3xf32> {cg.host, cg.strides = array<i64: 1, 5>}) attributes {aten.convolution_tf32} {
  %0 = aten.call "mul.Tensor"(%arg0, 2) : (tensor<3x5xf32>) -> (tensor<3x5xf32>) loc("placement.py":56:0)
  %1 = aten.call "strided.read"(%0, [5, 3], [1, 5], 0, [5, 1]) : (tensor<3x5xf32>) -> (tensor<5x3xf32>) loc("placement.py":56:0)
  %2 = aten.call host "_to_copy"(%1, f32, "torch.strided", "cpu", none, false, none) : (tensor<5x3xf32>) -> (tensor<5x3xf32>) loc("placement.py":56:0)
  %3 = aten.call host "add.Tensor"(%2, 1, 1) : (tensor<5x3xf32>) -> (tensor<5x3xf32>) loc("placement.py":56:0)
  return %3 : tensor<5x3xf32> loc("placement.py":56:0)
}
