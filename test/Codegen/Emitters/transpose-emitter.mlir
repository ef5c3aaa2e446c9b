// RUN: cg-opt %s --cg-emit-kernels | FileCheck %s

// CHECK-LABEL: gpu.func @transpose
// CHECK-SAME: memref<4224xf16, #gpu.address_space<workgroup>>
// CHECK-SAME: cg.emitter = "transpose"
// CHECK: vector.load %arg0{{.*}} {alignment = 16 : i64} {{.*}} vector<8xf16>
// CHECK: gpu.barrier
// CHECK-NOT: load %arg0
// CHECK: vector.store %{{.*}}, %arg1{{.*}} {alignment = 16 : i64} {{.*}} vector<8xf16>
cg.kernel @transpose buffers [memref<1024x1024xf16, strided<[1, 1024]>>, memref<1024x1024xf16>]
    alignments [16, 16] {
^bb0(%x: tensor<1024x1024xf16>):
  cg.yield %x : tensor<1024x1024xf16>
}

// Tiles would be mostly empty here.
// CHECK-LABEL: gpu.func @too_small
// CHECK-SAME: cg.emitter = "loop"
cg.kernel @too_small buffers [memref<4x4xf16, strided<[1, 4]>>, memref<4x4xf16>] alignments [16, 16] {
^bb0(%x: tensor<4x4xf16>):
  cg.yield %x : tensor<4x4xf16>
}
