"""Compares compiled calls with eager ones."""

import contextlib
import dataclasses

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import cg_mlir


def require_gpu():
    return "cuda" if torch.cuda.is_available() else pytest.skip("needs a GPU")


def strict(function, **options):
    return torch.compile(
        function, backend="cg", options={"strict": True, **options}, fullgraph=True
    )


def strict_for_threads(function):
    """`fullgraph` switches a global of Dynamo's, which calls that overlap would leave switched."""
    return torch.compile(function, backend="cg", options={"strict": True})


@contextlib.contextmanager
def counting():
    """Gives what the counters gain, once the block ends."""
    gained, before = cg_mlir.Stats(), cg_mlir.stats()
    yield gained
    for name, value in dataclasses.asdict(cg_mlir.stats()).items():
        setattr(gained, name, value - getattr(before, name))


@contextlib.contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@contextlib.contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def duplicate(arguments):
    """Copies with the same strides, offsets and overlaps."""
    storages = {}

    def copy(tensor):
        storage = tensor.untyped_storage()
        storage = storages.setdefault(storage._cdata, storage.clone())
        return tensor.new_empty(0).set_(
            storage, tensor.storage_offset(), tensor.shape, tensor.stride()
        )

    return tree_map_only(torch.Tensor, copy, arguments)


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _layouts(tensors):
    """For each: the first tensor in its storage, its offset, and the strides that count."""
    storages = [tensor.untyped_storage()._cdata for tensor in tensors]
    return [
        (
            storages.index(storage),
            x.storage_offset(),
            [s for s, n in zip(x.stride(), x.shape, strict=True) if n > 1],
        )
        for x, storage in zip(tensors, storages, strict=True)
        if x.numel()
    ]


def _memory(tensors):
    return [x.new_empty(0).set_(x.untyped_storage()) for x in tensors]


def check(function, *arguments, compiled=None, **tolerance):
    """Values, dtypes, devices, strides, aliasing, and all the memory of the arguments."""
    reference = duplicate(arguments)
    got, want = (compiled or strict(function))(*arguments), function(*reference)
    torch.testing.assert_close(got, want, equal_nan=True, **tolerance)
    torch.testing.assert_close(
        _memory(_tensors(arguments)), _memory(_tensors(reference)), equal_nan=True, **tolerance
    )
    assert _layouts(_tensors((arguments, got))) == _layouts(_tensors((reference, want)))
    cg_mlir.synchronize()
    return got


def normal(device, *shapes):
    return lambda: [torch.randn(each, device=device) for each in shapes]


def check_one_launch(function, make_arguments, **tolerance):
    """On new tensors each time, and past the calls that warm up what is recorded."""
    compiled, held = strict(function), []
    for call in range(6):
        held.append(make_arguments())
        with counting() as count:
            held.append(check(function, *held[-1], compiled=compiled, **tolerance))
        assert call < 3 or (count.launches, count.fallbacks) == (1, 0)


def stall():
    """Keeps the current stream busy for long enough that the host runs ahead."""
    torch.cuda._sleep(200_000_000)


def profile_launches(call):
    """How many launches and copies `call` queues, and the names of all that they run."""
    torch.cuda.synchronize()
    with torch.profiler.profile() as profile:
        call()
        torch.cuda.synchronize()
    events = profile.profiler.kineto_results.events()
    on_gpu = [event for event in events if event.device_type() == torch.autograd.DeviceType.CUDA]
    # All nodes of one graph launch share its id, and any other launch or copy has its own.
    return len({event.correlation_id() for event in on_gpu}), [event.name() for event in on_gpu]
