// RUN: cg-opt %s --cg-emit-kernels | FileCheck %s
// RUN: cg-opt %s --cg-emit-kernels=multiprocessors=16 | FileCheck %s --check-prefix=SMALL-GPU

// CHECK-LABEL: gpu.func @loop
// CHECK-SAME: cg.emitter = "loop"
// CHECK: vector.load {{.*}} {alignment = 16 : i64} : memref<1048579xbf16>, vector<8xbf16>
// CHECK: vector.store {{.*}} {alignment = 16 : i64}
// The last three elements are scalar.
// CHECK: memref.load
// CHECK: memref.store
cg.kernel @loop buffers [memref<1048579xbf16>, memref<1048579xbf16>] alignments [16, 16] {
^bb0(%x: tensor<1048579xbf16>):
  cg.yield %x : tensor<1048579xbf16>
}

// A small kernel spreads over more threads.
// CHECK-LABEL: gpu.func @small
// CHECK: vector.load {{.*}} vector<2xbf16>
cg.kernel @small buffers [memref<1024xbf16>, memref<1024xbf16>] alignments [16, 16] {
^bb0(%x: tensor<1024xbf16>):
  cg.yield %x : tensor<1024xbf16>
}

// CHECK-LABEL: gpu.func @beyond_32_bits
// CHECK: arith.muli {{.*}} : i64
// CHECK: vector.load {{.*}} vector<16xi8>
cg.kernel @beyond_32_bits buffers [memref<4294967296xi8>, memref<4294967296xi8>] alignments [16, 16] {
^bb0(%x: tensor<4294967296xi8>):
  cg.yield %x : tensor<4294967296xi8>
}

// This size needs narrow vectors to fill an H100, and fills a small GPU with wide ones.
// CHECK-LABEL: gpu.func @medium
// CHECK: vector.load {{.*}} vector<2xbf16>
// SMALL-GPU-LABEL: gpu.func @medium
// SMALL-GPU: vector.load {{.*}} vector<8xbf16>
cg.kernel @medium buffers [memref<65536xbf16>, memref<65536xbf16>] alignments [16, 16] {
^bb0(%x: tensor<65536xbf16>):
  cg.yield %x : tensor<65536xbf16>
}
