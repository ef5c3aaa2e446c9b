// RUN: cg-opt %s --split-input-file --cg-specialize-shapes --verify-diagnostics

func.func @contradiction(%x: tensor<?xf32>) -> tensor<?xf32> {
  %twice = tensor.concat dim(0) %x, %x : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  // expected-error @+1 {{no sizes of the inputs meet this op's rule: the result of 'tensor.cast' must have its declared size}}
  %odd = tensor.cast %twice : tensor<?xf32> to tensor<7xf32>
  return %x : tensor<?xf32>
}

// -----

func.func @data(%x: tensor<?xindex>) -> tensor<?xf32> {
  %zero = arith.constant 0 : index
  %n = tensor.extract %x[%zero] : tensor<?xindex>
  // expected-error @+1 {{the size of this tensor depends on data, or cannot stay symbolic; give the shapes}}
  %y = tensor.empty(%n) : tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

// expected-error @+1 {{input 0 has no rank; give the shapes}}
func.func @unranked(%x: tensor<*xf32>) -> tensor<*xf32> {
  return %x : tensor<*xf32>
}

// -----

#n = #cg.symbol<"n", 0 to 9>
// expected-error @+1 {{a function with cg.symbols needs #cg.sizes for every `?`}}
func.func @mixed(%x: tensor<?xf32, #cg.sizes<#n>>, %y: tensor<?xf32>) attributes {cg.symbols = [#n]} {
  return
}

// -----

// A size of too high a degree is not multiplied out.
func.func @powers(%x: tensor<?xf32>) -> tensor<?xf32> {
  %zero = arith.constant 0 : index
  %n = tensor.dim %x, %zero : tensor<?xf32>
  %n2 = affine.apply affine_map<()[n] -> ((n + 1) * (n + 2))>()[%n]
  %n4 = arith.muli %n2, %n2 : index
  %n8 = arith.muli %n4, %n4 : index
  %n16 = arith.muli %n8, %n8 : index
  // expected-error @+1 {{cannot stay symbolic}}
  %y = tensor.empty(%n16) : tensor<?xf32>
  return %y : tensor<?xf32>
}
