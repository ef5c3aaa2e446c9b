"""Times the epilogues that cuBLASLt and cuDNN can fuse, beside the library's plain call followed by
cg's kernel, and beside what cg compiles. The table gives microseconds.
"""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from compare import print_table
from products import time_launches

WORKSPACE_BYTES = 32 << 20
# From cublasLt.h.
BF16, F32, COMPUTE_F32 = 14, 0, 68
TRANSPOSE_A, TRANSPOSE_B, EPILOGUE, BIAS_POINTER, MAX_WORKSPACE = 3, 4, 7, 8, 1
BIAS, RELU_BIAS, GELU_BIAS, BIAS_GRADIENT = 4, 6, 36, 512
HEURISTIC_BYTES = 96

Run = Callable[[], Any]


class Case(NamedTuple):
    fused: list[Run]
    """One for each of the library's algorithms. Each gives its main result."""
    plain: list[Run]
    epilogue: Callable[[Tensor], Any]
    whole: Run


def call(name: str, *arguments: Any) -> None:
    if status := getattr(ctypes.CDLL("libcublasLt.so.13"), f"cublasLt{name}")(*arguments):
        raise RuntimeError(f"cublasLt{name} failed with status {status}")


def create(name: str, *arguments: Any) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    call(f"{name}Create", ctypes.byref(handle), *arguments)
    return handle


def set_attribute(name: str, handle: ctypes.c_void_p, attribute: int, value: Any) -> None:
    size = ctypes.c_size_t(ctypes.sizeof(value))
    call(f"{name}SetAttribute", handle, attribute, ctypes.byref(value), size)


def get_address(tensor: Tensor | None) -> ctypes.c_void_p:
    return ctypes.c_void_p(None if tensor is None else tensor.data_ptr())


