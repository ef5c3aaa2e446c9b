// RUN: cg-opt %s --cg-import-linalg --cg-raise-attention | FileCheck %s

// The same program, with a softmax that is not over the keys, or a result that stays in f32.
// RUN: sed 's/over \[2\]/over [1]/' %s | cg-opt --cg-import-linalg --cg-raise-attention \
// RUN:   | FileCheck %s --check-prefix=KEPT
// RUN: sed 's/%%rounded, %%rounded/%%rounded, %%mixed/; s/!half, !half/!half, !wide/' %s \
// RUN:   | cg-opt --cg-import-linalg --cg-raise-attention | FileCheck %s --check-prefix=KEPT

// CHECK-NOT: cg.matmul
// CHECK: cg.attention <scale = 5.000000e-01 : f64>
// CHECK-SAME: -> tensor<1x2x8x8xbf16>
// CHECK-NOT: cg.matmul

// KEPT-NOT: cg.attention
// KEPT-COUNT-2: cg.matmul

!half = tensor<2x8x8xbf16>
!wide = tensor<2x8x8xf32>
#row = affine_map<(h, s, t) -> (h, s)>

func.func @attention(%x: !half) -> (!half, !half) {
  %zeros = arith.constant dense<0.0> : !wide
  %scale = arith.constant dense<0.5> : !wide
  %q = linalg.copy ins(%x : !half) outs(%zeros : !wide) -> !wide
  %keys = cg.view %q by affine_map<(h, d, t) -> (h, t, d)> : !wide -> !wide
  %product = cg.matmul <> (%q, %keys) : (!wide, !wide) -> !wide
  %scores = linalg.mul ins(%product, %scale : !wide, !wide) outs(%zeros : !wide) -> !wide
  %max = cg.reduce maximumf %scores over [2] : !wide -> tensor<2x8xf32>
  %maxima = cg.view %max by #row : tensor<2x8xf32> -> !wide
  %shifted = linalg.sub ins(%scores, %maxima : !wide, !wide) outs(%zeros : !wide) -> !wide
  %weights = linalg.exp ins(%shifted : !wide) outs(%zeros : !wide) -> !wide
  %sum = cg.reduce addf %weights over [2] : !wide -> tensor<2x8xf32>
  %sums = cg.view %sum by #row : tensor<2x8xf32> -> !wide
  %softmax = linalg.div ins(%weights, %sums : !wide, !wide) outs(%zeros : !wide) -> !wide
  %mixed = cg.matmul <> (%softmax, %q) : (!wide, !wide) -> !wide
  %rounded = linalg.copy ins(%mixed : !wide) outs(%x : !half) -> !half
  return %rounded, %rounded : !half, !half
}
