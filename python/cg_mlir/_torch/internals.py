"""Every use of PyTorch that could break quietly in a new release.

These rely on the memory layout of its objects, on the shape of AOTAutograd's graphs, on Dynamo's
caches, or on the wording of messages. test/pytorch/test_internals.py pins each assumption. A
private function that is only called, and so fails loudly when it goes, is used where it is needed.

Dynamo is reached through `torch._dynamo`, which imports it on first use, so that loading a saved
plan does not pay for it.
"""

import contextlib
import ctypes
import logging
import operator
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import cache
from types import CodeType
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import fx
from torch._guards import ShapeGuard, TracingContext
from torch._library import simple_registry

from cg_mlir._errors import UnavailableError

# Objects and registries


def find_tensor_offset() -> int:
    """The bytes from the start of a Python tensor to its `at::Tensor`, which the bridge reads."""
    with torch.utils._python_dispatch._disable_current_modes():
        probe = torch.empty(0, device="cpu")
    # An at::Tensor is one pointer, whose value PyTorch shows as `_cdata`.
    words = list((ctypes.c_size_t * 4).from_address(id(probe)))
    if probe._cdata not in words:
        raise UnavailableError(f"cg cannot read the tensors of PyTorch {torch.__version__}")
    return ctypes.sizeof(ctypes.c_size_t) * words.index(probe._cdata)


def register_fake(name: str, fake: Callable[..., Any], library: torch.library.Library) -> None:
    """As `torch.library.register_fake`, which takes half a second to find its caller's module."""
    simple_registry.singleton.find(name).fake_impl.register(fake, __name__, lib=library)


def _call_before(owner: Any, name: str, hook: Callable[[], None]) -> None:
    original = getattr(owner, name)

    def hooked(*args: Any, **kwargs: Any) -> Any:
        hook()
        return original(*args, **kwargs)

    setattr(owner, name, hooked)


def call_before_dropping_cufft_plans(hook: Callable[[], None]) -> None:
    """PyTorch has no hook for `cufft_plan_cache.clear()`, nor for a change of its `max_size`."""
    _call_before(torch, "_cufft_clear_plan_cache", hook)
    _call_before(vars(torch.backends.cuda.cuFFTPlanCache)["max_size"], "setter", hook)


def call_before_destroying_process_groups(hook: Callable[[], None]) -> None:
    """PyTorch has no hook for `destroy_process_group`, which shuts each group down."""
    _call_before(torch.distributed.ProcessGroup, "shutdown", hook)


@cache
def silence_linalg_notice() -> None:
    """The first choice of a library for linear algebra prints that this is experimental. Inside one
    of PyTorch's methods, that becomes a Python warning, which can be ignored."""

    def choose(value: float) -> float:
        preferred = torch.backends.cuda.preferred_linalg_library()
        torch.backends.cuda.preferred_linalg_library("cusolver")
        torch.backends.cuda.preferred_linalg_library(preferred)
        return value

    with warnings.catch_warnings(action="ignore"):
        torch.zeros(1, device="cpu").apply_(choose)


def get_triton_op_body(function: Any) -> Callable[..., Any] | None:
    """The Python function behind an op of `torch.library.triton_op`."""
    name = function.name() if isinstance(function, torch._ops.OpOverload) else None
    if name not in torch._library.triton.triton_ops_to_kernels:
        return None
    return torch._library.custom_ops.OPDEFS[name]._abstract_fn  # type: ignore[no-any-return]


# Symbolic shapes


def create_size(shape_env: Any, name: str, hint: int, lower: int, upper: int | None) -> Any:
    """A `SymInt` for a new symbol, with a range that includes both ends."""
    shapes, source = (
        torch.fx.experimental.symbolic_shapes,
        torch._dynamo.source.ConstantSource(name),
    )
    symbol = shape_env.create_symbol(hint, source, shapes.DimDynamic.DYNAMIC)
    shape_env.constrain_symbol_range(symbol, lower, upper or shape_env.var_to_range[symbol].upper)
    return shape_env.create_symintnode(symbol, hint=hint)


