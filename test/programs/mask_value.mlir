// softmax(where(%keep, %scores, -65504)), with the mask value built on the host and moved over.
// Stream capture rejects that transfer.

#all = affine_map<(b, q, k) -> (b, q, k)>
#mask = affine_map<(b, q, k) -> (q, k)>
#scalar = affine_map<(b, q, k) -> ()>
#row = affine_map<(b, q, k) -> (b, q)>

func.func @main(%scores: tensor<3x8x8xf16>, %keep: tensor<8x8xi1>) -> tensor<3x8x8xf16> {
  %lowest = arith.constant -65504.0 : f16
  %storage = tensor.empty() : tensor<f16>
  %on_host = linalg.fill ins(%lowest : f16) outs(%storage : tensor<f16>) -> tensor<f16>
  %on_device = cg.to_device %on_host : tensor<f16>
  %empty = tensor.empty() : tensor<3x8x8xf16>
  %masked = linalg.generic {indexing_maps = [#mask, #all, #scalar, #all],
                            iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%keep, %scores, %on_device : tensor<8x8xi1>, tensor<3x8x8xf16>, tensor<f16>)
      outs(%empty : tensor<3x8x8xf16>) {
  ^bb0(%visible: i1, %score: f16, %hidden: f16, %out: f16):
    %0 = arith.select %visible, %score, %hidden : f16
    linalg.yield %0 : f16
  } -> tensor<3x8x8xf16>
  %max = cg.reduce maximumf %masked over [2] : tensor<3x8x8xf16> -> tensor<3x8xf16>
  %weights = linalg.generic {indexing_maps = [#all, #row, #all],
                             iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%masked, %max : tensor<3x8x8xf16>, tensor<3x8xf16>) outs(%empty : tensor<3x8x8xf16>) {
  ^bb0(%score: f16, %largest: f16, %out: f16):
    %0 = arith.subf %score, %largest : f16
    %1 = math.exp %0 : f16
    linalg.yield %1 : f16
  } -> tensor<3x8x8xf16>
  %sum = cg.reduce addf %weights over [2] : tensor<3x8x8xf16> -> tensor<3x8xf16>
  %sums = cg.view %sum by #row : tensor<3x8xf16> -> tensor<3x8x8xf16>
  %result = linalg.div ins(%weights, %sums : tensor<3x8x8xf16>, tensor<3x8x8xf16>)
      outs(%empty : tensor<3x8x8xf16>) -> tensor<3x8x8xf16>
  return %result : tensor<3x8x8xf16>
}
