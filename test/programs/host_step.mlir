// %x / sqrt(sum(%x)), with the root taken on the host: two graphs, and a host step between them.

func.func @main(%x: tensor<100xf32>) -> tensor<100xf32> {
  %total = cg.reduce addf %x over [0] : tensor<100xf32> -> tensor<f32>
  %on_host = cg.to_host %total : tensor<f32>
  %scalar = tensor.empty() : tensor<f32>
  %root = linalg.sqrt ins(%on_host : tensor<f32>) outs(%scalar : tensor<f32>) -> tensor<f32>
  %on_device = cg.to_device %root : tensor<f32>
  %roots = cg.view %on_device by affine_map<(i) -> ()> : tensor<f32> -> tensor<100xf32>
  %empty = tensor.empty() : tensor<100xf32>
  %y = linalg.div ins(%x, %roots : tensor<100xf32>, tensor<100xf32>)
      outs(%empty : tensor<100xf32>) -> tensor<100xf32>
  return %y : tensor<100xf32>
}
