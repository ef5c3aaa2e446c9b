"""Matmuls that read only the bytes they need: quantized weights, and those of chosen experts."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import cg_mlir
from eager import check, check_one_launch, strict

HALVES = [torch.float16, torch.bfloat16]
GROUP = 64


def interleave(*fields):
    return torch.stack(fields, -1).flatten(1)


def scale_groups(codes, scales):
    return (codes.unflatten(1, (-1, GROUP)) * scales[..., None]).flatten(1)


def shift_words(words):
    shifts = torch.arange(0, 32, 4, dtype=torch.int32, device=words.device)
    return ((words[..., None] >> shifts) & 15).flatten(1)


# Each has the dtype that is stored, the weights in one such element, and how they are unpacked.
FORMATS = {
    "int8": (torch.int8, 1, lambda w, dtype: w.to(dtype)),
    "uint8": (torch.uint8, 1, lambda w, dtype: w.to(dtype) - 128),
    "zero_point": (torch.int8, 1, lambda w, dtype: (w.int() - w[:, :1].int()).to(dtype)),
    "int4": (torch.uint8, 2, lambda w, dtype: interleave(w & 15, w >> 4).to(dtype) - 8),
    "signed_int4": (torch.int8, 2, lambda w, dtype: interleave(w >> 4, w << 4 >> 4).to(dtype)),
    "int4_with_integer_offset": (
        torch.uint8, 2, lambda w, dtype: (interleave(w >> 4, w & 15).to(torch.int8) - 8).to(dtype),
    ),
    "wrapping_offset": (torch.int8, 1, lambda w, dtype: (w - 8).to(dtype)),
    "int2": (
        torch.uint8, 4, lambda w, dtype: interleave(*(w >> n & 3 for n in (0, 2, 4, 6))).to(dtype),
    ),
    "int4_in_halves": (torch.uint8, 2, lambda w, dtype: torch.cat([w & 15, w >> 4], 1).to(dtype)),
    "int4_in_words": (torch.int32, 8, lambda w, dtype: shift_words(w).to(dtype)),
}  # fmt: skip


def make_layer(name, dtype, rows, columns, depth):
    stored, count, unpack = FORMATS[name]
    limits = torch.iinfo(stored)
    packed = torch.randint(limits.min, limits.max + 1, (columns, depth // count)).to(stored)

    def function(x, packed, scales):
        return F.linear(x, scale_groups(unpack(packed, x.dtype), scales))

    scales = (torch.rand(columns, depth // GROUP) / 64).to(dtype)
    return function, torch.randn(rows, depth).to(dtype), packed, scales


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", FORMATS)
def test_weights_are_unpacked_to_eagers_bits(device, name, dtype):
    function, _, *weights = make_layer(name, dtype, 64, 40, 128)
    rows = torch.eye(128, dtype=dtype, device=device)
    compiled, weights = strict(function), [each.to(device) for each in weights]
    for part in rows.chunk(2):
        check(function, part, *weights, compiled=compiled, atol=0, rtol=0)
    assert cg_mlir.explain(function, part, *weights).nodes == 1


@pytest.mark.parametrize("rows", [1, 3, 8, 9, 33])
@pytest.mark.parametrize("name", ["int8", "int4"])
def test_rows(compare, device, name, rows):
    columns, depth = (4104, 11008) if device == "cuda" else (24, 1088)
    assert compare(*make_layer(name, torch.bfloat16, rows, columns, depth)) == ["tile"]


@pytest.mark.parametrize("name", ["int8", "int4"])
def test_norm_and_gate_join_the_kernel(compare, device, name):
    columns, depth = (8192, 2048) if device == "cuda" else (32, 256)
    linear, *tensors = make_layer(name, torch.bfloat16, 1, columns, depth)

    def function(x, packed, scales, gain):
        gate, up = linear(F.rms_norm(x, [depth], gain, 1e-5), packed, scales).chunk(2, 1)
        return F.silu(gate) * up

    assert compare(function, *tensors, torch.randn(depth).bfloat16()) == ["tile"]


@pytest.mark.parametrize("rows", [1, 20])
def test_weights_that_are_stored_transposed_or_misaligned(compare, rows):
    def function(x, w):
        return x @ w[:, :48].to(x.dtype), F.linear(x, w[:48, 1:129].to(x.dtype))

    w = torch.randint(-128, 128, (128, 131), dtype=torch.int8)
    assert "matmul" not in compare(function, torch.randn(rows, 128).half(), w)


def make_torchao_layer(config, device):
    quantization = pytest.importorskip("torchao.quantization")
    layer = torch.nn.Linear(1024, 256, device=device, dtype=torch.bfloat16)
    quantization.quantize_(layer, config(quantization))
    return layer


@pytest.mark.parametrize(
    "config",
    [
        lambda q: q.Int8WeightOnlyConfig(version=2),
        lambda q: q.Float8WeightOnlyConfig(),
        lambda q: q.IntxWeightOnlyConfig(torch.int4, q.PerGroup(32)),
    ],
    ids=["int8", "float8", "intx"],
)
@pytest.mark.parametrize("rows", [1, 24])
def test_torchao(device, config, rows, monkeypatch):
    # torchao would turn on TF32 for the rest of the process.
    monkeypatch.setattr(torch, "set_float32_matmul_precision", lambda _precision: None)
    layer, x = make_torchao_layer(config, device), torch.randn(rows, 1024, device=device).bfloat16()
    assert_close(strict(layer)(x), layer(x), atol=2e-2, rtol=2e-2)
    assert cg_mlir.explain(layer, x).nodes == 1


def test_int4_in_pytorchs_own_packing_is_recorded(cuda):
    codes = torch.randint(256, (256, 512), dtype=torch.uint8, device=cuda)
    packed = torch._convert_weight_to_int4pack(codes, 8)
    scales = torch.rand(8, 256, 2, device=cuda).bfloat16()
    check_one_launch(
        lambda x: torch._weight_int4pack_mm(x * 2, packed, 128, scales).relu(),
        lambda: [torch.randn(3, 1024, device=cuda).bfloat16()],
    )


@pytest.mark.parametrize("is_transposed", [False, True])
def test_few_tokens_read_only_their_experts(compare, is_transposed):
    def function(x, weights, chosen):
        weights = weights[chosen].mT if is_transposed else weights[chosen]
        gate, up = (x[:, None] @ weights).chunk(2, 2)
        return F.silu(gate) * up

    tensors = torch.randn(3, 128).bfloat16(), torch.randn(5, 128, 128).bfloat16()
    assert compare(function, *tensors, torch.tensor([4, -4, 4]))[-1:] == ["gemv"]
    assert cg_mlir.explain(function, *tensors, torch.tensor([0, 1, 2])).pool_size < 1024


def test_expert_that_does_not_exist_fails_the_call(device):
    compiled = strict(lambda x, weights, chosen: x[:, None] @ weights[chosen], recover=True)
    tensors = torch.randn(2, 128, device=device), torch.randn(5, 128, 128, device=device)
    with pytest.raises(cg_mlir.CheckFailedError, match="out of range for dimension 0 of size 5"):
        (compiled(*tensors, torch.tensor([1, 5], device=device)), cg_mlir.synchronize())


@pytest.mark.parametrize("rows", [2, 4, 200])
def test_grouped_matmul(device, rows):
    weights = torch.randn(8, 256, 128, device=device).bfloat16() / 8

    def make_arguments():
        counts = torch.randint(8, (rows,), device=device).bincount(minlength=8)
        return [torch.randn(rows, 128, device=device).bfloat16(), counts.cumsum(0).int()]

    check_one_launch(
        lambda x, ends: F.grouped_mm(x, weights.mT, offs=ends).relu(),
        make_arguments,
        atol=2e-2,
        rtol=2e-2,
    )
