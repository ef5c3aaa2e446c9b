"""A plan fixes its workspace before any library is asked, so real sizes must find an algorithm."""

import pytest
import torch
import torch.nn.functional as F

TYPES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}


def type_of(tensor):
    return f"tensor<{'x'.join(map(str, tensor.shape))}x{TYPES[tensor.dtype]}>"


def check(runner, op, function, shapes, dtype, tf32=False):
    inputs = [torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes]
    exact = function(*(tensor.double() for tensor in inputs))
    result = torch.empty(exact.shape, dtype=dtype, device="cuda")
    names = [f"%x{number}" for number in range(len(inputs))]
    arguments = ", ".join(f"{name}: {type_of(x)}" for name, x in zip(names, inputs, strict=True))
    text = f"""func.func @main({arguments}) -> {type_of(result)} {{
      %0 = {op} ({", ".join(names)}) : ({", ".join(map(type_of, inputs))}) -> {type_of(result)}
      return %0 : {type_of(result)}
    }}"""
    program = runner.load(
        text, f"tf32={str(tf32).lower()} products=false alternatives=library-decoding"
    ).program
    assert runner.info.cublas_node_count + runner.info.cudnn_node_count == 1
    limit = 1e-3 if tf32 else max(torch.finfo(dtype).eps, 1e-5)
    # The library's first choice, and then the fastest of its own and the generated kernels.
    fastest = runner.load(text, f"tf32={str(tf32).lower()}").program
    fastest.tune()
    for each in (program, fastest):
        each.launch([tensor.data_ptr() for tensor in [*inputs, result.fill_(torch.nan)]])
        assert (result - exact).norm() / exact.norm() < limit


# Input channels, output channels, image side, filter side, stride, groups.
CONVOLUTIONS = [
    (3, 64, 224, 7, 2, 1),
    (3, 768, 224, 16, 16, 1),
    (64, 64, 56, 3, 1, 1),
    (64, 256, 56, 1, 1, 1),
    (128, 128, 56, 3, 2, 32),
    (96, 96, 56, 7, 1, 96),
    (512, 512, 7, 3, 1, 1),
    (1024, 2048, 14, 1, 2, 1),
    (37, 5, 61, 5, 3, 1),
    (64, 1, 128, 3, 1, 1),
]


@pytest.mark.parametrize("batch", [1, 32])
@pytest.mark.parametrize(
    "mode",
    [
        (torch.float32, False),
        (torch.float32, True),
        (torch.float16, False),
        (torch.bfloat16, False),
    ],
    ids=str,
)
@pytest.mark.parametrize("case", CONVOLUTIONS, ids=str)
def test_convolution(run_on_gpu, case, mode, batch):
    channels, filters, side, taps, stride, groups = case
    padding = (taps - 1) // 2
    settings = f"strides = {[stride] * 2}, padding = {[padding] * 2}, dilations = [1, 1]"
    check(
        run_on_gpu,
        f"cg.convolution <{settings}, groups = {groups}>",
        lambda x, w: F.conv2d(x, w, None, stride, padding, 1, groups),
        [(batch, channels, side, side), (filters, channels // groups, taps, taps)],
        *mode,
    )


@pytest.mark.parametrize("dtype", list(TYPES), ids=str)
@pytest.mark.parametrize(
    "case",
    [
        (1, 1, 2048, 50257),
        (1, 4096, 768, 3072),
        (1, 16, 65536, 16),
        (96, 197, 64, 197),
        (70000, 3, 5, 7),
    ],
    ids=str,
)
def test_product(run_on_gpu, case, dtype):
    batch, rows, depth, columns = case
    check(
        run_on_gpu,
        "cg.matmul <>",
        torch.bmm,
        [(batch, rows, depth), (batch, depth, columns)],
        dtype,
    )


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    "case",
    [
        (2, 32, 8, 2048, 2048, 128),
        (32, 12, 12, 197, 197, 64),
        (4, 32, 8, 2, 8192, 64),
        (1, 2, 2, 5, 2, 8),
        (64, 1, 1, 300, 77, 88),
    ],
    ids=str,
)
def test_attention(run_on_gpu, case, causal):
    batch, heads, groups, queries, keys, size = case
    check(
        run_on_gpu,
        f"cg.attention <scale = 0.1, causal = {str(causal).lower()}>",
        lambda *qkv: F.scaled_dot_product_attention(
            *qkv, is_causal=causal, scale=0.1, enable_gqa=True
        ),
        [(batch, heads, queries, size), *[(batch, groups, keys, size)] * 2],
        torch.bfloat16,
    )


@pytest.mark.parametrize("keys", [8192, 32768])
def test_decoding_attention(run_on_gpu, keys):
    check(
        run_on_gpu,
        "cg.attention <scale = 0.1>",
        lambda *qkv: F.scaled_dot_product_attention(*qkv, scale=0.1, enable_gqa=True),
        [(2, 32, 1, 128), *[(2, 8, keys, 128)] * 2],
        torch.float16,
    )
