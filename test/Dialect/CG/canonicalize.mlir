// RUN: cg-opt %s --canonicalize --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: @reshapes_cancel
// CHECK-NEXT: return %arg0
func.func @reshapes_cancel(%x: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %0 = cg.view %x by affine_map<(i) -> (i floordiv 12, (i floordiv 4) mod 3, i mod 4)>
      : tensor<2x3x4xf32> -> tensor<24xf32>
  %1 = cg.view %0 by affine_map<(i, j, k) -> (i * 12 + j * 4 + k)>
      : tensor<24xf32> -> tensor<2x3x4xf32>
  return %1 : tensor<2x3x4xf32>
}

// CHECK-LABEL: @transfers_cancel
// CHECK-NEXT: return %arg0
func.func @transfers_cancel(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = cg.to_host %x : tensor<4xf32>
  %1 = cg.to_device %0 : tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: @broadcast_weight
// CHECK: cg.matmul {{.*}} (tensor<1x12x8xf32>, tensor<1x8x2xf32>) -> tensor<1x12x2xf32>
func.func @broadcast_weight(%x: tensor<3x4x8xf32>, %w: tensor<8x2xf32>) -> tensor<3x4x2xf32> {
  %0 = cg.view %w by affine_map<(b, k, n) -> (k, n)> : tensor<8x2xf32> -> tensor<3x8x2xf32>
  %1 = cg.matmul <> (%x, %0) : (tensor<3x4x8xf32>, tensor<3x8x2xf32>) -> tensor<3x4x2xf32>
  return %1 : tensor<3x4x2xf32>
}

// CHECK-LABEL: @commands
// CHECK-NEXT: cg.slice %arg0[24] : memref<16xf32> -> memref<2xf32>
// CHECK-NEXT: cg.capture
// CHECK-NEXT: ^bb0
// CHECK-NEXT: %[[FIRST:.*]] = cg.fill
// CHECK-NEXT: cg.fill after(%[[FIRST]]) 1
// CHECK-NEXT: }
// CHECK-NEXT: return
func.func @commands(%a: memref<16xf32>) {
  %outer = cg.slice %a[16] : memref<16xf32> -> memref<8xf32>
  %inner = cg.slice %outer[8] : memref<8xf32> -> memref<2xf32>
  cg.capture {
  ^bb0(%main: !cg.stream):
    %0 = cg.fill 0.0 : f32 into %inner : memref<2xf32>
    %event = cg.event.record %main
    cg.event.wait %event on %main
    cg.stream.join %main into %main
    %1 = cg.fill after(%0, %0) 1.0 : f32 into %inner : memref<2xf32>
  }
  cg.capture {
  }
  return
}
