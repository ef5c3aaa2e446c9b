// RUN: cg-opt %s --cg-import-torch | FileCheck %s
// RUN: cg-opt %s --cg-phase-tensors --cg-phase-placed | FileCheck %s --check-prefix=PLACED

// A constant that is made on the CPU and then moved becomes an immediate, with no transfer.
// CHECK-LABEL: func.func @main(%arg0: tensor<2x3xf32>, %arg1: tensor<i1>) -> tensor<3xf32>
// CHECK: %[[MADE:.*]] = aten.call host "full"([], 2, none, none, "cpu", none)
// CHECK: %[[MOVED:.*]] = aten.call "clone"(%[[MADE]], "cuda", none, false, false)
// CHECK: aten.call "unbind.int"(%{{.*}}, 0) : (tensor<2x3xf32>) -> (tensor<3xf32>, tensor<3xf32>)
// CHECK: scf.while
// CHECK: scf.if
// PLACED-LABEL: func.func @main
// PLACED-NOT: {{cg.to_device|cg.parameter|cg.stage|cg.host}}
// PLACED: cg.while
func.func @main(%x: !torch.vtensor<[2,3],f32>, %flag: !torch.bool) -> !torch.vtensor<[3],f32> {
  %none = torch.constant.none
  %false = torch.constant.bool false
  %true = torch.constant.bool true
  %int0 = torch.constant.int 0
  %int2 = torch.constant.int 2
  %half = torch.constant.float 5.000000e-01
  %cpu = torch.constant.device "cpu"
  %gpu = torch.constant.device "cuda"
  %sizes = torch.prim.ListConstruct : () -> !torch.list<int>
  %0 = torch.aten.full %sizes, %int2, %none, %none, %cpu, %none
      : !torch.list<int>, !torch.int, !torch.none, !torch.none, !torch.Device, !torch.none
      -> !torch.vtensor<[],f32>
  %1 = torch.aten.to.prim_Device %0, %gpu, %none, %false, %false
      : !torch.vtensor<[],f32>, !torch.Device, !torch.none, !torch.bool, !torch.bool
      -> !torch.vtensor<[],f32>
  %2 = torch.aten.mul.Tensor %x, %1
      : !torch.vtensor<[2,3],f32>, !torch.vtensor<[],f32> -> !torch.vtensor<[2,3],f32>
  %rows = torch.aten.unbind.int %2, %int0 : !torch.vtensor<[2,3],f32>, !torch.int -> !torch.list<vtensor>
  %row:2 = torch.prim.ListUnpack %rows
      : !torch.list<vtensor> -> !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32>
  %weights = torch.vtensor.literal(dense<[1, 2, 3]> : tensor<3xsi64>) : !torch.vtensor<[3],si64>
  %3 = torch.prim.Loop %int2, %true, init(%row#0) {
  ^bb0(%trip: !torch.int, %sum: !torch.vtensor<[3],f32>):
    %next = torch.prim.If %flag -> (!torch.vtensor<[3],f32>) {
      %4 = torch.aten.add.Tensor %sum, %weights, %half
          : !torch.vtensor<[3],f32>, !torch.vtensor<[3],si64>, !torch.float -> !torch.vtensor<[3],f32>
      torch.prim.If.yield %4 : !torch.vtensor<[3],f32>
    } else {
      torch.prim.If.yield %row#1 : !torch.vtensor<[3],f32>
    }
    torch.prim.Loop.condition %true, iter(%next : !torch.vtensor<[3],f32>)
  } : (!torch.int, !torch.bool, !torch.vtensor<[3],f32>) -> !torch.vtensor<[3],f32>
  torch.runtime.assert %flag, "the flag is clear"
  return %3 : !torch.vtensor<[3],f32>
}