def get_range(shape_env: Any, symbol: Any) -> tuple[int | None, int | None]:
    """Both ends are included. None stands for one that no size could reach."""
    bounds = shape_env.var_to_range[symbol]
    lower, upper = (int(x) if -(2**62) < x < 2**62 else None for x in (bounds.lower, bounds.upper))
    return lower, upper


_ARITHMETIC = ("add", "sub", "mul", "int_floordiv", "mod", "sym_min", "sym_max")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "and_", "or_")
_QUESTIONS = ("guard_bool", "guard_or_false", "guard_or_true", "expect_true")
_guards_assumptions = ContextVar("guards_assumptions", default=False)


@contextlib.contextmanager
def remembering_arithmetic(shape_env: Any) -> Iterator[None]:
    """Each fake tensor with symbolic sizes costs dozens of sympy's operations, nearly always the
    same ones. Within this context, those on the sizes of `shape_env` are done once."""
    node_type, results = torch.fx.experimental.sym_node.SymNode, dict[Any, Any]()

    def remember(name: str) -> Callable[..., Any]:
        compute, is_question = getattr(node_type, name), name in _QUESTIONS

        def look_up(node: Any, other: Any, *rest: Any) -> Any:
            second = node if is_question else other
            is_size = node.pytype is not float and second.pytype is not float
            if (
                not is_size
                or node.shape_env is not shape_env
                or node.hint is None
                or second.hint is None
            ):
                return compute(node, other, *rest)
            if (result := results.get(key := (name, node._expr, second._expr))) is None:
                result = compute(node, other, *rest)
                if not shape_env._suppress_guards_tls():
                    results[key] = result
            return result

        return look_up

    # `guarding_assumptions` must hear every question, since it minds who asks.
    names = _ARITHMETIC if _guards_assumptions.get() else (*_ARITHMETIC, *_COMPARISONS, *_QUESTIONS)
    methods: dict[str, Any] = {name: remember(name) for name in names if hasattr(node_type, name)}
    with (
        torch._dynamo.convert_frame.compile_lock,
        mock.patch.multiple(node_type, **methods),
    ):
        yield


def list_guards(shape_env: Any) -> Iterator[Any]:
    """Sympy's conditions, with those that are added meanwhile."""
    return (guard.expr for guard in shape_env.guards)


# What these ask decides only strides or a choice of kernel, and either holds for a size of 1 too.
_LAYOUT_FUNCTIONS = {
    "_reshape_view_helper", "_collapse_view_helper", "_is_non_overlapping_and_dense_or_false",
    "compute_elementwise_output_logical_to_physical_perm", "should_expand", "conv",
}  # fmt: skip
_LAYOUT_NODES = {
    "reshape", "view", "flatten", "contiguous", "linear", "matmul", "scaled_dot_product_attention",
    "attend_on_any_sizes",
}  # fmt: skip


def _is_asked_for_layout() -> bool:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        if code.co_name in _LAYOUT_FUNCTIONS and code.co_filename.startswith(torch.__path__[0]):
            return True
        # Both Dynamo and FX's interpreter run a node in a function of this name.
        if code.co_name == "run_node":
            targets = (x.target for x in frame.f_locals.values() if isinstance(x, fx.Node))
            return any(getattr(each, "__name__", each) in _LAYOUT_NODES for each in targets)
    return False


