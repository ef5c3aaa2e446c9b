"""A report as HTML. Each node of a plan gets a row, with its edges and the memory in use there."""

from collections.abc import Iterator
from html import escape
from importlib.resources import files

from cg_mlir._report_parts import Node, PlanReport, Table, format_size, summarize_lines

_ROW, _LANE, _TOP = 18, 12, 44
_LABELS, _POOL, _LABEL_LENGTH = 590, 360, 84
_KINDS = {"launch": "kernel", "library": "library call"}


def _get_y(number: float) -> float:
    return _TOP + (number + 0.5) * _ROW


def _assign_lanes(nodes: list[Node]) -> list[int]:
    """A node keeps its lane until its last successor, which takes the lane over if it can."""
    ends = {before: number for number, node in enumerate(nodes) for before in node.after}
    lanes: list[int] = []
    busy_until: dict[int, int] = {}
    for number, node in enumerate(nodes):
        free = [lane for lane in range(len(busy_until) + 1) if busy_until.get(lane, 0) <= number]
        lanes.append(next((lanes[each] for each in node.after if lanes[each] in free), free[0]))
        busy_until[lanes[-1]] = ends.get(number, number + 1)
    return lanes


def _draw_nodes(nodes: list[Node], lanes: list[int], left: int, width: int) -> Iterator[str]:
    places = [(_LANE * (lane + 1), _get_y(number)) for number, lane in enumerate(lanes)]
    for number, (node, (_, y)) in enumerate(zip(nodes, places, strict=True)):
        lines = summarize_lines(node.lines)
        name = node.name + f" ({len(node.nested)} nodes)" * bool(node.nested)
        room = max(_LABEL_LENGTH - len(name), 1)
        starts_graph = number > 0 and node.graph != nodes[number - 1].graph
        yield (
            f'<g class="row"><title>{escape(name)}\n{escape(lines)}</title>'
            f'<rect y="{y - _ROW / 2}" width="{width}" height="{_ROW}"/>'
            + f'<path class="split" d="M0 {y - _ROW / 2}h{width}"/>'
            * starts_graph
            + f'<text x="{left}" y="{y + 4}">{escape(name)} <tspan class="faint">'
            f"{escape(lines if len(lines) <= room else lines[: room - 1] + '…')}</tspan></text></g>"
        )
    for node, (x, y) in zip(nodes, places, strict=True):
        for before, overlaps in node.after.items():
            path = "M{0} {1}V{4}C{0} {3} {2} {4} {2} {3}".format(*places[before], x, y, y - _ROW)
            yield f'<path class="edge{" overlap" * overlaps}" d="{path}"/>'
    for node, (x, y) in zip(nodes, places, strict=True):
        yield f'<circle class="{node.kind}" cx="{x}" cy="{y}" r="4"/>'


def _draw_pool(plan: PlanReport, left: int) -> Iterator[str]:
    scale, height = _POOL / plan.pool_size, len(plan.nodes) * _ROW
    peak = left + plan.live_peak * scale
    yield f'<text x="{left}" y="14" class="heading">The pool, by offset</text>'
    yield f'<text x="{left}" y="34" class="faint">0</text>'
    size = format_size(plan.pool_size)
    yield f'<text x="{left + _POOL}" y="34" text-anchor="end" class="faint">{size}</text>'
    yield f'<rect class="pool" x="{left}" y="{_TOP}" width="{_POOL}" height="{height}"/>'
    for each in plan.buffers:
        kind = "workspace" if each.first == each.last else "buffer"
        yield (
            f'<rect class="{kind}" x="{left + each.offset * scale:.1f}" '
            f'y="{_TOP + each.first * _ROW + 1}" width="{max(each.size * scale, 1):.1f}" '
            f'height="{(each.last - each.first + 1) * _ROW - 2}"><title>{format_size(each.size)} '
            f"at offset {each.offset}, from {escape(plan.nodes[each.first].name)}</title></rect>"
        )
    yield f'<path class="peak" d="M{peak:.1f} {_TOP}v{height}"/>'


def _draw(plan: PlanReport) -> str:
    lanes = _assign_lanes(plan.nodes)
    labels = _LANE * (max(lanes, default=0) + 2)
    width, height = labels + _LABELS + _POOL + 2, _get_y(len(plan.nodes))
    parts = [
        '<text x="4" y="14" class="heading">The nodes, in program order</text>',
        *_draw_nodes(plan.nodes, lanes, labels, width),
        *(_draw_pool(plan, labels + _LABELS) if plan.pool_size else ()),
    ]
    return f'<div class="wide"><svg width="{width}" height="{height}">{"".join(parts)}</svg></div>'


def _render_table(table: Table) -> str:
    header = "".join(f"<th>{escape(cell)}</th>" for cell in table.header)
    rows = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in table.rows)
    body = "".join(f"<tr>{row}</tr>" for row in (header, *rows))
    return f'<h2>{table.title}</h2><div class="wide"><table>{body}</table></div>'


def _render_legend() -> str:
    marks = {f'<circle class="{kind}" cx="12" cy="7" r="4"/>': x for kind, x in _KINDS.items()} | {
        '<circle cx="12" cy="7" r="4"/>': "other node",
        '<path class="edge" d="M0 7h24"/>': "edge",
        '<path class="edge overlap" d="M0 7h24"/>': "edge that allows an early start",
        '<rect class="buffer" x="4" y="1" width="16" height="12"/>': "tensor",
        '<rect class="workspace" x="4" y="1" width="16" height="12"/>': "one node's workspace",
        '<path class="peak" d="M12 0v14"/>': "live peak",
    }
    items = (f'<span><svg width="24" height="14">{x}</svg> {y}</span>' for x, y in marks.items())
    return f'<p class="legend">{" ".join(items)}</p>'


def render_fragment(verdict: str, basis: str, tables: list[Table], plans: list[PlanReport]) -> str:
    style = files("cg_mlir").joinpath("_report.css").read_text()
    parts = [
        f"<h1>{escape(verdict)}</h1><p>{escape(basis)}</p>",
        *map(_render_table, tables),
        *(
            f"<h2>Plan {number}{' (backward)' * plan.is_backward}</h2>"
            + _render_legend()
            + _draw(plan)
            for number, plan in enumerate(plans, 1)
        ),
    ]
    return f'<div class="cg-report"><style>{style}</style>{"".join(parts)}</div>'


def render_page(name: str, fragment: str) -> str:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        '<meta name="color-scheme" content="light dark">'
        f"<title>cg: {escape(name)}</title></head>\n"
        f"<body>{fragment}</body></html>\n"
    )
