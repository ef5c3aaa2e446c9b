func.func @main(
    %arg0: tensor<11xf32> {cg.host},
    %arg1: tensor<4x9xf32> {cg.strides = array<i64: 9, 1>})
    -> (tensor<4x9xf32> {cg.strides = array<i64: 9, 1>}) attributes {aten.convolution_tf32} {
  %0 = aten.call host "strided.read"(%arg0, [9], [1], 2, [1]) : (tensor<11xf32>) -> (tensor<9xf32>) loc("placement.py":27:0)
  %1 = aten.call "_to_copy"(%0, f32, "torch.strided", "cuda:0", none, false, none) : (tensor<9xf32>) -> (tensor<9xf32>) loc("placement.py":27:0)
  %2 = aten.call "add.Tensor"(%arg1, %1, 1) : (tensor<4x9xf32>, tensor<9xf32>) -> (tensor<4x9xf32>) loc("placement.py":27:0)
  return %2 : tensor<4x9xf32> loc("placement.py":27:0)
}
