module {
  func.func @main(%arg0: tensor<2047x50257xbf16>) -> tensor<50257x2047xbf16> {
    %0 = tensor.empty() : tensor<50257x2047xbf16>
    %transposed = linalg.transpose ins(%arg0 : tensor<2047x50257xbf16>) outs(%0 : tensor<50257x2047xbf16>) permutation = [1, 0] 
    return %transposed : tensor<50257x2047xbf16>
  }
}
