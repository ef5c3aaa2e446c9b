"""What only the CUDA device does: patching, streams, graph launches, and very large tensors."""

import numpy as np
import pytest
import torch

from cg_mlir import _native
from cg_mlir._bindings import Role, get_bindings
from cg_mlir._runtime import Device, Plan, Program
from programs import EXAMPLES, assert_results
from support import CG_RUN, MODEL_NAMES, MODELS, PROGRAMS, compute_sanitizer, execute, translate


def launch(program, inputs, stream=0):
    """Queues a call on PyTorch tensors, and gives them all."""
    sizes = program.plan.infer_sizes([each.shape for each in inputs])
    tensors, inputs = [], iter(inputs)
    for binding in get_bindings(program.plan, sizes):
        where = "cpu" if binding.on_host else "cuda"
        if binding.role == Role.OUTPUT:
            tensors.append(
                torch.empty(binding.shape, dtype=getattr(torch, binding.dtype), device=where)
            )
        else:
            tensors.append(torch.as_tensor(next(inputs)).to(where))
    program.launch([tensor.data_ptr() for tensor in tensors], stream, sizes)
    return tensors


def test_queued_calls_keep_their_own_addresses(run_on_gpu):
    program = run_on_gpu.load(PROGRAMS / "streams.mlir").program
    examples = [EXAMPLES["streams"](np.random.default_rng(seed)) for seed in range(20)]
    inputs = [[torch.as_tensor(array).cuda() for array in example[0]] for example in examples]
    torch.cuda._sleep(200_000_000)
    calls = [launch(program, tensors) for tensors in inputs]
    program.wait()
    for tensors, (_, expected) in zip(calls, examples, strict=True):
        assert_results([tensor.cpu().numpy() for tensor in tensors[2:]], expected)
    assert program.stats.instantiations == 1


def test_only_nodes_whose_addresses_moved_are_patched(run_on_gpu):
    program = run_on_gpu.load(PROGRAMS / "streams.mlir").program
    tensors = launch(program, EXAMPLES["streams"](np.random.default_rng(0))[0])
    program.launch([tensor.data_ptr() for tensor in tensors])
    assert program.stats.patches == 0
    copy = torch.empty_like(tensors[4])
    program.launch([tensor.data_ptr() for tensor in [*tensors[:4], copy]])
    assert program.stats.patches == 1
    assert torch.equal(copy, tensors[0])


@pytest.mark.parametrize(("count", "is_patched"), [(3, False), (12, True)])
def test_addresses_that_recur_get_graphs_of_their_own(run_on_gpu, count, is_patched):
    program = run_on_gpu.load(PROGRAMS / "streams.mlir").program
    examples = [EXAMPLES["streams"](np.random.default_rng(seed)) for seed in range(count)]
    sets = [launch(program, inputs) for inputs, _ in examples]
    for _ in range(4):
        before = program.stats.patches
        for tensors, (inputs, _) in zip(sets, examples, strict=True):
            for tensor in tensors:
                tensor.fill_(torch.nan)
            for tensor, array in zip(tensors, inputs, strict=False):
                tensor.copy_(torch.as_tensor(array))
            program.launch([tensor.data_ptr() for tensor in tensors])
        for tensors, (_, expected) in zip(sets, examples, strict=True):
            assert_results([tensor.cpu().numpy() for tensor in tensors[2:]], expected)
    assert (program.stats.patches > before) == is_patched
    assert program.stats.instantiations <= 8


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_overlapped_launches_give_the_bits_of_plain_ones(run_on_gpu, gpu, name):
    x = np.load(MODELS / f"{name}.input.npy")
    plan = run_on_gpu.folder / "plain.cg"
    translate(MODELS / f"{name}.mlir", "--cg-to-plan", plan, "chip=sm_80")
    plain, program = Program(Plan(plan), gpu), run_on_gpu.load(MODELS / f"{name}.mlir").program
    inputs = [torch.as_tensor(each).cuda() for each in (x, np.flip(x, -1).copy())]
    expected = [launch(plain, [each])[1] for each in inputs]
    # A kernel that read too early would see what the call before left in the pool.
    results = [launch(program, [inputs[call % 2]])[1] for call in range(500)]
    for call, result in enumerate(results):
        assert torch.equal(result, expected[call % 2])


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_a_call_is_one_graph_launch_and_no_copy(run_on_gpu, name):
    program = run_on_gpu.load(MODELS / f"{name}.mlir").program
    inputs = [torch.as_tensor(np.load(MODELS / f"{name}.input.npy")).cuda() for _ in range(2)]
    first = launch(program, inputs[:1])
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        second = launch(program, inputs[1:])
        program.wait()
    events = profile.profiler.kineto_results.events()
    work = [event for event in events if event.device_type() == torch.autograd.DeviceType.CUDA]
    assert len(work) >= run_on_gpu.info.node_count
    # Work that one API call starts shares its correlation number.
    assert len({event.correlation_id() for event in work}) == 1
    assert not [event.name() for event in work if "Memcpy" in event.name()]
    assert (program.stats.launches, program.stats.instantiations) == (2, 1)
    assert torch.equal(first[1], second[1])


