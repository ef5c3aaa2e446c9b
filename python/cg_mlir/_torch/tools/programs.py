"""Turns an `ExportedProgram` into a call that can be exported."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.export.graph_signature import InputKind
from torch.utils._pytree import tree_leaves

from cg_mlir._torch.tools.capture import refuse


def _read_size(size: Any, program: ExportedProgram, dims: dict[Any, Dim]) -> Any:
    expression = size.node.expr
    if len(expression.free_symbols) != 1:
        return Dim.AUTO
    (symbol,) = expression.free_symbols
    if symbol not in dims:
        limits = program.range_constraints[symbol]
        upper = int(limits.upper) if limits.upper.is_Integer else None
        # PyTorch records a minimum of 2 where it means any size.
        lower = int(limits.lower) if limits.lower > 2 else None
        dims[symbol] = Dim(str(symbol), min=lower, max=upper)
    factor, offset = int(expression.coeff(symbol)), int(expression.subs(symbol, 0))
    return dims[symbol] if expression == symbol else factor * dims[symbol] + offset


def open_program(
    program: ExportedProgram, args: Sequence[Any] | None, kwargs: Mapping[str, Any], shapes: Any
) -> tuple[Any, Sequence[Any], Mapping[str, Any], Any]:
    """By default the call is the program's example, and the same sizes vary."""
    if args is None:
        if program.example_inputs is None:
            raise refuse(None, "this ExportedProgram", "it has no example inputs; give `args`")
        args, kwargs = program.example_inputs
    if shapes is None:
        specs = program.graph_signature.input_specs
        nodes = zip(program.graph.find_nodes(op="placeholder"), specs, strict=True)
        traced = [node.meta.get("val") for node, spec in nodes if spec.kind == InputKind.USER_INPUT]
        in_order = {name: kwargs.get(name) for name in program.call_spec.in_spec.child(1).context}
        shapes, dims = ShapesCollection(), dict[Any, Dim]()
        for given, example in zip(tree_leaves((args, in_order)), traced, strict=False):
            if isinstance(given, torch.Tensor) and isinstance(example, torch.Tensor):
                shapes[given] = {
                    axis: _read_size(size, program, dims)
                    for axis, size in enumerate(example.shape)
                    if isinstance(size, torch.SymInt)
                }
    return program.module(), args, kwargs, shapes
