// RUN: cg-opt %s --cg-pipeline="dump=%t" -o /dev/null && FileCheck %s < %t/5-kernels.mlir

#n = #cg.symbol<"n", 1 to 4096>
!heads = tensor<2x4x?x32xf16, #cg.sizes<#n>>

// Attention on symbolic sizes is one kernel. Its loop over the keys has one barrier, and both of
// its matmuls read their tiles from shared memory.
// CHECK-LABEL: gpu.func @fused_attend
// CHECK-SAME: cg.emitter = "attention"
// CHECK: gpu.barrier
// CHECK: llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.b16
// CHECK: llvm.nvvm.mma.m16n8k16
// CHECK: ex2
// CHECK: llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.trans.b16
// CHECK: llvm.nvvm.mma.m16n8k16
// CHECK-NOT: gpu.barrier
// CHECK-NOT: gpu.func
func.func @main(%q: !heads, %k: !heads, %v: !heads) -> !heads {
  %0 = cg.attention <scale = 0.25, causal = true> (%q, %k, %v) : (!heads, !heads, !heads) -> !heads
  return %0 : !heads
}