@contextlib.contextmanager
def guarding_assumptions() -> Iterator[None]:
    """PyTorch takes every symbolic size to be at least 2, and so answers `size == 1` without a
    guard. In this context every answer leaves one, and the guards then also tell whether a trace
    holds for a size of 1. The exceptions are questions about layouts, and those that only look for
    a special case, with `guard_or_false` and the like, and go on to the general one."""
    shapes = torch.fx.experimental.symbolic_shapes
    evaluate_expr, evaluate_statically = shapes.ShapeEnv.evaluate_expr, shapes._static_eval_sym_bool
    noted: set[tuple[int, Any]] = set()

    def note(shape_env: Any, question: Any, answer: Any) -> None:
        if getattr(question, "is_Relational", False) or getattr(question, "is_Boolean", False):
            condition = question if answer else ~question
            is_backed = condition.free_symbols and not shapes.free_unbacked_symbols(condition)
            if is_backed and (id(shape_env), condition) not in noted and not _is_asked_for_layout():
                noted.add((id(shape_env), condition))
                shape_env.guards.append(ShapeGuard(condition, shape_env._get_sloc(), False))

    def evaluate(shape_env: Any, question: Any, *args: Any, **kwargs: Any) -> Any:
        answer = evaluate_expr(shape_env, question, *args, **kwargs)
        if answer != kwargs.get("fallback_value") and not shape_env._suppress_guards_tls():
            note(shape_env, question, answer)
        return answer

    def evaluate_without_guards(question: Any) -> bool | None:
        if answer := evaluate_statically(question):
            note(question.node.shape_env, question.node.expr, answer)
        return answer

    with (
        torch._dynamo.convert_frame.compile_lock,
        mock.patch.object(shapes.ShapeEnv, "evaluate_expr", evaluate),
        mock.patch.object(shapes, "_static_eval_sym_bool", evaluate_without_guards),
    ):
        token = _guards_assumptions.set(True)
        try:
            yield
        finally:
            _guards_assumptions.reset(token)


def find_declared_symbols(module: fx.GraphModule, arguments: Sequence[Any]) -> set[Any]:
    """The sympy symbols of the dimensions that `mark_dynamic` has given a `max`."""
    symbols = set()
    for node, argument in zip(module.graph.find_nodes(op="placeholder"), arguments, strict=False):
        for limits in getattr(argument, "_dynamo_dynamic_range", ()):
            size = node.meta["example_value"].shape[limits.dim]
            if limits.max is not None and isinstance(size, torch.SymInt):
                symbols |= size.node.expr.free_symbols
    return symbols


def drop_pooling_guards() -> None:
    """The fake kernels of pooling round a quotient down twice, and guard on its remainder to do so.
    Dynamo would compile a network again for each parity of an image's sides."""
    if hasattr(torch._meta_registrations, "div_rtn"):
        torch._meta_registrations.div_rtn = operator.floordiv


