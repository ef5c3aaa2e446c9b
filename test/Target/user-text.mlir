// RUN: cg-opt %s --cg-pipeline -o %t
// RUN: cg-translate %t --cg-to-cpp | FileCheck %s --check-prefix=CPP
// RUN: cg-translate %t --cg-to-dot | FileCheck %s --check-prefix=DOT

// CPP: The function "a\"b\n#error" as CUDA graphs.
// CPP: // "x&lt;\"];\\N\n.py:1:2"

// DOT: digraph "a\"b\n#error" {
// DOT: n0_0 [label="Fill\nx&amp;lt;\"];\\N\n.py:1:2"];
// DOT: n0_0 -> n0_1;
func.func @"a\"b\n#error"(%a: memref<4xi32> {cg.output}) {
  cg.capture {
    %0 = cg.fill 0 : i32 into %a : memref<4xi32> loc("x&lt;\"];\\N\n.py":1:2)
    %1 = cg.fill after(%0) 1 : i32 into %a : memref<4xi32>
  }
  return
}