@pytest.mark.parametrize("count", [1, 2, 7, 8, 4099, 1 << 22])
@pytest.mark.parametrize("offset", [0, 1, 2])
def test_copies_and_fills_of_any_size_and_alignment(run_on_gpu, count, offset):
    part = f"memref<{count}xi16>"
    output = f"{part} {{cg.output, cg.alignment = 2}}"
    program = run_on_gpu.load(f"""
    func.func @main(%x: {part}, %copy: {output}, %filled: {output}) {{
      cg.capture {{
        %0 = cg.copy %x to %copy : {part} to {part}
        %1 = cg.fill 4660 : i16 into %filled : {part}
      }}
      return
    }}""").program
    x = torch.randint(1, 30000, (count,), dtype=torch.int16, device="cuda")
    outputs = [x.new_zeros(count + 4) for _ in range(2)]
    program.launch([x.data_ptr(), *(each[offset:].data_ptr() for each in outputs)])
    for output, expected in zip(outputs, (x, torch.full_like(x, 4660)), strict=True):
        assert torch.equal(output, torch.nn.functional.pad(expected, (offset, 4 - offset)))


def test_streams_have_pools_of_their_own(run_on_gpu):
    program = run_on_gpu.load(MODELS / "gpt2.mlir").program
    tokens = [torch.randint(96, (2, 11), device="cuda") for _ in range(4)]
    expected = [launch(program, [batch])[1] for batch in tokens]
    streams = [torch.cuda.Stream() for _ in tokens]
    torch.cuda.synchronize()
    results = [
        [
            launch(program, [batch], stream.cuda_stream)[1]
            for batch, stream in zip(tokens, streams, strict=True)
        ]
        for _ in range(50)
    ]
    torch.cuda.synchronize()
    torch.testing.assert_close(results, [expected] * 50, rtol=0, atol=0)


def test_plans_share_an_arena_from_the_callers_allocator(run_on_gpu):
    live = {}

    def allocate(_, size, stream):
        tensor = torch.empty(size, dtype=torch.uint8, device="cuda")
        live[tensor.data_ptr()] = tensor
        return tensor.data_ptr()

    release = _native.Release(lambda _, address: live.__delitem__(address))
    allocator = _native.Allocator(_native.Allocate(allocate), release, None)
    device = Device.cuda(0, allocator)
    small, large = (
        Program(run_on_gpu.load(path).program.plan, device)
        for path in (PROGRAMS / "streams.mlir", MODELS / "gpt2.mlir")
    )
    inputs, expected = EXAMPLES["streams"](np.random.default_rng(0))
    for _ in range(2):
        assert_results([tensor.cpu().numpy() for tensor in launch(small, inputs)[2:]], expected)
        launch(large, [np.load(MODELS / "gpt2.input.npy")])[1].cpu()
    info = large.plan.info
    assert sorted(map(len, live.values())) == sorted([info.pool_size, info.constants_size])
    del small, large, device
    assert not live


def test_more_than_two_to_the_31_elements(run_on_gpu):
    rows, columns = 65539, 32776
    matrix, transposed = f"tensor<{rows}x{columns}xi8>", f"tensor<{columns}x{rows}xi8>"
    x = torch.randint(-128, 127, (rows, columns), dtype=torch.int8, device="cuda")
    assert x.numel() > 2**31
    cases = {
        f"linalg.add ins(%x, %x : {matrix}, {matrix}) outs(%x : {matrix}) -> {matrix}": lambda: (
            x + x
        ),
        f"cg.view %x by affine_map<(i, j) -> (j, i)> : {matrix} -> {transposed}": x.t,
        f"cg.view %x by affine_map<(i, j) -> (i, j)> : {matrix} -> {matrix}": lambda: x,
        f"cg.reduce addi %x over [1] : {matrix} -> tensor<{rows}xi8>": lambda: x.sum(
            1, dtype=x.dtype
        ),
        f"cg.reduce addi %x over [0] : {matrix} -> tensor<{columns}xi8>": lambda: x.sum(
            0, dtype=x.dtype
        ),
        f"cg.reduce addi %x over [0, 1] : {matrix} -> tensor<i8>": lambda: x.sum(dtype=x.dtype),
    }
    for op, compute in cases.items():
        result = op.rsplit("-> ")[-1]
        run_on_gpu.load(
            f"func.func @f(%x: {matrix}) -> {result} {{ %0 = {op} return %0 : {result} }}"
        )
        assert torch.equal(launch(run_on_gpu.program, [x])[1], compute()), op


def test_plan_for_a_newer_gpu_is_refused(gpu, tmp_path):
    plan = translate(MODELS / "gpt2.mlir", "--cg-to-plan", tmp_path / "a.cg", "chip=sm_121")
    errors = execute(*CG_RUN, plan, "--input", MODELS / "gpt2.input.npy", fails=True)
    assert f"compiled for sm_121 and this GPU is {gpu.chip}" in errors


def sanitize(tool, *arguments):
    return *compute_sanitizer(tool), *CG_RUN, "--device", "cuda", *arguments


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "initcheck", "synccheck"])
@pytest.mark.parametrize("name", MODEL_NAMES)
def test_model_is_clean_under_compute_sanitizer(gpu, name, tool):
    """On a busy GPU, initcheck reports the first kernel's results as unwritten in about 3% of runs.
    The outputs keep their bits, and it does so without programmatic edges too."""
    report = execute(
        *sanitize(tool, MODELS / f"{name}.mlir", "--input", MODELS / f"{name}.input.npy")
    )
    assert "0 errors" in report


def test_bad_index_makes_no_wild_access(gpu, tmp_path):
    np.save(tmp_path / "x.npy", np.full((2, 11), 1 << 40))
    errors = execute(
        *sanitize("memcheck", MODELS / "gpt2.mlir", "--input", tmp_path / "x.npy"), fails=True
    )
    assert "index must be smaller than dim size" in errors
