"""What `cg_mlir.explain` finds, and its tables."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from cg_mlir._files import PathLike, replacing
from cg_mlir._report_page import render_fragment, render_page
from cg_mlir._report_parts import Node, Note, PlanReport, Table, format_size, summarize_lines


def _shorten(source: str) -> str:
    """Without the working folder, or that of installed packages."""
    return source.removeprefix(os.path.join(os.getcwd(), "")).rpartition("site-packages/")[2]  # noqa: PTH109, PTH118


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _tally(title: str, subject: str, notes: Iterable[Note]) -> Table:
    rows = [(_shorten(x.source), x.what, str(count)) for x, count in Counter(notes).items()]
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
    fixed_sizes: list[Note] = field(default_factory=list)
    """Sizes that vary, and that a plan is nevertheless compiled for."""
    caveats: list[Note] = field(default_factory=list)
    """Where a trace on a GPU would differ from this one."""

    def drop_repeats(self) -> None:
        """Dynamo logs a graph break once for each enclosing frame. The first says the most."""
        breaks = (each for each in reversed(self.splits) if each.what.startswith("Dynamo"))
        first = {each.source: each for each in breaks}
        self.splits = [first.get(each.source, each) for each in self.splits]
        for notes in (self.splits, self.fallbacks, self.fixed_sizes, self.caveats):
            notes[:] = dict.fromkeys(notes)

    def _count_graphs(self, is_backward: bool) -> int:
        return sum(x.graphs * x.calls for x in self.plans if x.is_backward == is_backward)

    @property
    def graphs(self) -> int:
        """How many graphs a call launches, without its backward pass."""
        return self._count_graphs(is_backward=False)

    @property
    def nodes(self) -> int:
        return sum(len(x.device_nodes) * x.calls for x in self.plans if not x.is_backward)

    @property
    def recorded(self) -> list[Note]:
        """The foreign calls inside the graphs."""
        nodes = (node for plan in self.plans for node in plan.device_nodes)
        return [Note(each.source, each.name) for each in nodes if each.kind == "recorded_call"]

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
        notes = {
            "Splits": self.splits,
            "Fallbacks": self.fallbacks,
            "Fixed sizes": self.fixed_sizes,
            "On a GPU": self.caveats,
        }
        tables = [
            Table(title, ("Source", "Cause", "Way out"), [(_shorten(x[0]), *x[1:]) for x in each])
            for title, each in notes.items()
        ]
        tables += [
            self._tabulate_plans(),
            _tally("Recorded calls", "Op", self.recorded),
            _tally("Legalized constants", "Outcome", (x for y in self.plans for x in y.constants)),
            self._tabulate_fusions(),
            _tally("Refusals to fuse", "Reason", (x for y in self.plans for x in y.refusals)),
        ]
        return [table for table in tables if table.rows]

    def __repr__(self) -> str:
        return "\n\n".join([f"{self.verdict}\n{self.basis}", *map(str, self.get_tables())])

    def _repr_html_(self) -> str:
        return render_fragment(self.verdict, self.basis, self.get_tables(), self.plans)

    def save(self, path: PathLike) -> None:
        """Writes one HTML page that needs no other file."""
        with replacing(path) as file:
            page = render_page(self.name, self._repr_html_())
            file.write_text(page, encoding="utf-8", errors="backslashreplace")
