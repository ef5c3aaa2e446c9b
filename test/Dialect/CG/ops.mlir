// RUN: cg-opt %s --verify-roundtrip | FileCheck %s

cg.binary @scale parameters [4, 32] checks ["a.py:1:1: failed"] chip "sm_90" ptx "text"

// CHECK-LABEL: @commands
func.func @commands(%scalar: memref<f32, #cg.host>, %host: memref<8xf32, #cg.host>) {
  // CHECK: %[[POOL:.*]] = cg.pool : memref<512xi8>
  // CHECK: %[[A:.*]] = cg.slice %[[POOL]][256] : memref<512xi8> -> memref<8xf32>
  %pool = cg.pool : memref<512xi8>
  %a = cg.slice %pool[256] : memref<512xi8> -> memref<8xf32>
  %b = cg.alloc : memref<8xf32>
  // CHECK: cg.constant dense<1.000000e+00> : tensor<8xf32> as memref<8xf32>
  %ones = cg.constant dense<1.0> : tensor<8xf32> as memref<8xf32>
  // CHECK: cg.upload %{{.*}} to %[[A]]
  cg.upload %host to %a : memref<8xf32, #cg.host> to memref<8xf32>
  cg.capture {
  // CHECK: ^bb0(%[[MAIN:.*]]: !cg.stream):
  ^bb0(%main: !cg.stream):
    // CHECK: %[[SIDE:.*]] = cg.stream.fork %[[MAIN]]
    // CHECK: %[[COPY:.*]] = cg.copy on(%[[SIDE]])
    // CHECK: cg.launch on(%[[MAIN]]) after(%[[COPY]]) @scale grid [1] block [8]
    // CHECK-SAME: (value %{{.*}} : memref<f32, #cg.host>, read_write %[[A]] : memref<8xf32>)
    %side = cg.stream.fork %main
    %0 = cg.copy on(%side) %ones to %b : memref<8xf32> to memref<8xf32>
    %1 = cg.launch on(%main) after(%0) @scale grid [1] block [8]
        (value %scalar : memref<f32, #cg.host>, read_write %a : memref<8xf32>)
    // An event joins as well as a join does.
    // CHECK: %[[DONE:.*]] = cg.event.record %[[SIDE]]
    // CHECK: cg.event.wait %[[DONE]] on %[[MAIN]]
    %done = cg.event.record %side
    cg.event.wait %done on %main
  }
  // CHECK: cg.synchronize
  // CHECK: cg.read_back %[[A]] to
  cg.synchronize
  cg.read_back %a to %host : memref<8xf32> to memref<8xf32, #cg.host>
  cg.host {
    // CHECK: cg.fill 2.000000e+00 : f32 into
    %0 = cg.fill 2.0 : f32 into %scalar : memref<f32, #cg.host>
  }
  return
}

// CHECK-LABEL: @routines
func.func @routines(%x: tensor<1x4x8x8xf16>, %w: tensor<4x2x3x3xf16>) -> tensor<1x4x8x8xf16> {
  // CHECK: cg.convolution <strides = [1, 1], padding = [1, 1], dilations = [1, 1], groups = 2>
  %0 = cg.convolution <strides = [1, 1], padding = [1, 1], dilations = [1, 1], groups = 2> (%x, %w)
      : (tensor<1x4x8x8xf16>, tensor<4x2x3x3xf16>) -> tensor<1x4x8x8xf16>
  // CHECK: cg.attention <scale = 1.250000e-01 : f64, causal = true>
  %1 = cg.attention <scale = 0.125, causal = true> (%0, %0, %0)
      : (tensor<1x4x8x8xf16>, tensor<1x4x8x8xf16>, tensor<1x4x8x8xf16>) -> tensor<1x4x8x8xf16>
  return %1 : tensor<1x4x8x8xf16>
}
