"""How the CUDA device follows new sizes: patches, caches, streams, captures and recordings."""

import ctypes
import random
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from cg_mlir import _native
from test_cuda_device import launch

SYMBOLS = """
#n = #cg.symbol<"n", 0 to 65536, hint 512>
!x = tensor<1x?x768xf16, #cg.sizes<#n>>
!w = tensor<1x768x768xf16>
"""
LAYERS = f"""{SYMBOLS}
func.func @main(%x: !x, %w: !w) -> !x attributes {{cg.symbols = [#n]}} {{
  %0 = cg.matmul <> (%x, %w) : (!x, !w) -> !x
  %1 = math.tanh %0 : !x
  %2 = cg.matmul <> (%1, %w) : (!x, !w) -> !x
  %3 = math.tanh %2 : !x
  return %3 : !x
}}"""


def normal(rows):
    return torch.randn(1, rows, 768, device="cuda", dtype=torch.half)


def assert_layers(x, w, y):
    want = ((x.float() @ w.float()).tanh() @ w.float()).tanh()
    assert F.mse_loss(y.float(), want, reduction="sum") <= 1e-6 * want.square().sum()


@pytest.fixture
def layers(run_on_gpu):
    return run_on_gpu.load(LAYERS).program, normal(768) / 32


def test_queued_calls_keep_their_own_sizes(layers):
    program, w = layers
    draw = random.Random(0)
    inputs = [normal(int(2 ** draw.uniform(0, 13)) - 1) for _ in range(200)]
    torch.cuda._sleep(200_000_000)
    for tensors in [launch(program, [x, w]) for x in inputs]:
        assert_layers(*tensors)


def test_a_result_does_not_depend_on_earlier_sizes(run_on_gpu, layers):
    (program, w), x = layers, normal(700)
    for rows in (520, 768, 3):
        launch(program, [normal(rows), w])
    assert torch.equal(
        launch(program, [x, w])[2], launch(run_on_gpu.load(LAYERS).program, [x, w])[2]
    )


def test_sizes_that_recur_need_no_patches(layers):
    program, w = layers
    sets = {rows: launch(program, [normal(rows), w]) for rows in (900, 40, 41)}
    for _ in range(4):
        before = program.stats.patches
        for rows, tensors in sets.items():
            tensors[2].fill_(torch.nan)
            program.launch([each.data_ptr() for each in tensors], sizes=[rows])
            assert_layers(*tensors)
    assert program.stats.patches == before


def test_only_nodes_that_depend_on_a_size_are_patched(run_on_gpu):
    program = run_on_gpu.load(f"""{SYMBOLS}
    func.func @main(%x: !x, %w: !w) -> (!x, !w) attributes {{cg.symbols = [#n]}} {{
      %0 = arith.negf %x : !x
      %1 = cg.matmul <> (%w, %w) : (!w, !w) -> !w
      return %0, %1 : !x, !w
    }}""").program
    tensors = launch(program, [normal(100), normal(768)])
    for rows in range(1, 51):
        tensors[2].zero_()
        program.launch([each.data_ptr() for each in tensors], sizes=[rows])
        assert torch.equal(tensors[2][0, :rows], -tensors[0][0, :rows])
        assert not tensors[2][0, rows:].any()
    assert (program.stats.instantiations, program.stats.patches) == (1, 50)


def test_memory_is_flat_over_many_sizes(layers):
    program, w = layers
    tensors, sizes = launch(program, [normal(4000), w]), random.Random(0).sample(range(4000), 3000)

    def measure_after(some):
        for rows in some:
            program.launch([each.data_ptr() for each in tensors], sizes=[rows])
            program.wait()
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    before = measure_after(sizes[:1000])
    assert measure_after(sizes[1000:]) - before < 16 << 20
    assert program.stats.instantiations < 100


def test_streams_have_sizes_of_their_own(layers):
    program, w = layers
    streams, inputs = [torch.cuda.Stream() for _ in range(3)], [normal(37 * n) for n in range(30)]
    torch.cuda.synchronize()
    calls = [launch(program, [x, w], streams[n % 3].cuda_stream) for n, x in enumerate(inputs)]
    torch.cuda.synchronize()
    for tensors in calls:
        assert_layers(*tensors)


def test_a_capture_keeps_its_sizes(layers):
    (program, w), inputs, graph = layers, [normal(70), normal(1300)], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        calls = [launch(program, [x, w], torch.cuda.current_stream().cuda_stream) for x in inputs]
    for rows in range(1, 100):
        launch(program, [normal(rows), w])
    for x in inputs:
        x.normal_()
    graph.replay()
    for tensors in calls:
        assert_layers(*tensors)


def test_a_foreign_call_is_recorded_for_each_size(run_on_gpu):
    """Its operands stay as they are, and only its handler knows that it depends on the size."""
    program = run_on_gpu.load(f"""{SYMBOLS}
    func.func @main(%x: !x, %w: !w) -> !w attributes {{cg.symbols = [#n]}} {{
      %0, %done = cg.call capturable 0 "scale"(%w) : (!w) -> !w
      return %0 : !w
    }}""").program
    api, device, stream, recorded = _native.runtime(), program.device, ctypes.c_void_p(), []
    api.cg_device_create_recording_stream(device.handle, stream)
    x, w, y = normal(9), normal(768), normal(768)

    def enqueue(_user):
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.value)):
            torch.mul(w, rows, out=y)
        return 0

    def record(_user, _call, addresses, _stream):
        recorded.append((rows, *addresses[:2]))
        recording = ctypes.c_void_p()
        api.cg_device_record(device.handle, stream, _native.Enqueue(enqueue), None, recording)
        return recording.value

    handler = _native.ForeignHandler(_native.RunCall(lambda *_: 1), _native.RecordCall(record))
    program.set_foreign_handler(handler, handler)
    program.allow_recording(0)
    expected = {rows: w * rows for rows in (2, 5, 3)}
    for rows in (2, 2, 5, 5, 3):
        program.launch([each.data_ptr() for each in (x, w, y)], sizes=[rows])
        assert torch.equal(y, expected[rows])
    assert recorded == [(rows, w.data_ptr(), y.data_ptr()) for rows in expected]
