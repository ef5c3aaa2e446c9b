// RUN: cg-opt %s --split-input-file --verify-diagnostics

func.func @escape() -> memref<2xf32> {
  %pool = cg.pool : memref<64xi8>
  %outer = cg.slice %pool[0] : memref<64xi8> -> memref<4xf32>
  // expected-error @below {{pool memory escapes}}
  %inner = cg.slice %outer[0] : memref<4xf32> -> memref<2xf32>
  // expected-note @below {{it escapes through 'func.return' here}}
  return %inner : memref<2xf32>
}

// -----

func.func @out_of_bounds() {
  // expected-note @below {{its source has 64 bytes}}
  %pool = cg.pool : memref<64xi8>
  // expected-error @below {{slice is out of bounds: it takes 16 bytes at offset 52}}
  %0 = cg.slice %pool[52] : memref<64xi8> -> memref<4xf32>
  return
}

// -----

func.func @strides_reach_out_of_bounds() {
  // expected-note @below {{its source has 64 bytes}}
  %pool = cg.pool : memref<64xi8>
  // expected-error @below {{it takes 76 bytes at offset 0}}
  %0 = cg.slice %pool[0] : memref<64xi8> -> memref<4xf32, strided<[6]>>
  return
}

// -----

func.func @misaligned() {
  %pool = cg.pool : memref<64xi8>
  %bytes = cg.slice %pool[2] : memref<64xi8> -> memref<32xi8>
  // expected-error @below {{is not aligned for 'f32'}}
  %0 = cg.slice %bytes[4] : memref<32xi8> -> memref<4xf32>
  return
}

// -----

func.func @constant_written() {
  // expected-note @below {{the constant is defined here}}
  %c = cg.constant dense<1.0> : tensor<4xf32> as memref<4xf32>
  cg.capture {
    // expected-error @below {{writes a constant}}
    %0 = cg.fill 0.0 : f32 into %c : memref<4xf32>
  }
  return
}

// -----

gpu.module @m {
  gpu.func @clear(%a: memref<1xi32>) kernel {
    %i = arith.constant 0 : index
    %0 = arith.constant 0 : i32
    // expected-note @below {{but the kernel may write it here}}
    memref.store %0, %a[%i] : memref<1xi32>
    gpu.return
  }
}
func.func @undeclared_write(%a: memref<1xi32>) {
  cg.capture {
    // expected-error @below {{marks argument 0 as only read}}
    %0 = cg.launch @m::@clear grid [1] block [1] (read %a : memref<1xi32>)
  }
  return
}

// -----

gpu.module @m {
  // expected-note @below {{the kernel is defined here}}
  gpu.func @k(%a: memref<8xi32>) kernel {
    gpu.return
  }
}
func.func @argument_too_small(%a: memref<4xi32>) {
  cg.capture {
    // expected-error @below {{argument 0 does not match the kernel's parameter}}
    %0 = cg.launch @m::@k grid [1] block [1] (write %a : memref<4xi32>)
  }
  return
}
