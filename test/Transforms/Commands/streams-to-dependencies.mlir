// RUN: cg-opt %s --cg-streams-to-dependencies \
// RUN:   | FileCheck %s --implicit-check-not=cg.stream --implicit-check-not=cg.event

// CHECK-LABEL: @diamond
// CHECK: %[[A:.*]] = cg.fill 0 : i32
// CHECK-NEXT: %[[B:.*]] = cg.fill after(%[[A]]) 1 : i32
// CHECK-NEXT: %[[C:.*]] = cg.fill after(%[[B]]) 2 : i32
// The event was recorded before the command above.
// CHECK-NEXT: %[[D:.*]] = cg.fill after(%[[A]], %[[B]]) 3 : i32
// CHECK-NEXT: cg.fill after(%[[D]], %[[C]]) 4 : i32
func.func @diamond(%a: memref<1xi32>) {
  %caller = cg.stream.current
  %before = cg.event.record %caller
  cg.capture {
  ^bb0(%main: !cg.stream):
    %0 = cg.fill on(%main) 0 : i32 into %a : memref<1xi32>
    %side = cg.stream.fork %main
    %1 = cg.fill on(%side) 1 : i32 into %a : memref<1xi32>
    %event = cg.event.record %side
    %2 = cg.fill on(%side) 2 : i32 into %a : memref<1xi32>
    cg.event.wait %event on %main
    %3 = cg.fill on(%main) 3 : i32 into %a : memref<1xi32>
    cg.stream.join %side into %main
    %4 = cg.fill on(%main) 4 : i32 into %a : memref<1xi32>
  }
  return
}
