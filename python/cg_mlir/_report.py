"""What `cg_mlir.explain` finds, and its tables."""

import itertools
import os
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from cg_mlir._files import PathLike, replacing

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


def shorten(source: str) -> str:
    """Without the working folder, or that of installed packages."""
    return source.removeprefix(os.path.join(os.getcwd(), "")).rpartition("site-packages/")[2]  # noqa: PTH109, PTH118


def summarize_lines(lines: Iterable[str]) -> str:
    """As in "model.py:41,42 layers.py:7"."""
    files: dict[str, set[int]] = {}
    for file, _, line in (each.rpartition(":") for each in lines):
        files.setdefault(file.rpartition("/")[2], set()).add(int(line))
    return " ".join(f"{file}:{','.join(map(str, sorted(each)))}" for file, each in files.items())


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _tally(title: str, subject: str, notes: Iterable[Note]) -> Table:
    rows = [(shorten(x.source), x.what, str(count)) for x, count in Counter(notes).items()]
    return Table(title, ("Source", subject, "Times"), rows)


@dataclass(repr=False)
class Report:
    """Prints as tables, and shows as a page in a notebook."""

    name: str
    chip: str
    is_assumed: bool = False
    """It was traced on CPU tensors, which stand for those of a GPU."""
    plans: list[PlanReport] = field(default_factory=list)
    splits: list[Note] = field(default_factory=list)
    fallbacks: list[Note] = field(default_factory=list)
    caveats: list[Note] = field(default_factory=list)
    """Where a trace on a GPU would differ from this one."""

    def drop_repeats(self) -> None:
        """Dynamo meets a break again in each frame around it. Its first account is the fullest."""
        breaks = (each for each in reversed(self.splits) if each.what.startswith("Dynamo"))
        first = {each.source: each for each in breaks}
        self.splits = [first.get(each.source, each) for each in self.splits]
        for notes in (self.splits, self.fallbacks, self.caveats):
            notes[:] = dict.fromkeys(notes)

    def _count_graphs(self, is_backward: bool) -> int:
        return sum(x.graphs * x.calls for x in self.plans if x.is_backward == is_backward)

    @property
    def graphs(self) -> int:
        """How many a call launches, without its backward pass."""
        return self._count_graphs(is_backward=False)

    @property
    def nodes(self) -> int:
        return sum(len(x.device_nodes) * x.calls for x in self.plans if not x.is_backward)

    @property
    def is_one_graph(self) -> bool:
        return self.graphs == 1 and not self.splits and not self.fallbacks

    @property
    def pool_size(self) -> int:
        """In bytes. All plans share one pool."""
        return max((each.pool_size for each in self.plans), default=0)

    @property
    def live_peak(self) -> int:
        return max((each.live_peak for each in self.plans), default=0)

    @property
    def verdict(self) -> str:
        text = f"{self.name} is one graph, of {_count(self.nodes, 'node')}."
        if not (self.graphs or self.splits or self.fallbacks):
            text = f"{self.name} computes nothing on the device, so it needs no graph."
        elif not self.is_one_graph:
            splits, fallbacks = len(self.splits), len(self.fallbacks)
            text = (
                f"{self.name} is not one graph: it has {_count(self.graphs, 'graph')}, "
                f"{_count(splits, 'split')} and {_count(fallbacks, 'fallback')}."
            )
        if backward := self._count_graphs(is_backward=True):
            text += f" Its backward pass is {_count(backward, 'graph')}."
        return text

    @property
    def basis(self) -> str:
        assumption = " CPU tensors stand for the GPU's, so no move between the two is seen."
        return f"Compiled for {self.chip}." + assumption * self.is_assumed

    def _tabulate_plans(self) -> Table:
        header = "Plan", "Calls", "Graphs", "Nodes", "Kernels", "Library calls", "Pool", "Live peak"
        rows = []
        for number, plan in enumerate(self.plans, 1):
            kinds = Counter(node.kind for node in plan.device_nodes)
            counts = plan.calls, plan.graphs, kinds.total(), kinds["launch"], kinds["library"]
            sizes = map(format_size, (plan.pool_size, plan.live_peak))
            rows.append((f"{number}{' (backward)' * plan.is_backward}", *map(str, counts), *sizes))
        return Table("Plans", header, rows)

    def _tabulate_fusions(self) -> Table:
        launches: dict[str, list[Node]] = {}
        for node in (x for plan in self.plans for x in plan.device_nodes if x.kind == "launch"):
            launches.setdefault(node.name, []).append(node)
        rows = [
            (name, str(len(nodes)), summarize_lines(line for node in nodes for line in node.lines))
            for name, nodes in launches.items()
        ]
        return Table("Fusions", ("Kernel", "Nodes", "Source lines"), rows)

    def get_tables(self) -> list[Table]:
        notes = {"Splits": self.splits, "Fallbacks": self.fallbacks, "On a GPU": self.caveats}
        tables = [
            Table(title, ("Source", "Cause", "Way out"), [(shorten(x[0]), *x[1:]) for x in each])
            for title, each in notes.items()
        ]
        tables += [
            self._tabulate_plans(),
            _tally("Legalized constants", "Outcome", (x for y in self.plans for x in y.constants)),
            self._tabulate_fusions(),
            _tally("Refusals to fuse", "Reason", (x for y in self.plans for x in y.refusals)),
        ]
        return [table for table in tables if table.rows]

    def __repr__(self) -> str:
        return "\n\n".join([f"{self.verdict}\n{self.basis}", *map(str, self.get_tables())])

    def _repr_html_(self) -> str:
        from cg_mlir._report_page import render_fragment

        return render_fragment(self)

    def save(self, path: PathLike) -> None:
        """Writes one HTML page that needs no other file."""
        from cg_mlir._report_page import render_page

        with replacing(path) as file:
            file.write_text(render_page(self), encoding="utf-8", errors="backslashreplace")
