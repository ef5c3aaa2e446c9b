// RUN: cg-opt %s --split-input-file --verify-diagnostics --cg-check-races

func.func @main(%x: tensor<4xf32>) {
  // expected-error @below {{needs a condition first}}
  cg.if [@main, @main] (%x) : (tensor<4xf32>) -> ()
  return
}

// -----

// expected-note @below {{it is defined here}}
func.func private @step(%c: tensor<i1>, %x: tensor<4xf32>) {
  %0 = math.exp %x : tensor<4xf32>
  cg.update %x with %0 : tensor<4xf32>
  return
}
func.func @main(%c: tensor<i1>, %x: tensor<4xf32>) {
  // expected-error @below {{calls a function that updates an argument that no loop carries}}
  %0 = cg.while [@step] (%c, %x) : (tensor<i1>, tensor<4xf32>) -> tensor<i1>
  return
}

// -----

// expected-note @below {{it is defined here}}
func.func private @clear(%c: memref<i1>) {
  cg.capture {
    %0 = cg.fill false into %c : memref<i1>
  }
  return
}
func.func @main(%c: memref<i1>) {
  cg.capture {
    // expected-error @below {{calls a function that may write argument 0, which is marked read}}
    %0 = cg.conditional while [@clear] (read %c : memref<i1>)
  }
  return
}

// -----

func.func private @nothing(%c: memref<i1>) {
  return
}
func.func @main(%c: memref<i1>) {
  cg.capture {
    // expected-note @below {{the other command is here}}
    %0 = cg.fill true into %c : memref<i1>
    // expected-error @below {{race: this command reads bytes that an unordered command writes}}
    %1 = cg.conditional if [@nothing, @nothing] (read %c : memref<i1>)
  }
  return
}
