import re

import pytest
import torch
from torch.utils._pytree import tree_leaves

pytest.register_assert_rewrite("eager", "heads", "steps")

from cg_mlir._torch.run import devices, plans  # noqa: E402
from eager import duplicate, require_gpu, strict  # noqa: E402
from support import CG_OPT, execute  # noqa: E402


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()
    # Past that limit Dynamo would run eager, and every comparison would pass.
    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True):
        yield


@pytest.fixture(autouse=True)
def compiling_for_the_cpu(monkeypatch):
    """Tests on CPU tensors are of the host device, also on a machine with a GPU."""
    monkeypatch.setattr(devices, "has_gpu", lambda: False)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return require_gpu() if request.param == "cuda" else "cpu"


@pytest.fixture
def cuda():
    return require_gpu()


@pytest.fixture
def captures_data():
    """Dynamo keeps `.item()` and sizes that depend on data in its graph."""
    with torch._dynamo.config.patch(
        capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True
    ):
        yield


@pytest.fixture
def on_hopper(device, monkeypatch):
    """Takes an alternative to compile with, and gives the plans that are compiled. The host device
    stands for a Hopper of two multiprocessors, for which small matrices are large."""
    if device == "cuda" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper GPU")

    def start(alternative):
        compiled, get_plan = [], plans.get_plan

        def note(source, text, target, *rest):
            target = target if device == "cuda" else "chip=sm_90a multiprocessors=2 ptx=false"
            compiled.append(get_plan(source, text, f"{target} alternatives={alternative}", *rest))
            return compiled[-1]

        monkeypatch.setattr(plans, "get_plan", note)
        return compiled

    return start


@pytest.fixture
def compare(device, tmp_path):
    """Holds a function to twice eager's error against float64. Gives the emitter of each kernel,
    or the name of its library call."""

    def run(function, *inputs):
        inputs = [each.to(device) for each in inputs]
        wide = [each.double() if each.is_floating_point() else each.clone() for each in inputs]
        own, got = function(*duplicate(inputs)), strict(function, dump=tmp_path)(*inputs)
        for ours, eager, exact in zip(*map(tree_leaves, (got, own, function(*wide))), strict=True):
            assert (ours.dtype, ours.shape) == (eager.dtype, eager.shape)
            floor = torch.finfo(ours.dtype).eps * (4 if ours.dtype == torch.float32 else 0.5)
            limit = max(2 * (eager - exact).norm(), floor * exact.norm())
            assert (ours - exact).norm() <= limit
        (source,) = tmp_path.glob("*.mlir")
        phases = [f"--cg-phase-{name}" for name in ("tensors", "placed", "fused", "commands")]
        text = execute(*CG_OPT, source, *phases, "--cg-emit-kernels")
        source.unlink()
        emitters = dict(re.findall(r'gpu.func @(\w+).*cg.emitter = "(\w+)"', text))
        commands = re.findall(r"cg\.(?:launch .*@|library .*?#cg\.)(\w+)", text)
        return [emitters.get(name, name) for name in commands]

    return run
