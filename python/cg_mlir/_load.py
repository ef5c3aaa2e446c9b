"""Calls a saved plan. It needs neither the compiler nor Dynamo, and PyTorch only for tensors."""

import json
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from cg_mlir import _signature
from cg_mlir._bindings import Binding, Role, get_bindings
from cg_mlir._files import PathLike
from cg_mlir._runtime import Plan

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


class LoadedPlan:
    """Call it as the function that was exported, with PyTorch's tensors or NumPy's arrays."""

    def __init__(self, path: PathLike, recover: bool = False) -> None:
        self._plan, self._recover = Plan(Path(path)), recover
        bindings = get_bindings(self._plan)
        call = json.loads(self._plan.info.signature or "null") or _describe_plain_call(bindings)
        self._args, self._kwargs = call["args"], call["kwargs"]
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
        self._lock = threading.Lock()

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
        return self._build(iter(runner(inputs, names)))

    def _find_place(self, inputs: Sequence[Any]) -> Any:
        """PyTorch's device, or None for arrays."""
        torch = sys.modules.get("torch")
        if torch is None or (inputs and not isinstance(inputs[0], torch.Tensor)):
            return None
        if self._on_device is not None:
            return getattr(inputs[self._on_device], "device", inputs[0].device)
        if torch.cuda.is_available():
            return torch.device("cuda", torch.cuda.current_device())
        return torch.device("cpu")

    def _add_runner(self, place: Any) -> Runner:
        # Each of the two imports takes time that the other kind of caller need not spend.
        with self._lock:
            if place not in self._runners and place is None:
                from cg_mlir._arrays import ArrayRunner

                self._runners[place] = ArrayRunner(self._plan, *self._dtypes)
            elif place not in self._runners:
                from cg_mlir._torch.run.loaded import TensorRunner

                self._runners[place] = TensorRunner(self._plan, place, *self._dtypes, self._recover)
            return self._runners[place]
