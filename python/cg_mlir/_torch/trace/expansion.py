"""Restates an op as calls that the compiler lowers, through PyTorch's decompositions."""

from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from cg_mlir._compiler import aten_signatures
from cg_mlir._torch import ops
from cg_mlir._torch.decompositions import carried
from cg_mlir._torch.decompositions.attention import (
    BACKWARD_PASSES,
    FORWARD_PASSES,
    is_left_to_pytorch,
    needs_decomposition,
)
from cg_mlir._torch.decompositions.randomness import Keys
from cg_mlir._torch.decompositions.rewrites import (
    REWRITES,
    by_name,
    functional_form,
    written_arguments,
)
from cg_mlir._torch.decompositions.table import DECOMPOSITIONS
from cg_mlir._torch.dtypes import ELEMENT_TYPES, get_carrier
from cg_mlir._torch.trace import libraries
from cg_mlir._torch.trace.numbers import SYMBOLIC, LiveNumbers, NeedsValueError, symbols_in
from cg_mlir._torch.trace.record import Call, Constant, Layout, Part, Ref, Storage, Write
from cg_mlir._torch.trace.size_checks import guard_equal_sizes
from cg_mlir._torch.trace.storages import Storages

aten = torch.ops.aten

LIFTS = (aten.lift_fresh.default, aten.lift_fresh_copy.default)
_LONG_SERIES = (aten.polygamma, aten.digamma, aten.special_zeta, aten.special_i0e, aten.special_i1e)
# Some decompositions take one dimension at a time, and others would never end.
_MAX_RECURSION = 6
_COMPUTE_IN_OUT_DTYPE = (aten.sum, aten.nansum, aten.prod, aten.mean, aten.cumsum, aten.cumprod)
# Fake tensors have checked these.
_ASSERTIONS = (
    "_assert_scalar",
    "_assert_tensor_metadata",
    "sym_constrain_range",
    "sym_constrain_range_for_size",
)


class NotCompilableError(Exception):
    """cg cannot compile the op, for the reason given."""


