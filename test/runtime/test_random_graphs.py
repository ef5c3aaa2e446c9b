"""Seeded graphs of commands: the pool planner and the race check, against a check of every byte."""

import itertools
import random
import re
import subprocess
from dataclasses import dataclass, replace

import pytest

from support import CG_OPT, execute, list_seeds

# The planner adds edges only for buffers of 1 MiB.
SIZES = [64, 300, 1 << 20, 1 << 20, 3 << 20]


@dataclass(frozen=True)
class Use:
    """A strided matrix of i16 near the start of a buffer."""

    buffer: int
    offset: int
    shape: tuple[int, int]
    strides: tuple[int, int]
    writes: bool

    def list_bytes(self, start=0):
        rows, columns = (
            range(0, 2 * n * s, 2 * s) for n, s in zip(self.shape, self.strides, strict=True)
        )
        return {start + self.offset + i + j + k for i in rows for j in columns for k in (0, 1)}

    @property
    def type(self):
        return f"memref<{self.shape[0]}x{self.shape[1]}xi16, strided<{list(self.strides)}>>"


@dataclass(frozen=True)
class Graph:
    sizes: list[int]
    uses: list[list[Use]]
    edges: frozenset[tuple[int, int]]
    offsets: list[int] | None = None
    """In the pool, once it is planned."""

    def find_order(self):
        order = set(self.edges)
        for middle, first, last in itertools.product(range(len(self.uses)), repeat=3):
            if (first, middle) in order and (middle, last) in order:
                order.add((first, last))
        return order

    def find_conflicts(self):
        starts = self.offsets or [number << 32 for number in range(len(self.sizes))]
        touches = [
            (number, use, use.list_bytes(starts[use.buffer]))
            for number, uses in enumerate(self.uses)
            for use in uses
        ]
        return {
            (first, second)
            for (first, a, bytes_a), (second, b, bytes_b) in itertools.combinations(touches, 2)
            if (a.writes or b.writes) and bytes_a & bytes_b
        }

    def write(self):
        kernels, lines, launches = [], [], []
        if self.offsets:
            pool = f"memref<{max(map(sum, zip(self.offsets, self.sizes, strict=True)))}xi8>"
            lines.append(f"%pool = cg.pool : {pool}")
        for number, size in enumerate(self.sizes):
            source = (
                f"cg.slice %pool[{self.offsets[number]}] : {pool} ->"
                if self.offsets
                else "cg.alloc :"
            )
            lines.append(f"%b{number} = {source} memref<{size}xi8>")
        for number, uses in enumerate(self.uses):
            arguments = []
            for use in uses:
                name, whole = f"%s{len(lines)}", f"memref<{self.sizes[use.buffer]}xi8>"
                lines.append(
                    f"{name} = cg.slice %b{use.buffer}[{use.offset}] : {whole} -> {use.type}"
                )
                arguments.append(f"{'write' if use.writes else 'read'} {name} : {use.type}")
            spans = [max(use.list_bytes()) - use.offset + 1 for use in uses]
            kernels.append(f"cg.binary @k{number} parameters {spans}")
            after = ", ".join(f"%t{first}" for first, last in sorted(self.edges) if last == number)
            launch = f"@k{number} grid [1] block [1] ({', '.join(arguments)})"
            launches.append(f"%t{number} = cg.launch {after and f'after({after})'} {launch}")
        return "\n".join(
            [*kernels, "func.func @main() {", *lines, "cg.capture {", *launches, "}", "return", "}"]
        )


def draw_graph(rng):
    sizes = rng.choices(SIZES, k=rng.randint(3, 14))
    count, uses = rng.randint(4, 24), []
    for number in range(count):
        # Buffers live for a stretch of the graph, so that some can share bytes.
        middle = number * len(sizes) // count
        nearby = range(max(middle - 2, 0), min(middle + 2, len(sizes)))
        uses.append([])
        for buffer in rng.sample(nearby, rng.randint(1, 2)):
            shape, step = (rng.randint(1, 3), rng.randint(1, 3)), rng.randint(1, 2)
            strides = shape[1] * step + rng.choice([0, 0, 1, 2]), step
            uses[-1].append(Use(buffer, 2 * rng.randrange(6), shape, strides, rng.random() < 0.5))
    graph = Graph(sizes, uses, frozenset())
    spare = {pair for pair in itertools.combinations(range(count), 2) if rng.random() < 0.1}
    return replace(graph, edges=frozenset(graph.find_conflicts() | spare))


def plan(graph, slack):
    text = execute(*CG_OPT, f"--cg-plan-pools=slack={slack}", input=graph.write())
    offsets = [
        int(each) for each in re.findall(r"cg.slice %\d+\[(\d+)\] .* -> memref<\d+xi8>", text)
    ]
    launches = re.findall(r"(%\d+) = cg.launch (?:after\((.*?)\) )?@", text)
    tokens = [token for token, _ in launches]
    edges = {
        (tokens.index(token), number)
        for number, (_, after) in enumerate(launches)
        for token in re.findall(r"%\d+", after)
    }
    assert (len(offsets), len(launches)) == (len(graph.sizes), len(graph.uses))
    return replace(graph, edges=frozenset(edges), offsets=offsets)


@pytest.mark.parametrize("seed", list_seeds(60))
def test_buffers_share_bytes_only_one_after_the_other(seed):
    rng = random.Random(seed)
    graph = draw_graph(rng)
    planned = plan(graph, slack=rng.choice([0, 1 << 30]))
    order = planned.find_order()
    assert graph.edges | planned.find_conflicts() <= order
    users = [
        [n for n, uses in enumerate(graph.uses) if any(use.buffer == buffer for use in uses)]
        for buffer in range(len(graph.sizes))
    ]
    for a, b in itertools.combinations(range(len(graph.sizes)), 2):
        starts = planned.offsets[a], planned.offsets[b]
        if max(starts) < min(starts[0] + graph.sizes[a], starts[1] + graph.sizes[b]):
            assert any(
                set(itertools.product(users[x], users[y])) <= order for x, y in [(a, b), (b, a)]
            )


@pytest.mark.parametrize("seed", list_seeds(30))
def test_removing_an_edge_is_caught_just_if_it_was_needed(seed):
    planned = plan(draw_graph(random.Random(seed)), slack=0)
    variants = [
        planned,
        *(replace(planned, edges=planned.edges - {edge}) for edge in sorted(planned.edges)),
    ]
    text = "\n// -----\n".join(each.write() for each in variants)
    command = [*CG_OPT, "--cg-check-races", "--split-input-file"]
    errors = subprocess.run(command, input=text, capture_output=True, text=True).stderr
    length = planned.write().count("\n") + 2
    lines = re.findall(r"<stdin>:(\d+):\d+: error: race", errors)
    conflicts = planned.find_conflicts()
    racy = {number for number, each in enumerate(variants) if not conflicts <= each.find_order()}
    assert {(int(line) - 1) // length for line in lines} == racy
    assert len(lines) == errors.count("error:")
