module {
  func.func @main(%arg0: tensor<32768x4096xbf16>) -> tensor<4096x32768xbf16> {
    %0 = tensor.empty() : tensor<4096x32768xbf16>
    %transposed = linalg.transpose ins(%arg0 : tensor<32768x4096xbf16>) outs(%0 : tensor<4096x32768xbf16>) permutation = [1, 0] 
    return %transposed : tensor<4096x32768xbf16>
  }
}
