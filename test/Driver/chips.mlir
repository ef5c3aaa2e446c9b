// RUN: cg-opt %s --cg-phase-placed | FileCheck %s --check-prefix=LARGE
// RUN: cg-opt %s --cg-phase-placed=chip=sm_87 | FileCheck %s --check-prefix=SMALL
// RUN: cg-opt %s --cg-phase-placed="chip=sm_90 multiprocessors=16" | FileCheck %s --check-prefix=SMALL

// These rows fill a GPU of 16 multiprocessors, and are split to fill an H100.
// LARGE-COUNT-2: cg.reduce
// SMALL: cg.reduce
// SMALL-NOT: cg.reduce
func.func @main(%x: tensor<100x262144xf32>) -> tensor<100xf32> {
  %0 = cg.reduce addf %x over [1] : tensor<100x262144xf32> -> tensor<100xf32>
  return %0 : tensor<100xf32>
}
