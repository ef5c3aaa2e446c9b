// RUN: cg-opt %s --cg-compile-kernels=chip=sm_90 | FileCheck %s --implicit-check-not=gpu.module
// RUN: cg-opt %s --cg-compile-kernels --mlir-print-ir-after-all -o %t 2>&1 \
// RUN:   | FileCheck %s --check-prefix=NVVM
// RUN: not cg-opt %s --cg-compile-kernels=chip=sm_75 2>&1 | FileCheck %s --check-prefix=OLD
// RUN: cg-opt %s --cg-compile-kernels=chip=sm_95 | FileCheck %s --check-prefix=UNKNOWN

// A chip that LLVM does not know gets the PTX of the nearest older one.
// UNKNOWN: .target sm_90

// NVVM: nvvm.read.ptx.sreg.tid.x
// NVVM: llvm.call @__nv_sqrtf
// OLD: error: unknown chip 'sm_75'

gpu.module @m {
  gpu.func @"square root"(%a: memref<4xf32>) kernel {
    %i = gpu.thread_id x
    %0 = memref.load %a[%i] : memref<4xf32>
    %1 = math.sqrt %0 : f32
    memref.store %1, %a[%i] : memref<4xf32>
    gpu.return
  }
}

// CHECK: cg.launch @square_root grid [1] block [4]
// CHECK: cg.binary @square_root parameters [16] chip "sm_90"
// CHECK-SAME: .target sm_90{{.*}}.entry square_root({{.*}}sqrt.rn.f32
// CHECK-SAME: host "\7FELF
func.func @main(%a: memref<4xf32>) {
  cg.capture {
    %0 = cg.launch @m::@"square root" grid [1] block [4] (read_write %a : memref<4xf32>)
  }
  return
}
