"""The parts of a report: its notes, plans and tables, which its text and its page both show."""

import itertools
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

_UNKNOWN = "<unknown>"
_COLUMN_WIDTH = 46


class Note(NamedTuple):
    source: str
    """As in "model.py:41"."""
    what: str
    way_out: str = ""


@dataclass(frozen=True)
class Node:
    kind: str
    name: str
    lines: list[str]
    graph: int | str | None
    """The number of its graph, "host" for work on the host, and None for a transfer."""
    after: dict[int, bool]
    """The earlier nodes that it waits for, and whether it may start while each still runs."""
    nested: list["Node"]

    @classmethod
    def parse(cls, data: Any) -> Self:
        return cls(
            data["kind"],
            data.get("name", data["kind"]).removeprefix("cg."),
            data["lines"],
            data.get("graph"),
            {edge["node"]: edge["overlaps"] for edge in data.get("after", ())},
            [cls.parse(each) for body in data.get("bodies", ()) for each in body],
        )

    @property
    def source(self) -> str:
        return self.lines[0] if self.lines else _UNKNOWN


class Buffer(NamedTuple):
    """Bytes of the pool, and the first and last node that uses them."""

    offset: int
    size: int
    first: int
    last: int


def _flatten(nodes: Iterable[Node]) -> list[Node]:
    return [each for node in nodes for each in (node, *_flatten(node.nested))]


@dataclass
class PlanReport:
    nodes: list[Node]
    pool_size: int
    buffers: list[Buffer]
    constants: list[Note]
    refusals: list[Note]
    is_backward: bool
    calls: int = 1

    @classmethod
    def parse(cls, data: Any, is_backward: bool) -> Self:
        def remarks(prefix: str) -> list[Note]:
            return [
                Note((each["lines"] or [_UNKNOWN])[0], each["text"].removeprefix(prefix))
                for each in data["remarks"]
                if each["text"].startswith(prefix)
            ]

        return cls(
            list(map(Node.parse, data["nodes"])),
            data["pool"],
            sorted(Buffer(**each) for each in data["buffers"]),
            remarks("legalized: "),
            remarks("not fused: "),
            is_backward,
        )

    @property
    def graphs(self) -> int:
        return len({node.graph for node in self.nodes if isinstance(node.graph, int)})

    @property
    def device_nodes(self) -> list[Node]:
        return _flatten(node for node in self.nodes if isinstance(node.graph, int))

    @property
    def live_peak(self) -> int:
        """The most bytes that are in use at once, if the nodes run one after another."""
        changes = [0] * (len(self.nodes) + 1)
        for buffer in self.buffers:
            changes[buffer.first] += buffer.size
            changes[buffer.last + 1] -= buffer.size
        return max(itertools.accumulate(changes))


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __str__(self) -> str:
        cells = [
            [textwrap.wrap(cell, _COLUMN_WIDTH, break_long_words=False) for cell in row]
            for row in (self.header, *self.rows)
        ]
        widths = [
            max(len(x) for cell in column for x in cell) for column in zip(*cells, strict=True)
        ]
        cells.insert(1, [["-" * width] for width in widths])
        lines = (line for row in cells for line in itertools.zip_longest(*row, fillvalue=""))
        return "\n".join(
            [self.title, *("  ".join(map(str.ljust, x, widths)).rstrip() for x in lines)]
        )


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.{0 if unit == 'B' else 1}f} {unit}"
        size /= 1024
    return f"{size:.2f} GiB"


def summarize_lines(lines: Iterable[str]) -> str:
    """As in "model.py:41,42 layers.py:7"."""
    files: dict[str, set[int]] = {}
    for file, _, line in (each.rpartition(":") for each in lines):
        files.setdefault(file.rpartition("/")[2], set()).add(int(line))
    return " ".join(f"{file}:{','.join(map(str, sorted(each)))}" for file, each in files.items())