def tensors_in(tree: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def has_unknown_layout(tensor: torch.Tensor) -> bool:
    """Whether it depends on data, or on a live number."""
    if not tensor._has_symbolic_sizes_strides:
        return False
    numbers = (*tensor.shape, *tensor.stride(), tensor.storage_offset())
    return any(isinstance(each, torch.SymInt) and each.node.hint is None for each in numbers)


def is_composite(function: Any) -> bool:
    """Autograd decomposes these before a mode sees them, but inference mode skips it."""
    # These two also have kernels, which round a half result once, and not after each step.
    has_kernels = function in (aten.silu_backward.default, aten.mish_backward.default)
    return isinstance(function, OpOverload) and function._can_decompose() and not has_kernels


def only_describes(function: Any, result: object, storages: Storages) -> bool:
    """Whether an op that has run gave only views or metadata, and changed no data."""
    if not isinstance(function, OpOverload) or function.namespace not in ("aten", "prim", "prims"):
        return False
    if torch.Tag.inplace_view in function.tags or function.overloadpacket.__name__ in _ASSERTIONS:
        return True
    has_result = result is not None and not written_arguments(function)
    return has_result and all(storages.find(tensor) for tensor in tensors_in(result))


def _get_callee(function: OpOverload) -> str:
    return str(function).removeprefix("aten.").removesuffix(".default").replace("cg_mlir", "cg")


def may_lower(function: OpOverload) -> bool:
    """False if the op is sure to run in PyTorch."""
    return (
        _get_callee(function) in aten_signatures()
        or function in DECOMPOSITIONS
        or function in REWRITES
        or function.namespace == "cg_mlir"
        or is_composite(function)
    )


def _refuse_slow_forms(function: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Without cuDNN, PyTorch's own kernels for these are far better than what cg generates."""
    if function in (aten.convolution.default, aten.convolution_backward.default):
        is_off = args[0].is_cuda and not libraries.get_cudnn_use().convolution
        if is_off and libraries.prefers_pytorch(is_capturable=True):
            raise NotCompilableError("`torch.backends.cudnn.enabled` is off")
    elif function in FORWARD_PASSES or function in BACKWARD_PASSES:
        # Here one of PyTorch's kernels has a backward pass only if AOTAutograd left both to it.
        has_backward = function in BACKWARD_PASSES or libraries.is_training()
        given = by_name(function, args, kwargs)
        if is_left_to_pytorch(given, has_backward or given["dropout_p"] > 0):
            raise NotCompilableError("cuDNN may not run it, and PyTorch's kernel is the faster")


def _refuse_long_series(function: OpOverload, result: Any) -> None:
    """cg sums these series in float64, which costs more than a recorded call on a large tensor."""
    if (
        function.overloadpacket in _LONG_SERIES
        and result.is_cuda
        and statically_known_true(result.numel() >= 2**18)
        and libraries.prefers_pytorch(is_capturable=True)
    ):
        raise NotCompilableError("PyTorch's kernel is the faster at this size")


class Expander(TorchDispatchMode):
    """Collects the parts of one op. As a mode, it receives the ops of a decomposition."""

    def __init__(self, storages: Storages, numbers: LiveNumbers, keys: Keys) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._storages, self._numbers, self._keys = storages, numbers, keys
        self._open: list[OpOverload] = []
        self.parts: list[Part] = []

    def __torch_dispatch__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in LIFTS and not isinstance(args[0], torch._subclasses.FakeTensor):
            return self.lift(args[0])
        if function.namespace != "prim" and is_composite(function):
            with self:
                return function.decompose(*args, **kwargs)
        result = function(*args, **kwargs)
        if torch.Tag.data_dependent_output in function.tags or any(
            map(has_unknown_layout, tensors_in(result))
        ):
            if symbols_in((args, kwargs)):
                raise NeedsValueError
            raise NotCompilableError("its decomposition depends on data")
        if not only_describes(function, result, self._storages):
            self.expand(function, args, kwargs, result)
        return result

    def lift(self, data: torch.Tensor) -> torch.Tensor:
        fake = torch.empty(data.shape, dtype=data.dtype, device=data.device)
        self._storages.add(fake)
        self.parts.append(Constant(self._refer_to_carrier(fake), data))
        return fake

    def expand(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any
    ) -> None:
        """Adds the parts that give `result`, which the op gave on fake tensors."""
        for tensor in tensors_in(result):
            if not self._storages.find(tensor):
                self._storages.add(tensor)
        if not isinstance(function, OpOverload) or function.namespace not in (
            "aten",
            "prims",
            "cg_mlir",
        ):
            raise NotCompilableError("it is not one of PyTorch's own kernels")
        # The later results of attention describe a generator. The compiler refuses any use of them.
        tensors = tensors_in((args, kwargs, result[0] if function in FORWARD_PASSES else result))
        for tensor in tensors:
            if not carried.is_supported(tensor.dtype) or tensor.device.type not in ("cpu", "cuda"):
                raise NotCompilableError(f"cg has no {tensor.dtype} on {tensor.device.type}")
            stored = self._storages.ref(tensor).storage.layout.dtype
            if stored.itemsize != get_carrier(tensor.dtype).itemsize:
                raise NotCompilableError(f"it reads {stored} memory as {tensor.dtype}")
        is_carried = any(each.dtype not in ELEMENT_TYPES for each in tensors) or any(
            isinstance(leaf, complex) for leaf in tree_leaves((args, kwargs))
        )
        if kwargs.get("pin_memory"):
            raise NotCompilableError("it allocates pinned memory")

        if self._storages.symbols.exist:
            guard_equal_sizes(function, args, kwargs)
        _refuse_slow_forms(function, args, kwargs)
        if not self._open:
            _refuse_long_series(function, result)

        callee = _get_callee(function)
        written = written_arguments(function)
        if kwargs.get("generator") is not None:
            raise NotCompilableError("it draws from a generator of its own")
        decomposition = (
            carried.find_decomposition(function, result)
            if is_carried
            else DECOMPOSITIONS.get(function)
        )
        if callee in aten_signatures() and not (is_carried or needs_decomposition(function, args)):
            self._call(callee, list(by_name(function, args, kwargs).values()), result)
        elif function is ops.draw:
            key = self._keys.get(result.device)
            with self:
                key = self._keys.vary(key)
            self._call("cg.philox", [key, args[0]], result)
        elif function is ops.put:
            self.parts.append(Write(self._get_piece(*args), self._storages.ref(args[3])))
        elif function is ops.take:
            self.parts.append(
                Write(
                    self._storages.ref(result), self._get_piece(args[0], args[1], args[2], result)
                )
            )
        elif written and (functional := functional_form(function)):
            targets = [kwargs[name] for name in written if name in kwargs] or args[0]
            # The functional form may lack the defaults.
            given = list(by_name(function, args, kwargs).values())
            count = sum(not each.kwarg_only for each in function._schema.arguments)
            options = {name: value for name, value in kwargs.items() if name not in written}
            if "out" in written and function.overloadpacket in _COMPUTE_IN_OUT_DTYPE:
                options["dtype"] = options.get("dtype") or kwargs["out"].dtype
            with self:
                values = functional(*given[:count], **options)
            self._write(targets, values)
        elif decomposition and self._open.count(function) < _MAX_RECURSION:
            self._open.append(function)
            with self:
                values = decomposition(*args, **kwargs)
            self._open.pop()
            if values is NotImplemented:
                raise NotCompilableError("PyTorch does not decompose it for these arguments")
            self._write(result, values)
        else:
            raise NotCompilableError(
                f"cg has no lowering for {function}" if self._open else "cg has no lowering for it"
            )

    def _get_piece(
        self, slab: torch.Tensor, offset: int, strides: list[int], like: torch.Tensor
    ) -> Ref:
        whole = self._storages.ref(slab)
        if (
            not self._storages.symbols.are_equal(whole.layout, whole.storage.held)
            or not whole.layout.is_dense
            or whole.storage.alignment < 16
        ):
            raise NotCompilableError("a hook gave its saved tensors another layout")
        symbols = self._storages.symbols
        shape, start = symbols.get_layout(like).shape, symbols.to_size(offset)
        layout = Layout(like.dtype, shape, tuple(map(symbols.to_stride, strides)))
        return Ref(
            Storage(whole.storage.slot, slab.device, layout, layout, slab_offset=start), layout
        )

    def _write(self, targets: object, values: object) -> None:
        for target, value in zip(tree_leaves(targets), tree_leaves(values), strict=True):
            if target is value or not isinstance(target, torch.Tensor):
                continue
            if target.numel() == 0:
                self.parts.append(Call("zeros", [], [self._refer_to_carrier(target)]))
                continue
            if not isinstance(value, torch.Tensor) or value.numel() != target.numel():
                raise NotCompilableError("its decomposition gives other sizes")
            with self:
                value = value.reshape(target.shape)
                if target.dtype not in ELEMENT_TYPES:
                    target, value = (
                        carried.view_carrier(target),
                        carried.get_memory_values(value, target),
                    )
                elif value.dtype not in ELEMENT_TYPES:
                    value = carried.convert(value, target.dtype)
            self.parts.append(Write(self._storages.ref(target), self._storages.ref(value)))

    def _call(self, callee: str, arguments: list[Any], result: object) -> None:
        for position, parameter in enumerate(aten_signatures()[callee][: len(arguments)]):
            if parameter.needs_constant and symbols_in(arguments[position]):
                raise NeedsValueError
            if parameter.needs_constant and isinstance(arguments[position], torch.SymFloat):
                arguments[position] = float(arguments[position])
        results = list(map(self._refer_to_carrier, tensors_in(result)))
        self.parts.append(Call(callee, self.refer(arguments), results))

    def _refer_to_carrier(self, tensor: torch.Tensor) -> Ref:
        ref = self._storages.ref(tensor)
        return Ref(ref.storage, ref.layout.carrier)

    def refer(self, tree: Any) -> Any:
        """`tree`, with a `Ref` for each tensor and live number, and a `Size` for each size."""

        def to_ref(leaf: Any) -> Any:
            if isinstance(leaf, torch.Tensor):
                return self._storages.ref(leaf)
            if not (symbols_in(leaf) or isinstance(leaf, torch.SymFloat)):
                is_size = isinstance(leaf, torch.SymInt)
                return self._storages.symbols.to_size(leaf) if is_size else bool(leaf)
            with self:
                holder = self._storages.ref(self._numbers.compute(leaf))
            return Ref(holder.storage, holder.layout, is_number=True)

        return tree_map_only((torch.Tensor, *SYMBOLIC), to_ref, tree)
