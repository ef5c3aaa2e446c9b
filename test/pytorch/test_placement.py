"""IR that was imported on a GPU, run on any device: host values end up inside one graph."""

import pytest
import torch

from cg_mlir._bindings import Role, get_bindings
from cg_mlir._runtime import Device
from eager import duplicate
from placement import CASES, IMPORTED, import_on_gpu
from support import CG_OPT, Runner, execute, open_gpu, to_numpy
from test_emitted_cpp import build, run_project

# What each graph is left with: launch parameters, staged copies, read-backs and host steps.
TRANSFERS = {
    "mask_value": [],
    "scalar": ["parameter"],
    "scalar_returned": ["parameter", "host"],
    "vector": ["stage"],
    "counter": ["parameter", "host"],
    "python_float": ["parameter"],
    "index_list": [],
    "host_indices": ["stage"],
    "read_back": ["parameter", "stage", "to_host"],
    "to_host": ["to_host", "host"],
}


def prepare(name, call, bindings):
    """The inputs and eager's results, in the plan's order. No two have one type and side."""
    function, make_arguments, _ = CASES[name]
    arguments = make_arguments(call, "cpu")
    reference = duplicate(arguments)
    results = function(*reference)
    sides = [getattr(each, "is_cpu", True) for each in make_arguments(call, "meta")]

    def find(binding, values, on_host):
        for value, side in zip(values, on_host, strict=True):
            array = to_numpy(
                torch.as_tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
            )
            if (array.dtype, array.shape, side) == (binding.dtype, binding.shape, binding.on_host):
                return array
        raise AssertionError(f"nothing fits {binding}")

    results = results if isinstance(results, tuple) else (results,)
    return (
        [find(each, arguments, sides) for each in bindings if each.role != Role.OUTPUT],
        [
            find(each, reference, sides)
            if each.role == Role.MUTATED
            else find(each, results, [each.on_host] * len(results))
            for each in bindings
            if each.role != Role.INPUT
        ],
    )


@pytest.mark.parametrize("name", CASES)
def test_placement(name):
    placed = execute(*CG_OPT, IMPORTED / f"{name}.mlir", "--cg-phase-tensors", "--cg-phase-placed")
    kinds = ["parameter", "stage", "to_device", "to_host", "host"]
    found = [kind for kind in kinds if f" cg.{kind} " in placed]
    assert (found, placed.count("cg.capture")) == (TRANSFERS[name], CASES[name][2])


@pytest.mark.parametrize("name", CASES)
def test_imported_ir_gives_eagers_results(name, device, tmp_path):
    run = Runner(open_gpu() if device == "cuda" else Device.host(checking_seed=1), tmp_path)
    run.load(IMPORTED / f"{name}.mlir")
    for call in range(3):
        inputs, expected = prepare(name, call, get_bindings(run.program.plan))
        torch.testing.assert_close(run(*inputs), expected)


@pytest.mark.parametrize("name", CASES)
def test_the_committed_ir_is_what_a_gpu_imports(name, cuda):
    if not torch.__version__.startswith("2.11."):
        pytest.skip("the IR was imported with PyTorch 2.11")
    assert import_on_gpu(name) == (IMPORTED / f"{name}.mlir").read_text()


@pytest.mark.parametrize("name", ["read_back", "index_list"])
def test_emitted_cpp_gives_the_runtimes_bits(name, cuda, tmp_path):
    run = Runner(open_gpu(), tmp_path).load(IMPORTED / f"{name}.mlir")
    program = build(IMPORTED / f"{name}.mlir", tmp_path)
    for call in range(2):
        inputs, _ = prepare(name, call, get_bindings(run.program.plan))
        torch.testing.assert_close(
            run_project(program, tmp_path, inputs, 1), run(*inputs), rtol=0, atol=0
        )
