module {
  func.func @main(%arg0: tensor<2047x50257xf32>) -> tensor<50257x2047xf32> {
    %0 = tensor.empty() : tensor<50257x2047xf32>
    %transposed = linalg.transpose ins(%arg0 : tensor<2047x50257xf32>) outs(%0 : tensor<50257x2047xf32>) permutation = [1, 0] 
    return %transposed : tensor<50257x2047xf32>
  }
}
