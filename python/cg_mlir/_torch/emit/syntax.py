"""Types, strings and values, as MLIR's text has them."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from cg_mlir._torch.dtypes import ELEMENT_TYPES
from cg_mlir._torch.sizes import Size, evaluate
from cg_mlir._torch.trace.domain import Domain
from cg_mlir._torch.trace.record import Layout


def quote(text: str) -> str:
    plain = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}"
        for byte in os.fsencode(text)
    )
    return f'"{"".join(plain)}"'


def make_signless(dtype: torch.dtype) -> torch.dtype:
    return torch.int8 if dtype == torch.uint8 else dtype


class Value(str):
    """The name of a tensor in the IR."""

    __slots__ = ("type",)
    type: str


def join_types(values: Iterable[Value]) -> str:
    return ", ".join(value.type for value in values)


def format_array(numbers: Sequence[int]) -> str:
    return f"array<i64{': ' * bool(numbers)}{', '.join(map(str, numbers))}>"


class SizePrinter:
    """Writes what may hold symbols, and notes which of them the text has."""

    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._replacements = domain.values if len(domain.free) < len(domain.values) else []
        self._texts: dict[Size, str] = {}
        self._used: set[int] = set()

    def _settle(self, extent: Any) -> Any:
        return evaluate(extent, self._replacements) if self._replacements else extent

    def settle(self, layout: Layout) -> Layout:
        """Without the symbols that are fixed, or that equal others."""
        return layout.at(self._replacements)

    def _format(self, size: Size) -> str:
        if size not in self._texts:
            self._used |= size.symbols
            text = size.format("#s{}".format)
            self._texts[size] = text.replace("//", "floordiv").replace("%", "mod")
        return self._texts[size]

    def integer(self, extent: Any) -> str:
        extent = self._settle(extent)
        return f"#cg.size<{self._format(extent)}>" if type(extent) is Size else str(extent)

    def strides(self, layout: Layout) -> str:
        strides = self.settle(layout).strides
        if Size not in map(type, strides):
            return format_array(strides)
        return f"[{', '.join(map(self.integer, strides))}]"

    def tensor_type(self, shape: Sequence[Any], dtype: torch.dtype) -> str:
        shape = list(map(self._settle, shape)) if self._replacements else shape
        sizes = "".join("?x" if type(each) is Size else f"{each}x" for each in shape)
        varying = ", ".join(self._format(each) for each in shape if type(each) is Size)
        return f"tensor<{sizes}{ELEMENT_TYPES[dtype]}{varying and f', #cg.sizes<{varying}>'}>"

    def value(self, name: str, shape: Sequence[Any], dtype: torch.dtype) -> Value:
        value = Value(name)
        value.type = self.tensor_type(shape, dtype)
        return value

    def guards(self) -> list[str]:
        """The function's attribute, if any guard is left."""
        rules = {self._settle(each.margin): each.rule for each in self._domain.guards}
        entries = [
            f"{{holds = #cg.size<{self._format(margin)}>, rule = {quote(rule)}}}"
            for margin, rule in rules.items()
            if type(margin) is Size
        ]
        return [f"cg.guards = [{', '.join(entries)}]"] * bool(entries)

    def finish(self) -> tuple[list[int], str, list[str]]:
        """The symbols that were written, their definitions, and the function's attribute."""
        domain, used = self._domain, sorted(self._used)
        definitions = "".join(
            f"#s{number} = #cg.symbol<{quote(domain.symbols[number].name)}, "
            f"{' to '.join(map(str, domain.ranges[number]))}, hint {domain.hints[number]}>\n"
            for number in used
        )
        listed = ", ".join(f"#s{number}" for number in used)
        return used, definitions, [f"cg.symbols = [{listed}]"] * bool(used)
