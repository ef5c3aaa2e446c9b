"""Runs an entry of PyTorch's operator database through cg, and compares it with eager."""

import contextlib
import warnings
from typing import NamedTuple
from unittest import mock

import torch
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import cg_mlir
from cg_mlir._torch.backend import backend
from cg_mlir._torch.run import plans, recurring
from eager import counting, duplicate
from support import relative_error


class Mode(NamedTuple):
    dtype: torch.dtype
    backward: bool = False
    symbolic: bool = False
    """Each sample is also run with other sizes, and then with the static plan for those."""


SAMPLES, SYMBOLIC_SAMPLES = 4, 2
MODES = {
    "f32": Mode(torch.float32),
    "bf16": Mode(torch.bfloat16),
    "int64": Mode(torch.int64),
    "bool": Mode(torch.bool),
    "c64": Mode(torch.complex64),
    "f32_backward": Mode(torch.float32, backward=True),
    "bf16_backward": Mode(torch.bfloat16, backward=True),
    "f32_symbolic": Mode(torch.float32, symbolic=True),
    "f32_backward_symbolic": Mode(torch.float32, backward=True, symbolic=True),
}
UNDEFINED_VALUES = ("empty", "new_empty", "resize_")
# Without dropout, these leave their other results unwritten.
ONE_RESULT = (
    "torch.ops.aten._efficient_attention_forward",
    "torch.ops.aten._flash_attention_forward",
)
# On a GPU, these may keep any of the values that a repeated index writes.
ANY_WRITER = (
    "index_copy",
    "index_put",
    "put",
    "scatter",
    *(f"nn.functional.max_unpool{n}d" for n in "123"),
)
# Among equal values, these may give the position of any.
ANY_POSITION = ("topk", "kthvalue", "median", "nanmedian", "mode", "sort", "msort")


class Outcome(NamedTuple):
    kind: str
    """`generated`, `recorded`, `fallback`, or `untraceable` if Dynamo gives cg no whole graph."""
    reason: str = ""


def get_name(entry):
    return ".".join(filter(None, (entry.name, entry.variant_test_name)))


