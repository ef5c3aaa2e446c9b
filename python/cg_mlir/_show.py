"""Describes a plan file."""

import collections
import textwrap
from collections.abc import Iterator
from pathlib import Path

from cg_mlir._load import LoadedPlan, TensorSpec
from cg_mlir._runtime import Plan


def _describe_entries(plan: Plan) -> Iterator[str]:
    for name, entry in LoadedPlan(plan, recover=False).entries.items():
        compiled = Plan(plan, name)
        info = compiled.info
        yield f"entry {entry!r}"
        yield from (f"  {x.start} <= {size} <= {x.stop - 1}" for size, x in entry.sizes.items())
        yield f"  runs on: {info.chip.decode() or 'no particular chip'}"
        yield f"  pool: {f'{info.pool_size} bytes' if info.pool_size >= 0 else 'follows the sizes'}"
        yield (
            f"  graphs: {info.graph_count}, with {info.node_count} nodes "
            f"({info.cublas_node_count} cuBLASLt, {info.cudnn_node_count} cuDNN)"
        )
        kernels = (each.decode() for each in info.kernel_names[: info.kernel_count])
        yield textwrap.fill(
            f"  kernels ({info.kernel_count}): {', '.join(kernels)}", 100, subsequent_indent="    "
        )


def _describe_held(plan: Plan, is_state: bool) -> Iterator[str]:
    names = collections.defaultdict(list)
    for each in plan.info.held[: plan.info.held_count]:
        if bool(each.is_state) == is_state:
            shape = tuple(each.type.shape[: each.type.rank])
            names[each.first_value, each.size, each.dtype, shape].append(each.name.decode())
    yield f"{'state' if is_state else 'weights'}: {sum(size for _, size, *_ in names)} bytes"
    for (*_, dtype, shape), tied in names.items():
        yield f"  {TensorSpec(' = '.join(tied), dtype.decode(), shape)}"


def show(path: Path) -> str:
    plan = Plan(path)
    held = [*_describe_held(plan, is_state=False), *_describe_held(plan, is_state=True)]
    return "\n".join([*_describe_entries(plan), *(held if plan.info.held_count else ())])
