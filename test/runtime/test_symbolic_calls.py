"""ATen calls on symbolic sizes, against PyTorch and against the plan that `sizes=` gives."""

import subprocess

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from cg_mlir import Error
from cg_mlir._compiler import aten_signatures
from support import CG_OPT

SYMBOLS = """
  #m = #cg.symbol<"m", 0 to 300, hint 6>
  #n = #cg.symbol<"n", 0 to 300, hint 4>
"""


def tensor(*sizes, element="f32"):
    shape = "".join(f"{size}x" if isinstance(size, int) else "?x" for size in sizes)
    symbolic = ", ".join(size for size in sizes if isinstance(size, str))
    return f"tensor<{shape}{element}{symbolic and f', #cg.sizes<{symbolic}>'}>"


def load(run, call, result, options=""):
    """The call may use a matrix `%x` of m by n, and `%y` of n by m."""
    x, y = tensor("#m", "#n"), tensor("#n", "#m")
    types = ", ".join({"x": x, "y": y}[part[0]] for part in call.split("%")[1:])
    return run.load(
        f"""{SYMBOLS}
        func.func @main(%x: {x}, %y: {y}) -> {result} attributes {{cg.symbols = [#m, #n]}} {{
          %0 = aten.call {call} : ({types}) -> {result}
          return %0 : {result}
        }}""",
        options,
    )


def write_transposed(x, y):
    return x.as_strided_scatter(y, y.shape, (1, x.shape[1]))


# A call, the type of its result, and what PyTorch computes.
CASES = {
    "reshape": (
        '"strided.read"(%x, [#n, #m], [#m, 1], 0, [#n, 1])',
        tensor("#n", "#m"),
        lambda x, y: x.reshape(y.shape),
    ),
    "slice_that_no_range_proves": (
        '"strided.read"(%x, [#m, #cg.size<min(#m, #n) floordiv 2>], [#n, 2], 0, [#n, 1])',
        tensor("#m", "min(#m, #n) floordiv 2"),
        lambda x, _: x[:, : min(x.shape) // 2 * 2 : 2],
    ),
    "strides_in_other_forms": (
        '"strided.read"(%x, [#n, #m], [1, #cg.size<max(#n, 1)>], 0, [#cg.size<max(#n, 1)>, 1])',
        tensor("#n", "#m"),
        lambda x, _: x.T,
    ),
    "write": (
        '"strided.write"(%x, %y, [#n, #m], [1, #n], 0, [#n, 1])',
        tensor("#m", "#n"),
        write_transposed,
    ),
    "pad_or_crop": (
        '"constant_pad_nd"(%x, [0, #cg.size<#m - #n>], #n)',
        tensor("#m", "#m"),
        lambda x, _: F.pad(x, (0, x.shape[0] - x.shape[1]), value=x.shape[1]),
    ),
    "range": (
        '"arange.start_step"(#m, #cg.size<#m + #n>, 2)',
        tensor("(#n + 1) floordiv 2"),
        lambda x, _: torch.arange(x.shape[0], sum(x.shape), 2.0),
    ),
    "variance": (
        '"var.correction"(%x, [0], 1, false)',
        tensor("#n"),
        lambda x, _: x.var(0),
    ),
    "matmul": ('"mm"(%x, %y)', tensor("#m", "#m"), torch.mm),
    "non_zero": (
        '"nonzero_static"(%x, #n, -1)',
        tensor("#n", 2, element="i64"),
        lambda x, _: torch.nonzero_static(x, size=x.shape[1]),
    ),
}


@pytest.mark.filterwarnings("ignore:var.*degrees of freedom")
@pytest.mark.parametrize("name", CASES)
def test_call(run, name):
    call, result, function = CASES[name]

    def check(m, n):
        x, y = torch.randn(m, n).relu(), torch.randn(n, m)
        np.testing.assert_allclose(run(x, y)[0], function(x, y).numpy(), 1e-4, 1e-4, strict=True)

    load(run, call, result)
    for sizes in [(0, 3), (3, 0), (1, 1), (5, 7), (300, 33)]:
        check(*sizes)
    for m, n in [(0, 3), (5, 7)]:
        load(run, call, result, f"sizes={m},{n}")
        check(m, n)


@pytest.mark.parametrize(
    ("call", "sizes", "function"),
    [
        (
            '"avg_pool2d"(%x, [#m, 2], [1, 2], [0, 0], false, true, none)',
            (1, "#n floordiv 2"),
            lambda x: F.avg_pool2d(x, (x.shape[1], 2), (1, 2)),
        ),
        (
            '"max_pool2d"(%x, [3, 3], [2, 2], [1, 1], [1, 1], true)',
            ("#m floordiv 2 + 1", "#n floordiv 2 + 1"),
            lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        ),
        (
            '"_adaptive_avg_pool2d"(%x, [3, #m])',
            (3, "#m"),
            lambda x: F.adaptive_avg_pool2d(x, (3, x.shape[1])),
        ),
    ],
    ids=["symbolic_window", "ceiling", "adaptive"],
)
def test_pooling(run, call, sizes, function):
    image, result = tensor(2, "#m", "#n"), tensor(2, *sizes)
    run.load(f"""{SYMBOLS.replace("0 to", "1 to")}
      func.func @main(%x: {image}) -> {result} attributes {{cg.symbols = [#m, #n]}} {{
        %0 = aten.call {call} : ({image}) -> {result}
        return %0 : {result}
      }}""")
    for m, n in [(1, 2), (2, 3), (6, 4), (7, 9), (40, 131)]:
        x = torch.randn(2, m, n)
        np.testing.assert_allclose(run(x)[0], function(x).numpy(), 1e-4, 1e-5, strict=True)


def test_sizes_that_agree_only_at_the_hints_are_guarded(run):
    result = tensor("#n + 2", "#n")
    load(run, '"clone"(%x)', result)
    x = torch.randn(5, 3)
    np.testing.assert_array_equal(run(x, x.T)[0], x)
    with pytest.raises(Error, match="'clone' fails if its sizes do not broadcast"):
        run(x.T, x)


def test_every_pointwise_lowering_has_a_rule_for_its_shape():
    def is_pointwise(callee):
        name, _, overload = callee.partition(".")
        op = getattr(getattr(torch.ops.aten, name, None), overload or "default", None)
        return op is not None and torch.Tag.pointwise in op.tags

    callees = list(filter(is_pointwise, aten_signatures()))
    assert len(callees) > 100
    vector = "tensor<?xf32>"
    calls = "".join(f'aten.call "{each}"(%x) : ({vector}) -> {vector}\n' for each in callees)
    subprocess.run(
        [*CG_OPT, "--cg-specialize-shapes"],
        input=f"func.func @main(%x: {vector}) {{\n{calls}return\n}}",
        stdout=subprocess.DEVNULL,
        text=True,
        check=True,
    )
