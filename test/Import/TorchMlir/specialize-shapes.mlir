// RUN: cg-opt %s --split-input-file --cg-specialize-shapes --cg-canonicalize-input --cg-import-linalg | FileCheck %s

// An assertion makes two symbols one, and a clamp becomes a minimum.
// CHECK: #[[N:.*]] = #cg.symbol<"arg0.dim0", 0 to 2147483647, hint 64>
// CHECK-LABEL: @merges
// CHECK-SAME: %arg1: tensor<?xf32, #cg.sizes<#[[N]]>>
// CHECK-SAME: -> tensor<?xf32, #cg.sizes<min(#[[N]], 8)>> attributes {cg.symbols = [#[[N]]]}
// CHECK-NOT: cf.assert
func.func @merges(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %zero = arith.constant 0 : index
  %eight = arith.constant 8 : index
  %n = tensor.dim %x, %zero : tensor<?xf32>
  %m = tensor.dim %y, %zero : tensor<?xf32>
  %agree = arith.cmpi eq, %n, %m : index
  cf.assert %agree, "mismatched size"
  %is_long = arith.cmpi sgt, %n, %eight : index
  %size = arith.select %is_long, %eight, %n : index
  %head = tensor.extract_slice %y[0] [%size] [1] : tensor<?xf32> to tensor<?xf32>
  return %head : tensor<?xf32>
}

// -----

// A window narrows the range of its input, and a size that follows from the others needs no symbol.
// CHECK: #[[N:.*]] = #cg.symbol<"arg0.dim0", 3 to 2147483647, hint 64>
// CHECK-LABEL: @windows
// CHECK-SAME: %arg2: tensor<?xf32, #cg.sizes<#[[N]] - 2>>
// CHECK-SAME: attributes {cg.symbols = [#[[N]]]}
// CHECK: cg.convolution
func.func @windows(%x: tensor<?xf32>, %w: tensor<3xf32>, %bias: tensor<?xf32>) -> tensor<?xf32> {
  %zero = arith.constant 0 : index
  %n = tensor.dim %x, %zero : tensor<?xf32>
  %size = affine.apply affine_map<()[n] -> (n - 2)>()[%n]
  %empty = tensor.empty(%size) : tensor<?xf32>
  %start = linalg.copy ins(%bias : tensor<?xf32>) outs(%empty : tensor<?xf32>) -> tensor<?xf32>
  %y = linalg.conv_1d ins(%x, %w : tensor<?xf32>, tensor<3xf32>) outs(%start : tensor<?xf32>)
      -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

// A reshape that must divide gives the dimension a factor.
// CHECK: #[[K:.*]] = #cg.symbol<"arg0.dim0/3", 0 to 715827882, hint 64>
// CHECK-LABEL: @divides
// CHECK-SAME: %arg0: tensor<?xf32, #cg.sizes<#[[K]] * 3>>) -> tensor<?x3xf32, #cg.sizes<#[[K]]>>
func.func @divides(%x: tensor<?xf32>) -> tensor<?x3xf32> {
  %zero = arith.constant 0 : index
  %three = arith.constant 3 : index
  %n = tensor.dim %x, %zero : tensor<?xf32>
  %rows = arith.divsi %n, %three : index
  %y = tensor.expand_shape %x [[0, 1]] output_shape [%rows, 3] : tensor<?xf32> into tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}

// -----

// What no range can say becomes a guard, which the hints satisfy.
// CHECK-DAG: #cg.symbol<"arg0.dim0", 100 to 2147483647, hint 164>
// CHECK-DAG: #cg.symbol<"arg1.dim0", 0 to 2147483547, hint 64>
// CHECK-LABEL: @guards
// CHECK-SAME: cg.guards = [{holds = #cg.size<#arg0_dim0 - #arg1_dim0 - 100>, rule = "a slice must lie in its tensor
func.func @guards(%x: tensor<?xf32>, %like: tensor<?xf32>) -> tensor<?xf32> {
  %zero = arith.constant 0 : index
  %n = tensor.dim %like, %zero : tensor<?xf32>
  %y = tensor.extract_slice %x[100] [%n] [1] : tensor<?xf32> to tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

// Floats are followed while they are exact, as in the size of an upsampled image.
// CHECK: #cg.symbol<"arg0.dim0", 0 to 5592405, hint 64>
// CHECK-LABEL: @scales
// CHECK-SAME: -> tensor<?xf32, #cg.sizes<#arg0_dim0 * 3 floordiv 2>>
func.func @scales(%x: tensor<?xf32>) -> tensor<?xf32> {
  %zero = arith.constant 0 : index
  %factor = arith.constant 1.5 : f32
  %n = tensor.dim %x, %zero : tensor<?xf32>
  %whole = arith.index_cast %n : index to i64
  %real = arith.sitofp %whole : i64 to f32
  %scaled = arith.mulf %real, %factor : f32
  %rounded = arith.fptosi %scaled : f32 to i64
  %size = arith.index_cast %rounded : i64 to index
  %y = tensor.empty(%size) : tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

// A read that might broadcast a `?` is a view.
// CHECK-LABEL: @broadcasts
// CHECK-SAME: attributes {cg.symbols = [#arg0_dim0]}
// CHECK-NEXT: cg.view %arg0
// CHECK-NEXT: return
func.func @broadcasts(%x: tensor<?xf32>, %like: tensor<4x?xf32>) -> tensor<4x?xf32> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %n = tensor.dim %x, %zero : tensor<?xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]} outs(%like : tensor<4x?xf32>) {
  ^bb0(%out: f32):
    %j = linalg.index 1 : index
    %is_one = arith.cmpi eq, %n, %one : index
    %place = arith.select %is_one, %zero, %j : index
    %element = tensor.extract %x[%place] : tensor<?xf32>
    linalg.yield %element : f32
  } -> tensor<4x?xf32>
  return %y : tensor<4x?xf32>
}
