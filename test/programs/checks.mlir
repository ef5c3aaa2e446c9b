// %table[%rows] / %divisors, where the divisors must not be 13.

#id = affine_map<(i) -> (i)>

func.func @main(%table: tensor<10xi32>, %rows: tensor<40xi64>, %divisors: tensor<40xi32>)
    -> tensor<40xi32> {
  %unlucky = arith.constant 13 : i32
  %empty = tensor.empty() : tensor<40xi32>
  %result = linalg.generic {indexing_maps = [#id, #id, #id], iterator_types = ["parallel"]}
      ins(%rows, %divisors : tensor<40xi64>, tensor<40xi32>) outs(%empty : tensor<40xi32>) {
  ^bb0(%row: i64, %divisor: i32, %out: i32):
    %is_fine = arith.cmpi ne, %divisor, %unlucky : i32
    cf.assert %is_fine, "divisor is \"13\"\n*/ \\"
    %index = arith.index_cast %row : i64 to index
    %value = tensor.extract %table[%index] : tensor<10xi32>
    %quotient = arith.divsi %value, %divisor : i32
    linalg.yield %quotient : i32
  } -> tensor<40xi32>
  return %result : tensor<40xi32>
}
