// RUN: cg-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{a symbol needs a range that is not empty}}
#n = #cg.symbol<"n", 5 to 4>

// -----

#n = #cg.symbol<"n", 1 to 9>
// expected-error @below {{needs an expression for each `?`}}
func.func private @count(tensor<?x?xf32, #cg.sizes<#n>>)

// -----

#n = #cg.symbol<"n", 1 to 9>
// expected-error @below {{needs the sizes of its buffer, and a stride for each}}
func.func private @layout(memref<4xf32, #cg.layout<[#n], [1]>>)

// -----

#n = #cg.symbol<"n", 1 to 9>
// expected-error @below {{a divisor must be positive}}
#bad = #cg.size<#n floordiv (1 - #n)>

// -----

#n = #cg.symbol<"n", 1 to 9>
// expected-error @below {{this size is too long an expression}}
#bad = #cg.size<#n * #n * #n * #n * #n * #n * #n * #n * #n>

// -----

// expected-error @below {{cg.guards must be a list of}}
func.func private @guards() attributes {cg.guards = [1]}

// -----

#n = #cg.symbol<"n", 1 to 9>
!t = tensor<?xf32, #cg.sizes<#n>>
func.func @missing_symbols(%x: !t) {
  // expected-error @below {{needs an affine map}}
  %0 = cg.view %x by affine_map<(i)[s] -> (s - i)> : !t -> !t
  return
}

// -----

#n = #cg.symbol<"n", 1 to 9>
!t = tensor<?xf32, #cg.sizes<#n>>
func.func @concat(%x: !t) {
  // expected-error @below {{must give a size of n * 2 in that dimension}}
  %0 = cg.concat dim(0) %x, %x : (!t, !t) -> !t
  return
}

// -----

#n = #cg.symbol<"n", 1 to 9>
!t = tensor<?xf32, #cg.sizes<#n>>
func.func @insertion(%x: !t) {
  // expected-error @below {{needs a slice that lies in its destination}}
  %0 = cg.insert_slice %x into %x at [1] steps [1] : !t into !t
  return
}
