"""The `options` of torch.compile."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, Self


class Observer(Protocol):
    """Is told what becomes of a graph. It gets the fallbacks in place of the user."""

    def note_fallback(self, subject: str, reason: str, source: Any) -> None: ...
    def note_plan(self, translation: Any, source: Path) -> None: ...
    def note_backward(self, executor: Callable[..., Any], part: Any) -> None: ...
    def note_fixed(self, symbols: Sequence[str], reason: str) -> None: ...
    def note_segment(self, segment: Any) -> None:
        """Must raise for a last segment, whose launches are not made."""


@dataclasses.dataclass(frozen=True)
class Options:
    strict: bool = False
    """Handing an op back to PyTorch is an error."""
    debug: bool = False
    """Run node by node, and name the one that fails."""
    recover: bool = False
    """On a GPU, a failed check leaves the process usable, and is raised by a later call."""
    tune: bool = True
    """Time other kernels and library algorithms, unless PyTorch is set to be deterministic."""
    max_variants: int = 64
    """How many variants and static plans of a graph are kept."""
    dump: str | os.PathLike[str] | None = None
    """A folder for the IR: as it is imported, and after each phase."""
    observer: Observer | None = None
    """For `explain`. Users cannot give it, nor those below."""
    gives_gradients: bool = False
    consumes_saved: bool = False
    """For a backward pass whose graph is not retained, so that it may overwrite its slab."""
    name: str = "cg"
    """For profiles."""

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        kinds: dict[str, Any] = {
            "strict": int,
            "debug": int,
            "recover": int,
            "tune": int,
            "max_variants": int,
            "dump": str | os.PathLike,
        }
        for name, value in given.items():
            if name not in kinds:
                raise ValueError(f"cg has no option {name!r}; it has {', '.join(kinds)}")
            if not isinstance(value, kinds[name]) or (name == "max_variants" and value < 1):
                raise ValueError(f"{value!r} is not valid for cg's option {name!r}")
        return cls(**given)
