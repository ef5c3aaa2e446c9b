"""The arguments and results of an exported call, as JSON. docs/runtime.md gives the format."""

import dataclasses
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from cg_mlir._errors import Error, UnsupportedError

Tree = dict[str, Any]
"""One entry, whose key is the kind of value."""


class Record(dict[str, Any]):
    """Stands for a dataclass or a subclass of dict. Fields are found by name or by position."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __missing__(self, position: Any) -> Any:
        if not isinstance(position, int):
            raise KeyError(position)
        return list(self.values())[position]


def _get_fields(value: Any) -> tuple[str, Mapping[Any, Any]] | None:
    """The kind of a container, and its items by name or position."""
    if isinstance(value, Mapping):
        return "dict" if type(value) is dict else "record", value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return "record", {
            each.name: getattr(value, each.name) for each in dataclasses.fields(value)
        }
    if names := getattr(value, "__match_args__", None) if isinstance(value, tuple) else None:
        return "named_tuple", dict(zip(names, value, strict=True))
    if isinstance(value, tuple | list):
        return "tuple" if isinstance(value, tuple) else "list", dict(enumerate(value))
    return None


def describe(value: Any, place: str, note_tensor: Callable[[Any, str], str | None]) -> Tree:
    """`note_tensor` gives the dtype of what is a tensor."""
    if dtype := note_tensor(value, place):
        return {"tensor": dtype}
    if type(value) in (type(None), bool, int, float, str):
        return {"value": value}
    kind, fields = _get_fields(value) or ("", {})
    if not kind or not all(type(key) in (str, int) for key in fields):
        raise UnsupportedError(
            f"cg cannot export {place}, which is a {type(value).__name__}. A plan takes and gives "
            "tensors, numbers and strings, in tuples, lists, dataclasses and dicts with plain keys."
        )
    return {
        kind: [
            [key, describe(each, f"{place}[{key!r}]", note_tensor)] for key, each in fields.items()
        ]
    }


def match(tree: Tree, value: Any, place: str) -> Iterator[tuple[Any, str]]:
    """What `value` has in the places of tensors. All else must be as it was when exported."""
    ((kind, content),) = tree.items()
    if kind == "tensor":
        yield value, place
    elif kind == "value":
        if repr(value) != repr(content):
            raise Error(f"{place} is {value!r}, and the plan was exported with {content!r}")
    else:
        _, fields = _get_fields(value) or ("", None)
        keys = [key for key, _ in content]
        if fields is None or fields.keys() != set(keys):
            given = f"is a {type(value).__name__}" if fields is None else f"has {list(fields)}"
            raise Error(f"{place} {given}, and the plan needs the items {keys}")
        for key, each in content:
            yield from match(each, fields[key], f"{place}[{key!r}]")


def list_dtypes(tree: Tree) -> list[str]:
    ((kind, content),) = tree.items()
    if kind in ("tensor", "value"):
        return [content] * (kind == "tensor")
    return [dtype for _, each in content for dtype in list_dtypes(each)]


def list_places(tree: Tree, place: str) -> list[str]:
    """Of the tensors."""
    ((kind, content),) = tree.items()
    if kind in ("tensor", "value"):
        return [place] * (kind == "tensor")
    return [found for key, each in content for found in list_places(each, f"{place}[{key!r}]")]


def list_values(tree: Tree) -> list[Any]:
    ((kind, content),) = tree.items()
    if kind in ("tensor", "value"):
        return [content] * (kind == "value")
    return [value for _, each in content for value in list_values(each)]


def _name_items(kind: Callable[[Any], Any], keys: list[Any], items: list[Any]) -> Any:
    return kind(zip(keys, items, strict=True))


def make_builder(tree: Tree) -> Callable[[Iterator[Any]], Any]:
    """A function that builds a value around tensors."""
    ((kind, content),) = tree.items()
    if kind == "tensor":
        return next
    if kind == "value":
        return lambda _: content
    keys, parts = [key for key, _ in content], [make_builder(each) for _, each in content]
    make: Callable[[list[Any]], Any]
    if kind == "named_tuple":
        make = namedtuple("Result", keys)._make  # type: ignore[attr-defined]
    elif kind in ("dict", "record"):
        make = partial(_name_items, dict if kind == "dict" else Record, keys)
    else:
        make = tuple if kind == "tuple" else list
    return lambda tensors: make([part(tensors) for part in parts])
