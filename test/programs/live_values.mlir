// Host values that change from call to call, and a read-back after the graph:
//   %y = %x * %scale + %bias, %sum = sum(%y) on the host, and %z = %y * %y.

func.func @main(%x: tensor<8xf32>, %scale: tensor<f32> {cg.host}, %bias: tensor<8xf32> {cg.host})
    -> (tensor<f32> {cg.host}, tensor<8xf32>) {
  %empty = tensor.empty() : tensor<8xf32>
  %s = cg.to_device %scale : tensor<f32>
  %b = cg.to_device %bias : tensor<8xf32>
  %scales = cg.view %s by affine_map<(i) -> ()> : tensor<f32> -> tensor<8xf32>
  %scaled = linalg.mul ins(%x, %scales : tensor<8xf32>, tensor<8xf32>)
      outs(%empty : tensor<8xf32>) -> tensor<8xf32>
  %y = linalg.add ins(%scaled, %b : tensor<8xf32>, tensor<8xf32>)
      outs(%empty : tensor<8xf32>) -> tensor<8xf32>
  %total = cg.reduce addf %y over [0] : tensor<8xf32> -> tensor<f32>
  %sum = cg.to_host %total : tensor<f32>
  %z = linalg.square ins(%y : tensor<8xf32>) outs(%empty : tensor<8xf32>) -> tensor<8xf32>
  return %sum, %z : tensor<f32>, tensor<8xf32>
}
