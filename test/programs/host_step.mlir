// %x / sqrt(sum(%x)), with the sum finished on the host: two graphs, and a host step between them.

func.func @main(%x: tensor<100xf32>) -> tensor<100xf32> {
  %rows = cg.view %x by affine_map<(i, j) -> (10 * i + j)> : tensor<100xf32> -> tensor<10x10xf32>
  %sums = cg.reduce addf %rows over [1] : tensor<10x10xf32> -> tensor<10xf32>
  %on_host = cg.to_host %sums : tensor<10xf32>
  %total = cg.reduce addf %on_host over [0] : tensor<10xf32> -> tensor<f32>
  %on_device = cg.to_device %total : tensor<f32>
  %root = math.sqrt %on_device : tensor<f32>
  %roots = cg.view %root by affine_map<(i) -> ()> : tensor<f32> -> tensor<100xf32>
  %y = arith.divf %x, %roots : tensor<100xf32>
  return %y : tensor<100xf32>
}
