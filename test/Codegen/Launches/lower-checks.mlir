// RUN: cg-opt %s --cg-lower-checks | FileCheck %s

// CHECK: gpu.func @guarded(%{{.*}}: memref<4xi32>, %{{.*}}: i1, %[[STATUS:.*]]: memref<1xi32>
// CHECK-SAME: cg.checks = ["model.py:7:3: must hold"]
// CHECK: cf.cond_br %{{.*}}, ^[[PASSED:.*]], ^[[FAILED:.*]]
// CHECK: ^[[PASSED]]:
// CHECK-NEXT: memref.store
// CHECK: ^[[FAILED]]:
// CHECK: memref.store %{{.*}}, %[[STATUS]]
// CHECK-NEXT: gpu.return
gpu.module @m {
  gpu.func @guarded(%a: memref<4xi32>, %flag: i1) kernel {
    %i = gpu.thread_id x
    %0 = arith.constant 0 : i32
    cf.assert %flag, "must hold" loc("model.py":7:3)
    memref.store %0, %a[%i] : memref<4xi32>
    gpu.return
  }

  // CHECK: gpu.func @continuing
  // CHECK: cf.cond_br %{{.*}}, ^[[AFTER:.*]], ^[[FAILED:.*]]
  // CHECK: ^[[FAILED]]:
  // CHECK: memref.store
  // CHECK-NEXT: cf.br ^[[AFTER]]
  gpu.func @continuing(%flag: i1) kernel {
    cf.assert %flag, "must hold" {cg.continues}
    gpu.return
  }
}