def _choose_samples(entry, device, mode):
    """Spread over the entry's list, from its last. Every second one is not contiguous."""
    samples = list(entry.sample_inputs(device, mode.dtype, requires_grad=mode.backward))[::-1]
    count = min(SYMBOLIC_SAMPLES if mode.symbolic else SAMPLES, len(samples))
    chosen = [samples[number * len(samples) // count] for number in range(count)]
    for number, sample in enumerate(chosen * 2 if count == 1 else chosen):
        is_strided = all(each.layout == torch.strided for each in _tensors(_unpack(sample)))
        yield _unpack(sample.noncontiguous() if number % 2 and is_strided else sample)


def _unpack(sample):
    return sample.input, sample.args, sample.kwargs


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _run(function, sample, backward, convert=None):
    """On a copy of the sample. Gives the results, and the gradients or else the arguments."""
    wanted = [each.requires_grad for each in _tensors(sample)]
    if all(each.layout == torch.strided for each in _tensors(sample)):
        sample = duplicate(tree_map_only(torch.Tensor, torch.Tensor.detach, sample))
    sample = tree_map(convert or (lambda each: each), sample)
    torch.manual_seed(0)
    if not backward:
        return function(*sample), _tensors(sample)
    inputs = [
        x.requires_grad_() for x, wants in zip(_tensors(sample), wanted, strict=True) if wants
    ]
    with torch.enable_grad():
        results = function(*sample)
    outputs = [each for each in _tensors(results) if each.requires_grad]
    seeds = [torch.arange(x.numel()).cos().bfloat16().view(x.shape).to(x) for x in outputs]
    return results, torch.autograd.grad(outputs, inputs, seeds, materialize_grads=True)


def _compile(function, strict, dynamic):
    def compile_graph(module, examples):
        # With `fullgraph`, Dynamo caches fake results that cg would not otherwise find.
        FakeTensorMode.cache_clear()
        return backend(module, examples, options={"strict": strict})

    torch.compiler.reset()
    return torch.compile(function, backend=compile_graph, fullgraph=True, dynamic=dynamic)


def _is_inexact(leaf):
    dtype = leaf.dtype if isinstance(leaf, torch.Tensor) else leaf
    return isinstance(dtype, torch.dtype) and (dtype.is_floating_point or dtype.is_complex)


def _widen(leaf):
    if not _is_inexact(leaf):
        return leaf
    if isinstance(leaf, torch.dtype):
        return torch.promote_types(leaf, torch.float64)
    return leaf.to(_widen(leaf.dtype))


def _halve(leaf):
    return leaf.mul_(0.5) if isinstance(leaf, torch.Tensor) and _is_inexact(leaf) else leaf


def _get_reals(tensor):
    tensor = _widen(tensor.detach().cpu()).resolve_conj()
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _compare(got, want, get_exact):
    """Within PyTorch's usual tolerance, or else with at most twice eager's error."""
    for number, (ours, theirs) in enumerate(zip(tree_leaves(got), tree_leaves(want), strict=True)):
        try:
            torch.testing.assert_close(ours, theirs, equal_nan=True)
        except AssertionError:
            if not (isinstance(theirs, torch.Tensor) and _is_inexact(theirs)):
                raise
            assert (ours.dtype, ours.device) == (theirs.dtype, theirs.device)
            exact = tree_leaves(get_exact())[number]
            errors = [
                relative_error(_get_reals(each), _get_reals(exact)) for each in (ours, theirs)
            ]
            epsilon = torch.finfo(ours.dtype).eps * (1 if ours.itemsize == 2 else 8)
            if errors[0] > max(2 * errors[1], epsilon):
                raise


def _describe(tree):
    return tree_map_only(torch.Tensor, lambda x: (str(x.dtype), str(x.device), *x.shape), tree)


def _resolve_ties(entry, sample, results):
    """Replaces positions by the values that lie there."""
    x = sample[0]
    if entry.name not in ANY_POSITION or isinstance(results, torch.Tensor) or x.dim() == 0:
        return results
    given = [*sample[1], *sample[2].values()]
    numbers = [each for each in given if type(each) is int]
    axis = sample[2].get("dim", (numbers[entry.name in ("topk", "kthvalue") :] or [-1])[0])
    values, positions = results
    return values, x.gather(
        axis, positions if positions.dim() == x.dim() else positions.unsqueeze(axis)
    )


def _is_undefined(entry, sample, backward):
    x, _, kwargs = sample
    if entry.name in ANY_POSITION:
        # With ties, no one gradient is the right one.
        return backward and x.unique().numel() < x.numel()
    if entry.name in ONE_RESULT:
        # PyTorch does not write the gradients of keys that belong to no sequence.
        return backward and kwargs.get("cu_seqlens_k") is not None
    # For an integer modulo zero, eager raises on the CPU and gives any number on a GPU.
    return entry.name == "__rmod__" and not x.is_floating_point() and not x.all()


def _name(site):
    return site.op.function.overloadpacket.__name__


def _grow(leaf):
    """Equal sizes stay equal, and indices stay valid. The new elements repeat the first ones."""
    if not isinstance(leaf, torch.Tensor) or leaf.layout != torch.strided:
        return leaf
    grown = leaf.detach()
    for axis, size in enumerate(leaf.shape):
        if size > 1:
            grown = grown.index_select(axis, torch.arange(size + 3, device=leaf.device) % size)
    if grown.is_floating_point():
        # Ties would leave positions and gradients open.
        grown = grown * (1 - torch.rand(grown.shape, device=leaf.device) / 64)
    return grown.requires_grad_(leaf.requires_grad)


def _check_other_sizes(entry, function, compiled, sample, backward):
    """Against eager, with the generic plans and then with the static ones."""
    # Repeated offsets do not rise, which eager fails to check.
    if _is_undefined(entry, sample, backward) or entry.name.endswith("embedding_bag"):
        return
    if entry.name in ANY_WRITER and _tensors(sample)[0].is_cuda:
        return
    # More repeats no longer add up to that size, and on a GPU eager's assertion ends the process.
    if entry.name == "repeat_interleave" and "output_size" in sample[2]:
        return
    try:
        want = _observe(entry, function, sample, backward)
    except (RuntimeError, ValueError, TypeError, AssertionError, IndexError):
        return
    with mock.patch.object(recurring, "CALLS_TO_RECUR", 1):
        # Each call starts to compile a static plan for one more of its segments or passes.
        for _ in range(4):
            with counting() as gained:
                got = _observe(entry, compiled, sample, backward)
                recurring.wait()
            _judge(entry, function, sample, backward, got, want)
            if not gained.compilations:
                return


def _observe(entry, function, sample, backward, convert=None):
    results, rest = _run(function, sample, backward, convert)
    if entry.name.startswith(UNDEFINED_VALUES):
        return _describe(results)
    return _resolve_ties(entry, sample, results), rest


def _judge(entry, function, sample, backward, got, want):
    cg_mlir.synchronize()
    if entry.name.startswith(UNDEFINED_VALUES):
        assert got == want
    else:
        _compare(got, want, lambda: _observe(entry, function, sample, backward, _widen))


def _check_sample(entry, sample, mode):
    _, backward, dynamic = mode

    def function(x, args, kwargs):
        results = entry.op(x, *args, **kwargs)
        return results[0] if entry.name in ONE_RESULT else results

    def observe(function, convert=None):
        return _observe(entry, function, sample, backward, convert)

    if _is_undefined(entry, sample, backward):
        return None
    try:
        want = observe(function)
    except (RuntimeError, ValueError, TypeError, AssertionError):
        return None
    outcome = Outcome("generated")
    try:
        try:
            compiled = _compile(function, True, dynamic)
            with mock.patch.object(plans, "ForeignLaunch", wraps=plans.ForeignLaunch) as made:
                got = observe(compiled)
            if made.called:
                sites = (site for call in made.call_args_list for site in call.args[1])
                outcome = Outcome("recorded", ", ".join(sorted({_name(each) for each in sites})))
                # The first call only runs such an op. A replay must not give an earlier result.
                with contextlib.suppress(RuntimeError):
                    observe(compiled, _halve)
                got = observe(compiled)
        except cg_mlir.UnsupportedError as error:
            outcome = Outcome(
                "fallback", str(error).partition("compile ")[2].rpartition(". With")[0]
            )
            got = observe(_compile(function, False, dynamic))
    except RuntimeError:
        # The fault is PyTorch's only if its own reference back end has it too.
        torch.compiler.reset()
        reference = "aot_eager" if backward else "eager"
        try:
            observe(torch.compile(function, backend=reference, fullgraph=True, dynamic=dynamic))
        except RuntimeError:
            return Outcome("untraceable")
        raise
    _judge(entry, function, sample, backward, got, want)
    if dynamic and outcome.kind == "generated":
        _check_other_sizes(entry, function, compiled, tree_map(_grow, sample), backward)
    return outcome


def check_entry(entry, device, mode):
    """Raises for a wrong value. Gives None if eager runs none of the samples."""
    # With TF32, which cuDNN has by default, the error depends on the algorithm that is chosen.
    with warnings.catch_warnings(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        warnings.simplefilter("ignore")
        samples = _choose_samples(entry, device, mode)
        outcomes = [each for sample in samples if (each := _check_sample(entry, sample, mode))]
    order = ["fallback", "recorded", "generated", "untraceable"]
    return min(outcomes, key=lambda each: order.index(each.kind), default=None)
