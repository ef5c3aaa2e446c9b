// RUN: cg-opt %s --cg-emit-kernels | FileCheck %s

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

// CHECK-LABEL: gpu.func @row
// CHECK-SAME: cg.emitter = "row"
// CHECK-NOT: scf.for
// CHECK: vector.load {{.*}} vector<4xf32>
// CHECK-COUNT-5: gpu.shuffle xor
// CHECK: gpu.barrier
cg.kernel @row buffers [memref<4096x1024xf32>, memref<4096xf32>] alignments [16, 16] {
^bb0(%x: tensor<4096x1024xf32>):
  %0 = cg.reduce addf %x over [1] : tensor<4096x1024xf32> -> tensor<4096xf32>
  cg.yield %0 : tensor<4096xf32>
}

// The same reduction runs across memory when its input is transposed.
// CHECK-LABEL: gpu.func @column
// CHECK-SAME: cg.emitter = "column"
// CHECK: scf.for
// CHECK: vector.load {{.*}} vector<4xf32>
cg.kernel @column buffers [memref<4096x1024xf32, strided<[1, 4096]>>, memref<4096xf32>]
    alignments [16, 16] {
^bb0(%x: tensor<4096x1024xf32>):
  %0 = cg.reduce addf %x over [1] : tensor<4096x1024xf32> -> tensor<4096xf32>
  cg.yield %0 : tensor<4096xf32>
}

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
