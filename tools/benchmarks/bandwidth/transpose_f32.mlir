module {
  func.func @main(%arg0: tensor<32768x4096xf32>) -> tensor<4096x32768xf32> {
    %0 = tensor.empty() : tensor<4096x32768xf32>
    %transposed = linalg.transpose ins(%arg0 : tensor<32768x4096xf32>) outs(%0 : tensor<4096x32768xf32>) permutation = [1, 0] 
    return %transposed : tensor<4096x32768xf32>
  }
}
