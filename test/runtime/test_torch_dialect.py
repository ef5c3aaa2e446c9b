"""torch-mlir's torch dialect, both as imported (`raw`) and after its own lowering (`torch`)."""

import numpy as np
import pytest
import torch
import torchvision

from cg_mlir import CompileError
from support import Function, relative_error
from test_models import Logits, with_random_statistics

STAGES = ["raw", "torch"]


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("name", ["gpt2", "resnet"])
def test_model(run, name, stage):
    if name == "gpt2":
        sizes = {"n_layer": 1, "n_embd": 16, "n_head": 2, "vocab_size": 50, "n_positions": 8}
        model, x = Logits(**sizes, attn_implementation="eager"), torch.randint(50, (2, 8))
    else:
        model = torchvision.models.resnet18()
        model = torch.nn.Sequential(*list(model.children())[:5], model.avgpool, torch.nn.Flatten())
        model, x = with_random_statistics(model), torch.randn(1, 3, 20, 20)
    (got,) = run.load(run.export(model.eval(), [x], output_type=stage))(x)
    assert relative_error(got, model(x)) < 1e-5
    assert run.program.stats.launches == 1


def write_slice(x):
    x = x.clone()
    x[1:, ::2] = 0
    return x


CASES = {
    "views": lambda x: (
        x.T[1:, ::2] + 1,
        x.diagonal(1),
        x[-1],
        *x.split([2, 5], 1),
        x[None].expand(2, 5, 7) * 2,
    ),
    "write": write_slice,
    "sum_as_f64": lambda x: x.sum(dtype=torch.float64),
    "unsigned": lambda x: ((x.abs() * 50 + 100).byte() > 127).float(),
    "sort": lambda x: x.topk(2)[:],
    "number": lambda x: x * x.argmax().item(),
    "loop": lambda x: torch.while_loop(
        lambda x, _: x.abs().sum() < 500, lambda x, y: (x * 2, x + y), (x, -x)
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_op(run, name):
    run.check(CASES[name], torch.randn(5, 7), output_type="torch")


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: torch._int_mm(x, x.T), torch.full((24, 8), 100, dtype=torch.int8)),
        (lambda x: x.to(torch.uint8), torch.tensor([200.0, 255])),
        (lambda x: x // 3, torch.tensor([200, 255], dtype=torch.uint8)),
        (torch.nn.functional.normalize, torch.tensor([[3.0, 4]])),
    ],
    ids=["int8_matmul", "to_uint8", "uint8_input", "vector_norm"],
)
def test_result_has_the_type_of_the_signature(run, function, x):
    (got,) = run.load(run.export(Function(function), [x], output_type="torch"))(x)
    torch.testing.assert_close(torch.from_numpy(got), function(x))


def test_branch(run):
    run.load("""
      func.func @forward(%x: !torch.vtensor<[2],ui8>, %n: !torch.int) -> !torch.vtensor<[2],ui8> {
        %int3 = torch.constant.int 3
        %is_large = torch.aten.gt.int %n, %int3 : !torch.int, !torch.int -> !torch.bool
        %y = torch.prim.If %is_large -> (!torch.vtensor<[2],ui8>) {
          %0 = torch.aten.clamp_max %x, %n
              : !torch.vtensor<[2],ui8>, !torch.int -> !torch.vtensor<[2],ui8>
          torch.prim.If.yield %0 : !torch.vtensor<[2],ui8>
        } else {
          torch.prim.If.yield %x : !torch.vtensor<[2],ui8>
        }
        return %y : !torch.vtensor<[2],ui8>
      }""")
    for n, want in [(3, [200, 1]), (9, [9, 1])]:
        assert list(run(np.uint8([200, 1]), np.int64(n))[0].view(np.uint8)) == want


def test_tensor_from_the_cpu_stays_in_the_graph(run):
    run.load("""
      func.func @main(%x: !torch.vtensor<[2],f32>, %scale: !torch.vtensor<[],f32>)
          -> (!torch.vtensor<[2],f32>, !torch.vtensor<[2],f32>) {
        %none = torch.constant.none
        %false = torch.constant.bool false
        %cpu = torch.constant.device "cpu"
        %gpu = torch.constant.device "cuda:0"
        torch.aten._assert_tensor_metadata %scale, %none, %none, %none, %cpu, %none
            : !torch.vtensor<[],f32>, !torch.none, !torch.none, !torch.none,
              !torch.Device, !torch.none
        %0 = torch.operator "torch.prims.device_put"(%scale, %gpu, %false)
            : (!torch.vtensor<[],f32>, !torch.Device, !torch.bool) -> !torch.vtensor<[],f32>
        %1 = torch.aten.mul.Tensor %x, %0
            : !torch.vtensor<[2],f32>, !torch.vtensor<[],f32> -> !torch.vtensor<[2],f32>
        %2 = torch.aten.cpu %1 : !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
        return %1, %2 : !torch.vtensor<[2],f32>, !torch.vtensor<[2],f32>
      }""")
    np.testing.assert_array_equal(run(np.float32([1, 2]), np.float32(3)), [[3, 6], [3, 6]])
    assert [each.on_host for each in run.info.bindings[:4]] == [0, 1, 0, 1]
    assert (run.info.graph_count, run.info.node_count) == (1, 1)


def test_op_outside_the_set_is_named(run):
    text = run.export(Function(torch.linalg.det), [torch.randn(3, 3)], output_type="torch")
    with pytest.raises(CompileError, match=r"mlir:3:.*'linalg_det'.*\"linalg-on-tensors\" instead"):
        run.load(text)


def test_unknown_ranks_need_linalg(run):
    text = "func.func @main(%x: !torch.vtensor<*,f32>) { return }"
    with pytest.raises(CompileError, match=r"only with known ranks.*\"linalg-on-tensors\" instead"):
        run.load(text)