@contextlib.contextmanager
def allowing_updates_in_loops() -> Iterator[None]:
    """Dynamo refuses a loop whose body changes a tensor in place or uses two views of one, which
    only AOTAutograd cannot follow. It also refuses one that sets an attribute and then puts the old
    constant back, as transformers' models do."""
    dynamo = torch._dynamo
    bodies, effects = dynamo.variables.higher_order_ops, dynamo.side_effects.SideEffects
    speculate, store = bodies.speculate_subgraph, effects.store_attr
    changes: list[dict[tuple[Any, str], tuple[object, object]]] = []
    """For each open body, the first and the last value of each attribute that it sets."""

    def get_constant(variable: Any) -> object:
        """Gives `...` for anything but None and the truth values."""
        is_traced = isinstance(variable, dynamo.variables.VariableTracker)
        if is_traced and variable.is_python_constant():
            variable = variable.as_python_constant()
        return variable if variable is None or type(variable) is bool else ...

    def store_attr(owner: Any, item: Any, name: str, value: Any) -> None:
        if changes and not dynamo.variables.base.is_side_effect_safe(item.mutation_type):
            held = getattr(getattr(item, "value", None), "__dict__", {}).get(name, ...)
            current = get_constant(owner.store_attr_mutations.get(item, {}).get(name, held))
            first, _ = changes[-1].get((item, name), (current, ...))
            if first is not ...:
                changes[-1][item, name] = first, get_constant(value)
                owner.store_attr_mutations.setdefault(item, {})[name] = value
                return
        store(owner, item, name, value)

    def speculate_subgraph(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("source_target") is torch.ops.higher_order.while_loop:
            kwargs |= {"supports_input_mutation": True, "supports_aliasing": True}
        changes.append({})
        try:
            result = speculate(*args, **kwargs)
        finally:
            changed = changes.pop()
        for (_, name), (first, last) in changed.items():
            if last is not first:
                raise dynamo.exc.Unsupported(f"a loop or a branch changes the attribute {name!r}")
        return result

    with (
        mock.patch.object(bodies, "speculate_subgraph", speculate_subgraph),
        mock.patch.object(effects, "store_attr", store_attr),
    ):
        yield


def surround_frames(
    is_ours: Callable[[Any], bool], context: Callable[[], contextlib.AbstractContextManager[object]]
) -> None:
    """Dynamo compiles each frame for a back end that `is_ours` in this context. Its own callbacks
    tell no back end, and `torch.compiler.reset` drops them."""
    frames = torch._dynamo.convert_frame
    original = frames._compile

    def compile_frame(*args: Any, **kwargs: Any) -> Any:
        backend: Any = args[5] if len(args) > 5 else None
        while hasattr(backend, "_torchdynamo_orig_backend"):
            backend = backend._torchdynamo_orig_backend
        with (
            context()
            if is_ours(getattr(backend, "compiler_fn", backend))
            else contextlib.nullcontext()
        ):
            return original(*args, **kwargs)

    frames._compile = compile_frame


def count_refused_rnns() -> int:
    counts = torch._dynamo.utils.counters
    reasons = (
        each for kind in ("unimplemented", "graph_break") for each in counts.get(kind, {}).items()
    )
    return sum(count for reason, count in reasons if "RNN, GRU, or LSTM" in reason)


# AOTAutograd's graphs


def save_size(forward: fx.GraphModule, backward: fx.GraphModule, size: fx.Node) -> fx.Node:
    """Has AOTAutograd pass an integer of `forward` on to `backward`, and gives its node there."""
    # Saved numbers are the last results of the forward pass, and the first arguments of the
    # backward pass.
    output = forward.graph.output_node()
    output.args = ((*output.args[0], size),)  # type: ignore[misc]
    is_number = fx.experimental.proxy_tensor.is_sym_node
    first = next(n for n in backward.graph.nodes if n.op != "placeholder" or not is_number(n))
    with backward.graph.inserting_before(first):
        added = backward.graph.placeholder(f"saved_{size.name}")
    added.target = added.name
    added.meta["val"] = size.meta["val"]
    return added


def find_incoming_gradients(backward: fx.GraphModule) -> list[int]:
    """The positions of the arguments that autograd gives, as opposed to those that were saved."""
    names = (node.name for node in backward.graph.find_nodes(op="placeholder"))
    return [position for position, name in enumerate(names) if name.startswith("tangents")]


def _get_forward_metadata() -> Any:
    context = TracingContext.try_get()
    return context.fw_metadata if context else None


def graph_mutates_inputs() -> bool:
    """For a compiler that AOTAutograd is calling."""
    metadata = _get_forward_metadata()
    return bool(metadata) and any(each.mutates_data for each in metadata.input_info)


def decline_donated_buffers() -> None:
    """AOTAutograd's donation would forbid `retain_graph`."""
    if metadata := _get_forward_metadata():
        metadata.bw_donated_idxs = []


def has_saved_tensor_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def retains_graph() -> bool:
    """Whether the running backward pass may be repeated. True outside of one."""
    return torch._C._autograd._get_current_graph_task_keep_graph()


def is_in_backward_pass() -> bool:
    return torch._C._current_graph_task_id() != -1


# Dynamo's guards and caches


def add_guard(holds: Callable[[], bool], description: str) -> None:
    """For a back end that Dynamo is calling: the graph is reused only while `holds` gives true."""

    def add_check(builder: Any, guard: Any) -> None:
        root = builder.guard_manager.root
        root.add_lambda_guard(lambda _frame: holds(), [description], guard.user_stack)

    source = torch._dynamo.source.GlobalStateSource()
    torch._dynamo.guards.install_guard(source.make_guard(add_check))


def prefer_oldest_graphs() -> None:
    """Of a frame's graphs whose guards hold, Dynamo then takes the oldest, not the last used."""
    torch._C._dynamo.eval_frame._set_lru_cache(False)  # type: ignore[attr-defined]


@contextlib.contextmanager
def discarding_traces() -> Iterator[None]:
    """Dynamo traces the frames it had given up on, and afterwards forgets what it compiled here."""
    frames, caches = torch._dynamo.convert_frame, torch._C._dynamo.eval_frame
    compiled: set[int] = set()

    def reset_frames() -> None:
        for reference in frames.input_codes.seen:
            code: CodeType | None = reference()
            if code and (id(code) in compiled or not caches._debug_get_cache_entry_list(code)):
                caches.reset_code(code)

    limits = {"recompile_limit": 1 << 16, "accumulated_recompile_limit": 1 << 16}
    with frames.compile_lock, torch._dynamo.config.patch(limits):
        reset_frames()
        try:
            with frames.register_bytecode_hook(lambda code, _: compiled.add(id(code))):
                yield
        finally:
            reset_frames()


# The wording of messages


def get_frames(node: fx.Node) -> list[tuple[str, int]]:
    """The files and lines that led to `node`, from the outermost."""
    frames = re.findall(r'^ *File "(.*)", line (\d+), in ', node.stack_trace or "", re.MULTILINE)
    return [(file, int(line)) for file, line in frames]


def get_argument_name(node: fx.Node) -> str:
    """Of a placeholder, as the user's code has it: `x.size(0)` for Dynamo's `L['x'].size()[0]`."""
    source = getattr(node.meta.get("grapharg"), "source", None)
    name = re.sub(r"^[LG]\['(\w+)'\]", r"\1", source.name if source else node.name)
    return re.sub(r"\.size\(\)\[(\d+)\]$", r".size(\1)", name).replace('"', "'")


def reads_fake_memory(error: RuntimeError) -> bool:
    """Whether a kernel raised `error` on reading the elements of a fake tensor."""
    return "its data is not allocated" in str(error)


def get_failed_guard(error: Exception) -> str | None:
    """The condition that a `RecompileError` names."""
    guard = re.search(r"- \d+/\d+: (.*?)(  +#|$)", str(error), re.MULTILINE)
    return guard[1] if guard else None


class GraphBreak(NamedTuple):
    file: str
    line: int
    cause: str | None
    hint: str | None
    skips_frame: bool
    """The whole function around the break runs in PyTorch."""


_PLACE = re.compile(r"Graph break in user code at (.*):(\d+)")
_CAUSE = re.compile(r"^(?:Graph Break Reason: )?(.+)\n +Explanation: ((?s:.*?))\n\n", re.MULTILINE)
_GENERIC_HINTS = re.compile("fundamental|report an issue|may be possible to write|Dynamo bug")


class _BreakHandler(logging.Handler):
    def __init__(self, report: Callable[[GraphBreak], None]) -> None:
        super().__init__()
        self._report = report

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if not (place := _PLACE.search(text)):
            return
        cause = _CAUSE.search(text)
        hints = re.findall(r"Hint: (.*)", text.partition("Developer debug context")[0])
        self._report(
            GraphBreak(
                place[1],
                int(place[2]),
                cause[1].strip() if cause else None,
                next((each for each in hints if not _GENERIC_HINTS.search(each)), None),
                skips_frame="falling back to eager" in text,
            )
        )


@contextlib.contextmanager
def reporting_graph_breaks(report: Callable[[GraphBreak], None]) -> Iterator[None]:
    """Reads Dynamo's log, since nothing else tells of a break that makes it skip a whole frame."""
    log = torch._dynamo.symbolic_convert.graph_break_log
    before = log.level, log.propagate, log.handlers
    torch._dynamo.utils.graph_break_dup_warning_checker.reset()
    log.setLevel(logging.DEBUG)
    log.propagate, log.handlers = False, [_BreakHandler(report)]
    try:
        yield
    finally:
        log.setLevel(before[0])
        log.propagate, log.handlers = before[1:]
