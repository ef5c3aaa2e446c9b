// Steps a vector by a matrix until its sum reaches a limit, and counts the trips. Odd trips also add
// a row of a table, which the count selects, so a limit that is too high fails a check.
func.func @main(%start: tensor<1x16x16xf32>, %matrix: tensor<1x16x16xf32>, %table: tensor<8xf32>,
                %limit: f32) -> (tensor<1x16x16xf32>, index) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %last:2 = scf.while (%x = %start, %trips = %zero)
      : (tensor<1x16x16xf32>, index) -> (tensor<1x16x16xf32>, index) {
    %sums = cg.reduce addf %x over [0, 1, 2] : tensor<1x16x16xf32> -> tensor<f32>
    %sum = tensor.extract %sums[] : tensor<f32>
    %goes_on = arith.cmpf olt, %sum, %limit : f32
    scf.condition(%goes_on) %x, %trips : tensor<1x16x16xf32>, index
  } do {
  ^bb0(%x: tensor<1x16x16xf32>, %trips: index):
    %product = cg.matmul <> (%x, %matrix)
        : (tensor<1x16x16xf32>, tensor<1x16x16xf32>) -> tensor<1x16x16xf32>
    %is_odd = arith.index_cast %trips : index to i1
    %next = scf.if %is_odd -> tensor<1x16x16xf32> {
      %entry = tensor.extract %table[%trips] : tensor<8xf32>
      %entries = tensor.splat %entry : tensor<1x16x16xf32>
      %sum = arith.addf %product, %entries : tensor<1x16x16xf32>
      scf.yield %sum : tensor<1x16x16xf32>
    } else {
      scf.yield %product : tensor<1x16x16xf32>
    }
    %more = arith.addi %trips, %one : index
    scf.yield %next, %more : tensor<1x16x16xf32>, index
  }
  return %last#0, %last#1 : tensor<1x16x16xf32>, index
}
