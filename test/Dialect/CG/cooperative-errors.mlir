// RUN: cg-opt %s --split-input-file --verify-diagnostics

func.func @half_scan(%x: tensor<4x8xf16>) {
  // expected-error @below {{elements that are not of a half type}}
  %0 = cg.scan addf %x along 1 : tensor<4x8xf16>
  return
}

// -----

func.func @carries(%x: tensor<4x8xf32>, %c: tensor<4x1xf32>) {
  // expected-error @below {{needs a carry of its element type for each part}}
  %0 = cg.scan addf %x along 1 from %c : tensor<4x1xf32> every 4 : tensor<4x8xf32>
  return
}

// -----

func.func @long_sort(%x: tensor<4097xi64>) {
  // expected-error @below {{needs rows of 1 to 4096 elements}}
  %0 = cg.sort %x bytes 4 to 8 : tensor<4097xi64>
  return
}

// -----

func.func @bytes(%x: tensor<100xi32>) {
  // expected-error @below {{needs a range of its elements' bytes}}
  %0 = cg.sort %x bytes 4 to 8 : tensor<100xi32>
  return
}

// -----

func.func @summary(%x: tensor<2x100xi64>) {
  // expected-error @below {{it must sort by one byte}}
  %0, %1 = cg.sort %x bytes 4 to 6 : tensor<2x100xi64>, tensor<2x257xi32>
  return
}

// -----

func.func @heads(%q: tensor<1x4x9x60xf16>) {
  // expected-error @below {{whose last size is a multiple of 8 up to 256}}
  %0 = cg.scores %q, %q : tensor<1x4x9x60xf16>, tensor<1x4x9x60xf16> -> tensor<1x4x9x9xf32>
  return
}

// -----

func.func @main(%x: tensor<1x8x16xf16>, %w: tensor<1x32x8xf16>) {
  // expected-error @+1 {{has shapes that do not agree}}
  %0 = cg.gemm %x : tensor<1x8x16xf16> by %w : tensor<1x32x8xf16> -> tensor<1x8x8xf16>
  return
}

// -----

func.func @main(%x: tensor<1x8x16xf16>, %w: tensor<1x16x4xf16>) {
  // expected-error @+1 {{a constant multiple of 8 as columns}}
  %0 = cg.gemm %x : tensor<1x8x16xf16> by %w : tensor<1x16x4xf16> -> tensor<1x8x4xf16>
  return
}

// -----

func.func @main(%x: tensor<1x4x20x20xf16>, %f: tensor<12x12x4xf32>) {
  // expected-error @+1 {{with at most 128 taps}}
  %0 = cg.depthwise %x, %f strides [1, 1] padding [0, 0] dilations [1, 1]
      : tensor<1x4x20x20xf16>, tensor<12x12x4xf32> -> tensor<1x4x9x9xf16>
  return
}