@cache
def get_context() -> tuple[ctypes.c_void_p, Tensor]:
    return create(""), torch.empty(WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")


def plan_matmul(
    x: Tensor, y: Tensor, epilogue: int = 1, bias: Tensor | None = None, added: Tensor | None = None
) -> list[Run]:
    """`x @ y`. cuBLASLt is column-major, so its A is `y`."""
    (handle, workspace), result = get_context(), x.new_empty(len(x), y.shape[1])
    operation, preference = create("MatmulDesc", COMPUTE_F32, F32), create("MatmulPreference")
    set_attribute("MatmulDesc", operation, TRANSPOSE_A, ctypes.c_int(not y.is_contiguous()))
    set_attribute("MatmulDesc", operation, TRANSPOSE_B, ctypes.c_int(not x.is_contiguous()))
    set_attribute("MatmulDesc", operation, EPILOGUE, ctypes.c_int(epilogue))
    set_attribute("MatmulDesc", operation, BIAS_POINTER, get_address(bias))
    room = ctypes.c_size_t(WORKSPACE_BYTES)
    set_attribute("MatmulPreference", preference, MAX_WORKSPACE, room)
    a, b, c = (
        create("MatrixLayout", BF16, *map(ctypes.c_int64, (columns, rows, columns)))
        for rows, columns in (m.shape if m.is_contiguous() else m.T.shape for m in (y, x, result))
    )
    ranked, count = (ctypes.c_char * HEURISTIC_BYTES * 8)(), ctypes.c_int()
    found = len(ranked), ranked, ctypes.byref(count)
    call("MatmulAlgoGetHeuristic", handle, operation, a, b, c, c, preference, *found)

    def run(algorithm: Any, _bias: Tensor | None) -> Tensor:
        """Its caller keeps the bias alive, since the descriptor holds only the address."""
        alpha, beta = (ctypes.byref(ctypes.c_float(each)) for each in (1, added is not None))
        inputs = alpha, get_address(y), a, get_address(x), b, beta
        outputs = get_address(result if added is None else added), c, get_address(result), c
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        means = algorithm, get_address(workspace), room, stream
        call("Matmul", handle, operation, *inputs, *outputs, *means)
        return result

    return [partial(run, each, bias) for each in ranked[: count.value]]


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(shape, device="cuda").to(dtype)


def make_linear(kind: str, rows: int, columns: int, depth: int) -> Case:
    x, w, bias = normal(rows, depth), normal(columns, depth) / depth**0.5, normal(columns)
    added = normal(rows, columns) if kind == "residual" else None
    code, epilogue = {
        "residual": (BIAS, lambda y: y + added),
        "ReLU": (RELU_BIAS, F.relu),
        "tanh-GELU": (GELU_BIAS, lambda y: F.gelu(y, approximate="tanh")),
    }[kind]
    fused, plain = plan_matmul(x, w.T, code, bias, added), plan_matmul(x, w.T, BIAS, bias)
    return Case(fused, plain, epilogue, lambda: epilogue(F.linear(x, w, bias)))


def make_bias_gradient(rows: int, columns: int, depth: int) -> Case:
    x, gradient, sums = normal(rows, depth), normal(rows, columns), normal(columns)
    fused, plain = plan_matmul(gradient.T, x, BIAS_GRADIENT, sums), plan_matmul(gradient.T, x)
    return Case(fused, plain, lambda _: gradient.sum(0), lambda: (gradient.T @ x, gradient.sum(0)))


def make_convolution(
    batch: int, channels: int, side: int, dtype: torch.dtype, adds: bool = False
) -> Case:
    """The fused call gets the norm's scale for free, as if it were folded into the filter."""
    x, added, w = (
        normal(*shape, dtype=dtype).contiguous(memory_format=torch.channels_last)
        for shape in [*[(batch, channels, side, side)] * 2, (channels, channels, 3, 3)]
    )
    scale, bias = normal(channels, 1, 1, dtype=dtype), normal(channels, dtype=dtype)
    scaled, settings = w * scale[:, None], (bias, (1, 1), (1, 1), (1, 1), 1)

    def epilogue(y: Tensor) -> Tensor:
        y = y * scale + bias[:, None, None]
        return F.relu(y + added if adds else y)

    def convolve() -> Tensor:
        return F.conv2d(x, w, padding=1)

    fused = partial(torch.cudnn_convolution_relu, x, scaled, *settings)
    if adds:
        fused = partial(torch.cudnn_convolution_add_relu, x, scaled, added, 1, *settings)
    return Case([fused], [convolve], epilogue, lambda: epilogue(convolve()))


CASES: dict[str, Callable[[], Case]] = {
    "Residual, 6144 x 768 x 768": partial(make_linear, "residual", 6144, 768, 768),
    "Residual, 12608 x 768 x 3072": partial(make_linear, "residual", 12608, 768, 3072),
    "Residual, 2048 x 2048 x 8192": partial(make_linear, "residual", 2048, 2048, 8192),
    "ReLU, 6144 x 3072 x 768": partial(make_linear, "ReLU", 6144, 3072, 768),
    "tanh-GELU, 6144 x 3072 x 768": partial(make_linear, "tanh-GELU", 6144, 3072, 768),
    "Bias gradient, 4096 x 3072 x 768": partial(make_bias_gradient, 4096, 3072, 768),
    "Bias gradient, 12608 x 384 x 1536": partial(make_bias_gradient, 12608, 384, 1536),
    **{
        f"3 x 3{' with residual' * adds}, {batch} x {channels} x {side} x {side}, {name}": partial(
            make_convolution, batch, channels, side, dtype, adds
        )
        for name, dtype, batch in [("f16", torch.float16, 64), ("f32", torch.float32, 8)]
        for channels, side, adds in [(64, 56, False), (128, 28, True), (256, 14, False)]
    },
}


def time_graph(run: Run) -> float:
    """Ten calls in one graph, so that the gaps between launches count alike for all."""
    for _ in range(3):
        run()
    graph, repeats = torch.cuda.CUDAGraph(), 10
    with torch.cuda.graph(graph):
        for _ in range(repeats):
            run()
    return time_launches(graph.replay, 6) * 1e3 / repeats


def measure(case: Case) -> dict[str, float]:
    torch.compiler.reset()
    epilogue, whole = (
        torch.compile(each, backend="cg", dynamic=False, options={"strict": True})
        for each in (case.epilogue, case.whole)
    )
    ours = whole()
    ours = (ours[0] if isinstance(ours, tuple) else ours).float()
    assert (case.fused[0]() - ours).norm() < 0.01 * ours.norm()
    plain = min(case.plain, key=time_graph)
    return {
        "Library, fused": min(map(time_graph, case.fused)),
        "Library, then a kernel": time_graph(lambda: epilogue(plain())),
        "cg": time_graph(whole),
    }


def keeps_nans(dtype: torch.dtype) -> bool:
    """Whether cuDNN's fused ReLU gives NaN for NaN, as PyTorch's does."""
    x, w = (
        normal(*shape, dtype=dtype).contiguous(memory_format=torch.channels_last)
        for shape in [(64, 64, 56, 56), (64, 64, 3, 3)]
    )
    settings = normal(64, dtype=dtype), (1, 1), (1, 1), (1, 1), 1
    return bool(torch.cudnn_convolution_relu(x * torch.nan, w, *settings).isnan().all())


def main() -> None:
    torch.backends.cudnn.benchmark = True
    print_table("Case", {name: measure(make()) for name, make in CASES.items()}, "{:.1f}".format)
    for dtype in (torch.float16, torch.float32):
        print(f"cuDNN's fused ReLU keeps NaNs in {dtype}: {keeps_nans(dtype)}")


if __name__ == "__main__":
    main()
