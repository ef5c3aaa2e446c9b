"""torch-mlir's torch dialect, both as imported (`raw`) and after its own lowering (`torch`)."""

import numpy as np
import pytest
import torch
import torchvision
from torch.utils._pytree import tree_leaves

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


def scatter_reducing(reduce, include_self):
    index = torch.tensor([[0, 0, 3, 1, 0, 3]] * 4)
    return lambda x: x.scatter_reduce(1, index, x * 3 - 1, reduce, include_self=include_self)


def as_complex(x):
    return torch.complex(x[:, :3], x[:, 3:6])


COMPOSITES = {
    **{
        f"scatter_{reduce}_{include_self}": scatter_reducing(reduce, include_self)
        for reduce in ("sum", "prod", "mean", "amax", "amin")
        for include_self in (False, True)
    },
    "windows": lambda x: (x.unfold(1, 3, 2), x.diagonal_scatter(x[0, :4] + 9, -1)),
    "closeness": lambda x: (x.isclose(x.round(), atol=0.2), (1 / x.round()).isfinite()),
    "norm": lambda x: torch.linalg.norm(x, dim=1),
    "nearest": lambda x: torch.nn.functional.interpolate(x[None, None], (8, 3)),
    "complex_arithmetic": lambda x: (
        (z := as_complex(x)) * z.exp() / (z.flip(0) + 2) - x[:, :3]
    ).sum(0),
    "complex_matmul": lambda x: torch.view_as_real((z := as_complex(x)) @ z.T),
    "complex_parts": lambda x: ((z := torch.polar(x.abs(), x)).abs(), z.real, z.imag),
    "fourier": lambda x: (torch.fft.rfft(x, 10, 0, "ortho"), torch.fft.ifft(as_complex(x))),
}


@pytest.mark.parametrize("name", COMPOSITES)
def test_composite(run, name):
    x, function = torch.randn(5, 7), COMPOSITES[name]
    got = run.load(run.export(Function(function), [x], output_type="torch"))(x)
    want = tree_leaves(function(x))
    torch.testing.assert_close(list(map(torch.from_numpy, got)), want, atol=1e-4, rtol=1e-4)


def test_quantization(run):
    from torch.ao.quantization.fx._decomposed import quantized_decomposed_lib  # noqa: F401

    def function(x, scales, zeros):
        ops, each = torch.ops.quantized_decomposed, (scales, zeros, 1, -128, 127, torch.int8)
        whole = 0.01, 130, 0, 255, torch.uint8
        levels = ops.quantize_per_tensor(x, *whole), ops.quantize_per_channel(x, *each)
        values = (
            ops.dequantize_per_tensor(levels[0], *whole),
            ops.dequantize_per_channel(levels[1], *each),
        )
        return *levels, *values

    inputs = [torch.randn(50, 7), torch.rand(7) / 20 + 0.005, torch.arange(7) - 3]
    got = run.load(run.export(Function(function), inputs, output_type="torch"))(*inputs)
    torch.testing.assert_close(tuple(map(torch.from_numpy, got)), function(*inputs))


def test_random_numbers_differ_between_draws_and_calls(run):
    def function(x, weights):
        return (
            torch.rand_like(x),
            torch.randn_like(x),
            torch.rand_like(x),
            weights.multinomial(20000, True),
        )

    inputs = [torch.zeros(20000), torch.tensor([1.0, 0, 3])]
    call = run.load(run.export(Function(function), inputs, output_type="torch"))
    (first, normal, second, categories), (later, *_) = call(*inputs), call(*inputs)
    moments = first.mean(), first.var(), normal.mean(), normal.std(), (categories == 2).mean()
    np.testing.assert_allclose(moments, [0.5, 1 / 12, 0, 1, 0.75], atol=0.02)
    assert set(categories) == {0, 2}
    assert np.abs(np.corrcoef([first, second, later]) - np.eye(3)).max() < 0.03
