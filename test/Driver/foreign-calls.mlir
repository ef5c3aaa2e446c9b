// RUN: cg-opt %s --cg-pipeline -o %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: cg-translate --cg-to-dot %t.mlir | FileCheck %s --check-prefix=DOT
// RUN: not cg-translate --cg-to-cpp %t.mlir 2>&1 | FileCheck %s --check-prefix=CPP

!t = tensor<1024xf32>

// One pool serves both graphs and the call between them. The cache is updated where it lies, and the
// call that only has effects is kept, in its order.
// CHECK: func.func @main(%[[X:[^:]*]]: {{.*}}, %[[CACHE:[^:]*]]: {{.*}}, %{{.*}} {cg.output
// CHECK: cg.pool
// CHECK-NOT: cg.pool
// CHECK: cg.capture
// CHECK: %[[EXP:.*]] = cg.launch
// CHECK: %[[SMOOTH:.*]] = cg.recorded_call after(%[[EXP]]) 0 "smooth"(read
// CHECK: cg.recorded_call after(%[[SMOOTH]]) 1 "store"(read_write %[[CACHE]]
// CHECK: cg.direct_call 2 "log"(read
// CHECK: cg.capture
// CHECK: cg.launch
// CHECK-NOT: cg.copy

// DOT: smooth{{.*}}style=rounded
// DOT: store{{.*}}style=rounded
// DOT: log{{.*}}style=rounded

// CPP: foreign-calls.mlir{{.*}}: emitted C++ cannot make the foreign call smooth
func.func @main(%x: !t, %cache: !t) -> !t {
  %0 = math.exp %x : !t
  %1, %first = cg.call capturable 0 "smooth"(%0) : (!t) -> !t
  %2, %second = cg.call capturable 1 "store"(%cache, %1) after(%first)
      {updates = array<i64: 0>} : (!t, !t) -> !t
  %third = cg.call 2 "log"(%1) after(%second) : (!t) -> ()
  %3 = arith.addf %1, %2 : !t
  cg.update %cache with %2 : !t
  return %3 : !t
}
