"""The weights and the state of a loaded plan, in each place where it is called."""

import ctypes
import functools
import sys
import threading
import weakref
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from cg_mlir import _native
from cg_mlir._bindings import Binding, Role
from cg_mlir._errors import Error, UnavailableError
from cg_mlir._runtime import Device, Plan, State

if TYPE_CHECKING:
    from cg_mlir._arrays import Storage

Place = Any
"""PyTorch's device, or None for NumPy's arrays."""
_Written = dict[tuple[int, int], tuple[_native.HeldTensor, "Storage"]]
"""The latest values, by `_identify`."""


def _identify(held: _native.HeldTensor) -> tuple[int, int]:
    """The same for all the names of tied weights."""
    return held.first_value, held.size


def _open_device(place: Place) -> Device:
    if place is not None:
        from cg_mlir._torch.run import devices

        if place.type not in ("cpu", "cuda"):
            raise Error(f"a plan runs on CPU or CUDA tensors, and these are on {place}")
        return devices.open_device(place)
    try:
        return Device.cuda()
    except UnavailableError:
        return Device.host()


def _get_stream(place: Place) -> int:
    if place is None or place.type != "cuda":
        return 0
    return int(sys.modules["torch"].cuda.current_stream(place).cuda_stream)


def _allocate(held: _native.HeldTensor) -> "Storage":
    from cg_mlir._arrays import Storage

    shape, strides = held.type.shape[: held.type.rank], held.type.strides[: held.type.rank]
    dtype = held.dtype.decode()
    return Storage(Binding(dtype, tuple(shape), tuple(strides), Role.INPUT, True, 1, held.size))


def _lay_out(held: _native.HeldTensor, value: Any) -> "Storage":
    """Raises unless `value` has the dtype and the shape of the held tensor."""
    import numpy as np

    storage, name, torch = _allocate(held), repr(held.name.decode()), sys.modules.get("torch")
    is_tensor = torch is not None and isinstance(value, torch.Tensor)
    if not (is_tensor or isinstance(value, np.ndarray | np.generic)):
        raise Error(f"{name} is a {type(value).__name__}, and the plan needs a tensor or an array")
    dtype = str(value.dtype).removeprefix("torch.") if is_tensor else value.dtype.name
    if dtype != storage.binding.dtype:
        raise Error(f"{name} has dtype {dtype}, and the plan needs {storage.binding.dtype}")
    if torch and is_tensor:
        flat = torch.empty(value.numel(), dtype=value.dtype, device="cpu")
        flat.view(value.shape).copy_(value.detach())
        value = flat.view(torch.uint8).numpy().view(dtype).reshape(value.shape)
    storage.assign(np.asarray(value), name)
    return storage


def _write(state: State, place: Place, held: _native.HeldTensor, value: "Storage") -> None:
    source = _native.Tensor(value.address, held.type)
    _native.runtime().cg_state_write(state.handle, held.name, source, _get_stream(place))


class States:
    """A place gets its state at its first call, with all that has been written until then."""

    def __init__(self, plan: Plan, sibling: Self | None = None) -> None:
        self._plan = plan
        self._opened: dict[Place, State] = {}
        self._written_state: _Written = {}
        self._written_weights: _Written = sibling._written_weights if sibling else {}
        self._siblings: weakref.WeakSet[States] = (
            sibling._siblings if sibling else weakref.WeakSet()
        )
        self.lock: threading.RLock = sibling.lock if sibling else threading.RLock()
        self.latest: tuple[Place] | None = None
        """The place of the latest call."""
        with self.lock:
            self._siblings.add(self)

    @functools.cached_property
    def held(self) -> dict[str, _native.HeldTensor]:
        info = self._plan.info
        return {each.name.decode(): each for each in info.held[: info.held_count]}

    def open(self, place: Place) -> State:
        with self.lock:
            if place not in self._opened:
                others = (each._opened[place] for each in self._siblings if place in each._opened)
                other = next(others, None)
                state = State(self._plan, other.device if other else _open_device(place), other)
                written = self._written_state | ({} if other else self._written_weights)
                for held, value in written.values():
                    _write(state, place, held, value)
                self._opened[place] = state
            return self._opened[place]

    def reset(self) -> None:
        with self.lock:
            self._written_state.clear()
            for place, state in self._opened.items():
                _native.runtime().cg_state_reset(state.handle, _get_stream(place))

    def read(self, name: str) -> "Storage":
        held = self.held[name]
        value = _allocate(held)
        with self.lock:
            if held.is_state and self.latest:
                state, stream = self._opened[self.latest[0]], _get_stream(self.latest[0])
                target = _native.Tensor(value.address, held.type)
                _native.runtime().cg_state_read(state.handle, held.name, target, stream)
            else:
                written = self._get_written(held).get(_identify(held))
                source = written[1].address if written else held.first_value
                ctypes.memmove(value.address, source, held.size)
        return value

    def write(self, values: Mapping[str, "Storage"]) -> None:
        with self.lock:
            for name, value in values.items():
                held = self.held[name]
                owners = [self] if held.is_state else self._siblings
                opened = {place: state for each in owners for place, state in each._opened.items()}
                for place, state in opened.items():
                    _write(state, place, held, value)
                self._get_written(held)[_identify(held)] = held, value

    def _get_written(self, held: _native.HeldTensor) -> _Written:
        return self._written_state if held.is_state else self._written_weights


class HeldTensors(Mapping[str, Any]):
    """The weights or the state of a loaded plan, by name. Reading gives a copy on the host."""

    def __init__(self, states: States, is_state: bool) -> None:
        self._states, self._kind = states, "state" if is_state else "weight"
        self._held = {name: x for name, x in states.held.items() if bool(x.is_state) == is_state}

    def __iter__(self) -> Iterator[str]:
        return iter(self._held)

    def __len__(self) -> int:
        return len(self._held)

    def __contains__(self, name: object) -> bool:
        return name in self._held

    def __repr__(self) -> str:
        return f"HeldTensors({list(self)})"

    def _find(self, name: str) -> _native.HeldTensor:
        if name not in self._held:
            import difflib

            nearest = difflib.get_close_matches(str(name), self._held, cutoff=0)
            raise KeyError(f"the plan has no {self._kind} {name!r}; the nearest are {nearest}")
        return self._held[name]

    def __getitem__(self, name: str) -> Any:
        dtype = self._find(name).dtype.decode()
        array, torch = self._states.read(name).array, sys.modules.get("torch")
        if torch is None or self._states.latest == (None,):
            return array
        tensor = torch.empty(array.size, dtype=getattr(torch, dtype), device="cpu")
        tensor.view(torch.uint8).numpy().view(dtype).reshape(array.shape)[...] = array
        return tensor.view(array.shape)

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def update(self, values: Mapping[str, Any]) -> None:
        """Checks every name, shape and dtype before it writes any."""
        self._states.write({name: _lay_out(self._find(name), x) for name, x in values.items()})
