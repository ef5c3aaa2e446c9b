#map = affine_map<(d0, d1) -> (d0, d1)>
#map1 = affine_map<(d0, d1) -> (d1)>
#map2 = affine_map<(d0, d1) -> (d0, 0)>
module {
  func.func @main(%arg0: tensor<32768x4096xbf16>, %arg1: tensor<32768x4096xbf16>, %arg2: tensor<4096xbf16>, %arg3: tensor<4096xbf16>, %arg4: tensor<4096xbf16>) -> tensor<32768x4096xbf16> {
    %cst = arith.constant 0.000000e+00 : f64
    %cst_0 = arith.constant 0.000000e+00 : f32
    %cst_1 = arith.constant 1.000000e-05 : f64
    %cst_2 = arith.constant 4.096000e+03 : f64
    %cst_3 = arith.constant 4.096000e+03 : f32
    %0 = tensor.empty() : tensor<32768x4096xbf16>
    %1 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel"]} ins(%arg0, %arg2 : tensor<32768x4096xbf16>, tensor<4096xbf16>) outs(%0 : tensor<32768x4096xbf16>) {
    ^bb0(%in: bf16, %in_4: bf16, %out: bf16):
      %27 = arith.addf %in, %in_4 : bf16
      linalg.yield %27 : bf16
    } -> tensor<32768x4096xbf16>
    %2 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel"]} ins(%1, %arg1 : tensor<32768x4096xbf16>, tensor<32768x4096xbf16>) outs(%0 : tensor<32768x4096xbf16>) {
    ^bb0(%in: bf16, %in_4: bf16, %out: bf16):
      %27 = arith.addf %in, %in_4 : bf16
      linalg.yield %27 : bf16
    } -> tensor<32768x4096xbf16>
    %3 = tensor.empty() : tensor<32768x4096xf32>
    %4 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%2 : tensor<32768x4096xbf16>) outs(%3 : tensor<32768x4096xf32>) {
    ^bb0(%in: bf16, %out: f32):
      %27 = arith.extf %in : bf16 to f32
      linalg.yield %27 : f32
    } -> tensor<32768x4096xf32>
    %5 = tensor.empty() : tensor<32768x4096xf64>
    %6 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%4 : tensor<32768x4096xf32>) outs(%5 : tensor<32768x4096xf64>) {
    ^bb0(%in: f32, %out: f64):
      %27 = arith.extf %in : f32 to f64
      linalg.yield %27 : f64
    } -> tensor<32768x4096xf64>
    %7 = tensor.empty() : tensor<32768x1xf64>
    %8 = linalg.fill ins(%cst : f64) outs(%7 : tensor<32768x1xf64>) -> tensor<32768x1xf64>
    %9 = linalg.generic {indexing_maps = [#map, #map2], iterator_types = ["parallel", "reduction"]} ins(%6 : tensor<32768x4096xf64>) outs(%8 : tensor<32768x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %27 = arith.addf %in, %out : f64
      linalg.yield %27 : f64
    } -> tensor<32768x1xf64>
    %10 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%9 : tensor<32768x1xf64>) outs(%7 : tensor<32768x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %27 = arith.divf %in, %cst_2 : f64
      linalg.yield %27 : f64
    } -> tensor<32768x1xf64>
    %11 = linalg.generic {indexing_maps = [#map, #map2, #map], iterator_types = ["parallel", "parallel"]} ins(%6, %10 : tensor<32768x4096xf64>, tensor<32768x1xf64>) outs(%5 : tensor<32768x4096xf64>) {
    ^bb0(%in: f64, %in_4: f64, %out: f64):
      %27 = arith.subf %in, %in_4 : f64
      linalg.yield %27 : f64
    } -> tensor<32768x4096xf64>
    %12 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel"]} ins(%11, %11 : tensor<32768x4096xf64>, tensor<32768x4096xf64>) outs(%5 : tensor<32768x4096xf64>) {
    ^bb0(%in: f64, %in_4: f64, %out: f64):
      %27 = arith.mulf %in, %in_4 : f64
      linalg.yield %27 : f64
    } -> tensor<32768x4096xf64>
    %13 = linalg.generic {indexing_maps = [#map, #map2], iterator_types = ["parallel", "reduction"]} ins(%12 : tensor<32768x4096xf64>) outs(%8 : tensor<32768x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %27 = arith.addf %in, %out : f64
      linalg.yield %27 : f64
    } -> tensor<32768x1xf64>
    %14 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%13 : tensor<32768x1xf64>) outs(%7 : tensor<32768x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %27 = arith.divf %in, %cst_2 : f64
      linalg.yield %27 : f64
    } -> tensor<32768x1xf64>
    %15 = tensor.empty() : tensor<32768x1xf32>
    %16 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%14 : tensor<32768x1xf64>) outs(%15 : tensor<32768x1xf32>) {
    ^bb0(%in: f64, %out: f32):
      %27 = arith.truncf %in : f64 to f32
      linalg.yield %27 : f32
    } -> tensor<32768x1xf32>
    %17 = linalg.fill ins(%cst_0 : f32) outs(%15 : tensor<32768x1xf32>) -> tensor<32768x1xf32>
    %18 = linalg.generic {indexing_maps = [#map, #map2], iterator_types = ["parallel", "reduction"]} ins(%4 : tensor<32768x4096xf32>) outs(%17 : tensor<32768x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %27 = arith.addf %in, %out : f32
      linalg.yield %27 : f32
    } -> tensor<32768x1xf32>
    %19 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%18 : tensor<32768x1xf32>) outs(%15 : tensor<32768x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %27 = arith.divf %in, %cst_3 : f32
      linalg.yield %27 : f32
    } -> tensor<32768x1xf32>
    %20 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%16 : tensor<32768x1xf32>) outs(%15 : tensor<32768x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %27 = arith.truncf %cst_1 : f64 to f32
      %28 = arith.addf %in, %27 : f32
      linalg.yield %28 : f32
    } -> tensor<32768x1xf32>
    %21 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%20 : tensor<32768x1xf32>) outs(%15 : tensor<32768x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %27 = math.rsqrt %in : f32
      linalg.yield %27 : f32
    } -> tensor<32768x1xf32>
    %22 = linalg.generic {indexing_maps = [#map, #map2, #map], iterator_types = ["parallel", "parallel"]} ins(%4, %19 : tensor<32768x4096xf32>, tensor<32768x1xf32>) outs(%3 : tensor<32768x4096xf32>) {
    ^bb0(%in: f32, %in_4: f32, %out: f32):
      %27 = arith.subf %in, %in_4 : f32
      linalg.yield %27 : f32
    } -> tensor<32768x4096xf32>
    %23 = linalg.generic {indexing_maps = [#map, #map2, #map], iterator_types = ["parallel", "parallel"]} ins(%22, %21 : tensor<32768x4096xf32>, tensor<32768x1xf32>) outs(%3 : tensor<32768x4096xf32>) {
    ^bb0(%in: f32, %in_4: f32, %out: f32):
      %27 = arith.mulf %in, %in_4 : f32
      linalg.yield %27 : f32
    } -> tensor<32768x4096xf32>
    %24 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel"]} ins(%23, %arg3 : tensor<32768x4096xf32>, tensor<4096xbf16>) outs(%3 : tensor<32768x4096xf32>) {
    ^bb0(%in: f32, %in_4: bf16, %out: f32):
      %27 = arith.extf %in_4 : bf16 to f32
      %28 = arith.mulf %in, %27 : f32
      linalg.yield %28 : f32
    } -> tensor<32768x4096xf32>
    %25 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel"]} ins(%24, %arg4 : tensor<32768x4096xf32>, tensor<4096xbf16>) outs(%3 : tensor<32768x4096xf32>) {
    ^bb0(%in: f32, %in_4: bf16, %out: f32):
      %27 = arith.extf %in_4 : bf16 to f32
      %28 = arith.addf %in, %27 : f32
      linalg.yield %28 : f32
    } -> tensor<32768x4096xf32>
    %26 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%25 : tensor<32768x4096xf32>) outs(%0 : tensor<32768x4096xbf16>) {
    ^bb0(%in: f32, %out: bf16):
      %27 = arith.truncf %in : f32 to bf16
      linalg.yield %27 : bf16
    } -> tensor<32768x4096xbf16>
    return %26 : tensor<32768x4096xbf16>
  }
}
