"""Calls a saved plan. It needs neither the compiler nor Dynamo, and PyTorch only for tensors."""

import json
import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from cg_mlir import _signature
from cg_mlir._bindings import Binding, Role, get_bindings
from cg_mlir._errors import Error
from cg_mlir._runtime import Plan
from cg_mlir._states import HeldTensors, Place, States

Runner = Callable[[Sequence[Any], Sequence[str]], Sequence[Any]]
"""Takes the inputs, and their names for errors. Gives the outputs."""


def _describe_plain_call(bindings: list[Binding]) -> dict[str, Any]:
    """For a plan that `cg-translate` wrote."""
    inputs, outputs = (
        [{"tensor": each.dtype} for each in bindings if (each.role == Role.OUTPUT) == is_output]
        for is_output in (False, True)
    )
    return {
        "args": {"tuple": list(enumerate(inputs))},
        "kwargs": {"dict": []},
        "result": outputs[0] if len(outputs) == 1 else {"tuple": list(enumerate(outputs))},
    }


class TensorSpec(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int | str, ...]
    """A size that varies has its name if it is the first to tell that, and is otherwise "?"."""

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join(map(str, self.shape))}]"


class Entry:
    """Call it as the function that was exported, with PyTorch's tensors or NumPy's arrays."""

    def __init__(self, plan: Plan, states: States, recover: bool) -> None:
        self._plan, self._states, self._recover = plan, states, recover
        bindings = get_bindings(self._plan)
        call = json.loads(self._plan.info.signature or "null") or _describe_plain_call(bindings)
        self._args, self._kwargs, self._result = call["args"], call["kwargs"], call["result"]
        self._build = _signature.make_builder(call["result"])
        self._dtypes = (
            _signature.list_dtypes(self._args) + _signature.list_dtypes(self._kwargs),
            _signature.list_dtypes(call["result"]),
        )
        inputs = [each for each in bindings if each.role != Role.OUTPUT][: len(self._dtypes[0])]
        self._on_device = next((n for n, each in enumerate(inputs) if not each.on_host), None)
        is_plain = not self._kwargs["dict"] and all("tensor" in x for _, x in self._args["tuple"])
        self._plain_names = [f"args[{n}]" for n in range(len(inputs))] if is_plain else None
        self._runners: dict[object, Runner] = {}

    @property
    def inputs(self) -> list[TensorSpec]:
        places = [
            *_signature.list_places(self._args, "args"),
            *_signature.list_places(self._kwargs, "kwargs"),
        ]
        return self._describe(places, are_outputs=False)

    @property
    def outputs(self) -> list[TensorSpec]:
        return self._describe(_signature.list_places(self._result, "result"), are_outputs=True)

    @property
    def sizes(self) -> dict[str, range]:
        """Those that vary."""
        return {each.name.decode(): range(each.min, each.max + 1) for each in self._plan.symbols}

    def _describe(self, places: list[str], are_outputs: bool) -> list[TensorSpec]:
        names = {
            (each.binding, each.dimension): each.name.decode()
            for each in self._plan.symbols
            if (each.factor, each.offset) == (1, 0)
        }
        bindings = enumerate(get_bindings(self._plan))
        chosen = [(n, each) for n, each in bindings if (each.role == Role.OUTPUT) == are_outputs]
        found = []
        for place, dtype, (n, each) in zip(places, self._dtypes[are_outputs], chosen, strict=False):
            shape = [
                x if x >= 0 else names.get((n, axis), "?") for axis, x in enumerate(each.shape)
            ]
            is_paired = dtype.startswith("complex") and dtype != each.dtype
            found.append(TensorSpec(place, dtype, tuple(shape[:-1] if is_paired else shape)))
        return found

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, each)) for each in (self.inputs, self.outputs))
        return f"{self._plan.info.name.decode()}({inputs}) -> ({outputs})"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        inputs: Sequence[Any] = args
        names = self._plain_names
        if names is None or kwargs or len(args) != len(names):
            found = [
                *_signature.match(self._args, args, "args"),
                *_signature.match(self._kwargs, kwargs, "kwargs"),
            ]
            inputs, names = [each for each, _ in found], [name for _, name in found]
        place = self._find_place(inputs)
        runner = self._runners.get(place) or self._add_runner(place)
        self._states.latest = (place,)
        return self._build(iter(runner(inputs, names)))

    def _find_place(self, inputs: Sequence[Any]) -> Place:
        torch, latest = sys.modules.get("torch"), self._states.latest
        # An entry that has no tensor to tell by goes on with the state that the last call used.
        follows = latest if self._plan.info.entry_count > 1 else None
        if follows and not inputs:
            return follows[0]
        if torch is None or (inputs and not isinstance(inputs[0], torch.Tensor)):
            return None
        if self._on_device is not None:
            return getattr(inputs[self._on_device], "device", inputs[0].device)
        if follows and follows[0] is not None:
            return follows[0]
        if torch.cuda.is_available():
            return torch.device("cuda", torch.cuda.current_device())
        return torch.device("cpu")

    def _add_runner(self, place: Place) -> Runner:
        # Each of the two imports takes time that the other kind of caller need not spend.
        with self._states.lock:
            state = self._states.open(place)
            if place not in self._runners and place is None:
                from cg_mlir._arrays import ArrayRunner

                self._runners[place] = ArrayRunner(self._plan, state, *self._dtypes)
            elif place not in self._runners:
                from cg_mlir._torch.run.loaded import TensorRunner

                self._runners[place] = TensorRunner(
                    self._plan, state, place, *self._dtypes, self._recover
                )
            return self._runners[place]


class LoadedPlan:
    """`plan[name]` is an entry. If there is only one, the plan can be called in its place."""

    def __init__(self, plan: Plan, recover: bool, sibling: States | None = None) -> None:
        self._plan, self._recover, self._states = plan, recover, States(plan, sibling)
        self.entries = {
            name: Entry(Plan(plan, name), self._states, recover) for name in plan.entry_names
        }
        self._only = next(iter(self.entries.values())) if len(self.entries) == 1 else None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._only is None:
            raise Error(f"the plan has the entries {list(self.entries)}; call one, as plan[name]")
        return self._only(*args, **kwargs)

    def __getitem__(self, name: str) -> Entry:
        if name not in self.entries:
            raise KeyError(f"the plan has no entry {name!r}; it has {list(self.entries)}")
        return self.entries[name]

    @cached_property
    def weights(self) -> HeldTensors:
        return HeldTensors(self._states, is_state=False)

    @cached_property
    def state(self) -> HeldTensors:
        return HeldTensors(self._states, is_state=True)

    def reset(self) -> None:
        """Restores the state's first values. The weights stay as they are."""
        self._states.reset()

    def new_state(self) -> "LoadedPlan":
        """The same entries and the same copy of the weights, with a state at its first values."""
        return LoadedPlan(self._plan, self._recover, self._states)
