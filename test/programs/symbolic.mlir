// One plan for many sizes. With %y = tanh(%x @ %w + %bias * %scale), it gives %y, and the sums of its
// columns on the host. %x has an even number of columns.

#rows = #cg.symbol<"rows", 0 to 100000, hint 64>
#pairs = #cg.symbol<"pairs", 0 to 300, hint 16>
#columns = #cg.symbol<"columns", 1 to 2000, hint 48>
!x = tensor<1x?x?xf32, #cg.sizes<#rows, 2 * #pairs>>
!w = tensor<1x?x?xf32, #cg.sizes<2 * #pairs, #columns>>
!y = tensor<1x?x?xf32, #cg.sizes<#rows, #columns>>
!row = tensor<?xf32, #cg.sizes<#columns>>

func.func @main(%x: !x, %w: !w, %bias: !row {cg.host}, %scale: tensor<f32> {cg.host})
    -> (!y, !row {cg.host})
    attributes {cg.symbols = [#rows, #pairs, #columns],
                cg.guards = [{holds = #cg.size<4 * #columns - #pairs>, rule = "pairs <= 4 * columns"}]} {
  %product = cg.matmul <> (%x, %w) : (!x, !w) -> !y
  %b = cg.to_device %bias : !row
  %s = cg.to_device %scale : tensor<f32>
  %biases = cg.view %b by affine_map<(i, j, k) -> (k)> : !row -> !y
  %scales = cg.view %s by affine_map<(i, j, k) -> ()> : tensor<f32> -> !y
  %scaled = arith.mulf %biases, %scales : !y
  %sum = arith.addf %product, %scaled : !y
  %y = math.tanh %sum : !y
  %totals = cg.reduce addf %y over [0, 1] : !y -> !row
  %on_host = cg.to_host %totals : !row
  return %y, %on_host : !y, !row
}
