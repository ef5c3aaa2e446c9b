"""Records the ATen ops that a graph dispatches on fake tensors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch._C import DispatchKey
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    UnsupportedOperatorException,
)
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import TreeSpec, tree_leaves, tree_map_only, tree_unflatten

from cg_mlir._torch import capturable, internals, ops
from cg_mlir._torch.decompositions import counting, rewrites
from cg_mlir._torch.decompositions.attention import BACKWARD_PASSES, FORWARD_PASSES
from cg_mlir._torch.decompositions.randomness import Keys
from cg_mlir._torch.decompositions.table import DECOMPOSITIONS
from cg_mlir._torch.fallbacks import SIZE_NEEDS_RUNNING, UntraceableError, find_caller
from cg_mlir._torch.trace import effects, libraries, strides
from cg_mlir._torch.trace.expansion import (
    LIFTS,
    Expander,
    NotCompilableError,
    has_unknown_layout,
    is_composite,
    only_describes,
    tensors_in,
)
from cg_mlir._torch.trace.numbers import DTYPES, LiveNumbers, NeedsValueError, get_value, symbols_in
from cg_mlir._torch.trace.record import (
    Call,
    Layout,
    Op,
    Ref,
    Segment,
    Storage,
    StreamOp,
    Write,
    refs_in,
)
from cg_mlir._torch.trace.size_checks import count_elements, guard_choices
from cg_mlir._torch.trace.storages import Storages

aten = torch.ops.aten

# AOTAutograd's forms of an op that writes its arguments. Each copies those, and then calls the op.
_FUNCTIONAL_WRAPPERS = (
    "auto_functionalized",
    "auto_functionalized_v2",
    "triton_kernel_wrapper_functional",
)


class SegmentEnd(BaseException):
    """The trace needs something that only running the ops so far can tell."""

    def __init__(self, question: list[Ref] | Op, kept: set[Storage]) -> None:
        self.question, self.kept = question, kept


class StaticArguments(BaseException):
    """The trace needs the values of these arguments."""

    def __init__(self, numbers: set[int]) -> None:
        self.numbers = numbers


class Recorder(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(
        self,
        storages: Storages,
        numbers: LiveNumbers,
        arguments: Sequence[Any],
        static: dict[int, Any],
        answers: Sequence[Any],
    ) -> None:
        """`static` has the values of some arguments, and `answers` how earlier segments ended."""
        super().__init__()  # type: ignore[no-untyped-call]
        self.storages, self._numbers, self._static = storages, numbers, static
        self._symbols = storages.symbols
        self._arguments, self._answers = arguments, list(answers)
        self._wanted: set[int] = set()
        self._argument_count = self.first_slot = storages.slot_count
        self._constants: dict[Storage, torch.Tensor] = {}
        self._changed: set[Storage] = set()
        self._gpu: torch.device | None = None
        self._slabs: list[Storage] = []
        self.keys = Keys(storages)
        self.ops: list[Op | StreamOp] = []
        self._is_first_segment = True
        self._is_nested = False
        # Those of the FX node at hand.
        self.reads_items = False
        self.source = find_caller()
        self.stream: int | None = None
        self.autocast: dict[str, torch.dtype] = {}

    def __torch_dispatch__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is torch.ops.prim.device.default:
            return args[0].fake_device
        if self._symbols.exist:
            guard_choices(function, args, kwargs)
        if function is aten._local_scalar_dense.default:
            return self._item(args[0])
        if function is ops.random_key:
            return self.keys.get(args[0])
        if function is ops.slab:
            slab = function(*args)
            self._slabs.append(self.storages.add(slab).storage)
            return slab
        if function in LIFTS and not isinstance(args[0], FakeTensor):
            return self._lift(args[0])
        with self:
            restated = self._restate(function, args, kwargs)
        return self._record(function, args, kwargs) if restated is NotImplemented else restated

    def _restate(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if function is aten.nonzero.default:
            return rewrites.nonzero(args[0], self._read_count)
        if function is aten.repeat_interleave.Tensor and kwargs.get("output_size") is None:
            return function(args[0], output_size=self._read_count(args[0].clamp(min=0).sum()))
        if function in rewrites.REWRITES:
            return rewrites.REWRITES[function](*args, **kwargs)
        if function in FORWARD_PASSES and (
            libraries.is_step() or rewrites.by_name(function, args, kwargs)["dropout_p"] > 0
        ):
            return FORWARD_PASSES[function](*args, **kwargs)
        if function in BACKWARD_PASSES and libraries.is_step():
            return BACKWARD_PASSES[function](*args, **kwargs)
        if str(function).startswith("aten._foreach_"):
            return rewrites.foreach(function, args, kwargs)
        if str(function) == "flex_lib.zeros_and_scatter.default":
            shape, indices, values = args
            return aten.index_put(values.new_zeros(shape), indices, values, accumulate=True)
        if function is aten.bincount.default:
            return counting.bincount(self._read_count, *args, **kwargs)
        if getattr(function, "__name__", "") in _FUNCTIONAL_WRAPPERS:
            return function.py_kernels[DispatchKey.CompositeExplicitAutograd](*args, **kwargs)
        if body := internals.get_triton_op_body(function):
            return body(*args, **kwargs)
        if str(function) == "_c10d_functional.wait_tensor.default" and self._is_awaited(args[0]):
            return args[0].clone()
        if function is aten._assert_scalar.default and symbols_in(args):
            raise NeedsValueError
        return function.decompose(*args, **kwargs) if is_composite(function) else NotImplemented

    def _is_awaited(self, tensor: torch.Tensor) -> bool:
        """A collective that is vouched for waits for itself, inside its recording."""
        storage = self.storages.ref(tensor).storage
        ops = (each for each in reversed(self.ops) if isinstance(each, Op))
        last = next((op for op in ops if storage in (*op.created, *op.written)), None)
        return bool(
            last
            and capturable.is_collective(last.function)
            and capturable.is_vouched(last.function)
        )

    @contextmanager
    def nesting(self) -> Iterator[list[Op]]:
        """Gives the ops that are recorded meanwhile, which are not the segment's own."""
        outer = self.ops, self._is_nested, self.source
        ops: list[Any] = []
        self.ops, self._is_nested = ops, True
        try:
            yield ops
        finally:
            self.ops, self._is_nested, self.source = outer

    def _ask(self, question: list[Ref] | Op) -> Any:
        if self._is_nested:
            raise NotCompilableError("its body needs a value on the host")
        if not self._answers:
            raise SegmentEnd(question, self.storages.alive())
        self.ops, self.first_slot, self._is_first_segment = [], self.storages.slot_count, False
        return self._answers.pop(0)

    def read(self, holders: list[torch.Tensor]) -> tuple[Any, ...]:
        """The values of host tensors, which ends a segment. An integer becomes a symbol."""
        refs = map(self.storages.ref, holders)
        values = self._ask([Ref(ref.storage, ref.layout, is_number=True) for ref in refs])
        symbols, name = self._symbols, f"the value read at line {self.source.line}"
        return tuple(
            symbols.to_number(symbols.take_integer(name)) if type(each) is int else each
            for each in values
        )

    def _read_count(self, count: torch.Tensor) -> Any:
        return self.read([count.cpu()])[0]

    def read_symbols(self, symbols: set[Any]) -> dict[Any, Any]:
        numbers = {x: n for x, n in self._numbers.arguments.items() if x in symbols}
        if numbers and self._is_first_segment:
            self._wanted.update(numbers.values())
            if numbers.keys() == symbols:
                with _disable_current_modes():
                    return {x: get_value(self._arguments[n]) for x, n in numbers.items()}
        ordered = sorted(symbols, key=str)
        return dict(
            zip(ordered, self.read([self._numbers.holders[each] for each in ordered]), strict=True)
        )

    @contextmanager
    def finding_static_arguments(self) -> Iterator[None]:
        """A trace that reads an argument is void. It goes on, to find all such in one pass."""
        try:
            yield
        except Exception:
            if not self._wanted:
                raise
        if self._wanted:
            raise StaticArguments(self._wanted)

    def _begin(self, function: Any) -> tuple[Op, Expander]:
        expander = Expander(self.storages, self._numbers, self.keys)
        is_ordered = torch.are_deterministic_algorithms_enabled()
        return Op(
            function,
            (),
            {},
            [],
            self.source,
            self.stream,
            self.autocast,
            is_ordered,
            libraries.get_cudnn_use(),
            expander.parts,
        ), expander

    def end_segment(self, kept: set[Storage], **ending: Any) -> Segment:
        keys = [key for key in self.keys.made if key.slot >= self.first_slot]
        slabs = [slab for slab in self._slabs if slab.slot >= self.first_slot]
        return Segment(
            self.ops,
            self.first_slot,
            self.storages.slot_count,
            keys,
            slabs,
            kept,
            self.source,
            self._symbols.find_domain(count_elements(self.ops) if self._symbols.exist else ()),
            **ending,
        )

    def refer(self, tree: Any) -> Any:
        """`tree` with `Ref`s, after an op that computes its live numbers."""
        op, expander = self._begin(None)
        referred = expander.refer(tree)
        if op.parts:
            self.ops.append(op)
        return referred

    def _lift(self, data: torch.Tensor) -> torch.Tensor:
        op, expander = self._begin(aten.clone.default)
        fake = expander.lift(data)
        op.args, op.results = (data,), [self.storages.ref(fake)]
        self._constants[self.storages.ref(fake).storage] = data
        self.ops.append(op)
        return fake

    def _item(self, tensor: torch.Tensor) -> Any:
        storage = self.storages.ref(tensor).storage
        is_pristine = (
            storage not in self._changed
            and storage.layout.size == 1
            and storage.layout.dtype == tensor.dtype
        )
        if is_pristine and storage in self._constants:
            with _disable_current_modes():
                return self._constants[storage].item()
        is_argument = (
            is_pristine and storage.slot < self._argument_count and storage.device.type == "cpu"
        )
        if is_argument and storage.slot in self._static:
            return self._static[storage.slot]
        if tensor.dtype.is_complex:
            return self._record(aten._local_scalar_dense.default, (tensor,), {})
        with self:
            holder = tensor.reshape(()).to(
                "cpu", DTYPES[float if tensor.is_floating_point() else int], copy=True
            )
        number = self._numbers.add(holder, storage.slot if is_argument else None)
        if self.reads_items:
            (number,) = self.read_symbols(symbols_in(number)).values()
        return number != 0 if tensor.dtype == torch.bool else number

    def _record(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        op, expander = self._begin(function)
        # The op may change the metadata of its arguments.
        before = tree_map_only(torch.Tensor, self.storages.ref, (args, kwargs))
        # What a fake kernel assumes of sizes that it makes up does not outlast them.
        assumptions = self._numbers.shape_env.num_deferred_runtime_asserts
        result, is_supported = None, True
        try:
            result = strides.correct(function, args, function(*args, **kwargs))
            depends_on_data = any(map(has_unknown_layout, tensors_in(result))) or bool(
                symbols_in(result)
            )
        except (DataDependentOutputException, DynamicOutputShapeException):
            depends_on_data = True
        except UnsupportedOperatorException:
            # It has no meta kernel, but its decomposition can tell the result's layout.
            if function in DECOMPOSITIONS:
                with self:
                    result = DECOMPOSITIONS[function](*args, **kwargs)
                if result is not NotImplemented:
                    return result
            result, is_supported, depends_on_data = None, False, True
        if depends_on_data:
            if symbols_in((args, kwargs)):
                raise NeedsValueError
            (op.args, op.kwargs), op.refusal = self.refer(before), SIZE_NEEDS_RUNNING
            self._numbers.shape_env.num_deferred_runtime_asserts = assumptions
            # The results of an op without a fake kernel seldom depend on data.
            return self._adopt(
                tensors_in(result), is_supported or self._symbols.exist, *self._ask(op)
            )

        may_grow = not isinstance(function, OpOverload) or function._schema.is_mutable
        has_grown = [self._notice_growth(x) for x in tensors_in((args, kwargs))] if may_grow else ()
        if only_describes(function, result, self.storages):
            return result
        if any(has_grown):
            before = tree_map_only(torch.Tensor, self.storages.ref, (args, kwargs))
        op.results = [
            self.storages.add(leaf)
            if isinstance(leaf, torch.Tensor) and not self.storages.find(leaf)
            else None
            for leaf in tree_leaves(result)
        ]
        try:
            self._check_devices(tensors_in((args, kwargs, result)))
            expander.expand(function, args, kwargs, result)
        except NotCompilableError as error:
            op.refusal = str(error)
        except Exception as error:
            # It may well work for a live number's value, or for static sizes.
            if symbols_in((args, kwargs)) or self._symbols.exist:
                raise
            op.refusal = f"its decomposition fails with {error!r}"
        must_be_recorded = op.refusal and libraries.forbids_fallbacks()
        if (
            must_be_recorded
            and symbols_in((args, kwargs))
            and (capturable.is_trusted(function) or capturable.is_vouched(function))
        ):
            # A recording holds the values of its numbers.
            raise NeedsValueError
        op.args, op.kwargs = self.refer(before)
        op.written, op.maybe_written = (
            {self.storages.ref(tensor).storage for tensor in tensors_in(each)}
            for each in effects.find_writes(function, args, kwargs)
        )
        self._changed.update(ref.storage for ref in refs_in(before) if op.refusal)
        self._changed.update(part.target.storage for part in op.parts if isinstance(part, Write))
        self.ops.append(op)
        return result

    def _check_devices(self, tensors: list[torch.Tensor]) -> None:
        for device in (tensor.device for tensor in tensors if tensor.is_cuda):
            self._gpu = self._gpu or device
            if device != self._gpu:
                raise NotCompilableError(f"it uses {device}, and the graph runs on {self._gpu}")

    def _notice_growth(self, tensor: torch.Tensor) -> bool:
        """`resize_` and `out=` may give an empty tensor memory, which is then a new storage."""
        storage = self.storages.ref(tensor).storage
        if tensor.untyped_storage().nbytes() <= self._symbols.to_number(storage.layout.nbytes):
            return False
        if not storage.layout.is_empty or storage.slot < self._argument_count:
            raise UntraceableError("it resizes a tensor in place")
        op, _ = self._begin(None)
        grown = self.storages.add(tensor).storage
        op.parts.append(Call("zeros", [], [Ref(grown, grown.layout)]))
        self.ops.append(op)
        return True

    def _adopt(
        self, expected: list[torch.Tensor], varies: bool, structure: TreeSpec, *leaves: Any
    ) -> Any:
        """Fake results like those that an op gave when it ran. They take the next slots.
        `expected` has what its fake kernel gave, if anything."""
        fakes, symbols, guesses = [], self._symbols, iter(expected)
        earlier: list[Any] = []

        def get_candidates(layout: Layout, guess: torch.Tensor | None) -> list[list[Any]]:
            if not varies:
                return [[size] for size in layout.shape]
            if guess is None or guess.dim() != len(layout.shape):
                return [earlier] * len(layout.shape)
            return [earlier if symbols_in(x) else [symbols.to_size(x)] for x in guess.shape]

        for leaf in leaves:
            if isinstance(leaf, tuple):
                layout, device = leaf
                candidates = get_candidates(layout, next(guesses, None))
                layout = symbols.take_layout(
                    layout, f"result at line {self.source.line}", candidates
                )
                earlier += layout.shape
                leaf = torch.empty_strided(
                    *symbols.to_numbers(layout), dtype=layout.dtype, device=device
                )
                self.storages.add(leaf)
            fakes.append(leaf)
        self.first_slot = self.storages.slot_count
        return tree_unflatten(fakes, structure)
