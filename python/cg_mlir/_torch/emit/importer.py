"""Writes recorded ops as a function of `aten.call`s. A write gives a storage a new value."""

import struct
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch

from cg_mlir._torch.dtypes import ELEMENT_TYPES
from cg_mlir._torch.emit.calls import CallSite, name_callee
from cg_mlir._torch.emit.syntax import (
    SizePrinter,
    Value,
    format_array,
    join_types,
    make_signless,
    quote,
)
from cg_mlir._torch.fallbacks import Source
from cg_mlir._torch.sizes import Size
from cg_mlir._torch.trace.record import (
    Call,
    Constant,
    Control,
    Layout,
    Op,
    Ref,
    Storage,
    StreamOp,
    Write,
)


def _must_avoid_cudnn(op: Op, callee: str) -> bool:
    if callee == "convolution":
        return not op.cudnn.convolution
    # The compiler finds attention in batched matmuls too.
    return (callee == "bmm" or callee.startswith("_scaled_dot_product")) and not op.cudnn.attention


class Scratch(NamedTuple):
    """Where a plan may keep temporaries, besides its pool."""

    slab_arguments: bool
    results: bool

    def has_argument(self, storage: Storage) -> bool:
        return self.slab_arguments and storage.slab_offset is not None


NO_SCRATCH = Scratch(slab_arguments=False, results=False)


class Importer:
    """One function. Storages in `existing` hold data before it runs, and `kept` ones after it."""

    def __init__(
        self,
        device: torch.device,
        existing: Collection[int],
        first: Sequence[Storage],
        printer: SizePrinter,
        scratch: Scratch,
    ) -> None:
        self._scratch = scratch
        self._device, self._existing, self._printer = device, existing, printer
        self._lines: list[str] = []
        self._parameters: dict[Storage, Value] = {}
        self._current: dict[Storage, Value] = {}
        self._views: dict[tuple[str, Layout], Value] = {}
        self._streams: dict[object, str] = {}
        self._events: dict[object, str] = {}
        self._op: Op | None = None
        self._location = ""
        self._depth = 1
        self._order = ""
        """The value that orders the next foreign call after the last."""
        self.written: dict[Storage, None] = {}
        self.owners: list[Op | None] = []
        """For each call in the IR, the op that it is part of."""
        for storage in first:
            self._get_parameter(storage)

    def _emit(self, text: str, ends_op: bool = True) -> None:
        self._lines.append("  " * self._depth + text + self._location * ends_op)

    def _locate(self, source: Source) -> None:
        self._location = f" loc({quote(source.file)}:{source.line}:0)"

    def _is_host(self, device: torch.device) -> bool:
        return device != self._device

    def _argument(self, argument: Any, operands: list[Value]) -> str:
        if isinstance(argument, Ref | Value):
            operands.append(self._read(argument) if isinstance(argument, Ref) else argument)
            return (
                f"scalar {operands[-1]}"
                if isinstance(argument, Ref) and argument.is_number
                else operands[-1]
            )
        if isinstance(argument, list | tuple):
            return f"[{', '.join(self._argument(item, operands) for item in argument)}]"
        if isinstance(argument, Size):
            return self._printer.integer(argument)
        if isinstance(argument, int):
            return str(argument).lower() + " : ui64" * (argument >= 2**63)
        if isinstance(argument, float):
            # MLIR reads a number as a float only if it has a point, and has no name for the others.
            is_plain = "." in repr(argument)
            return repr(argument) if is_plain else f"0x{struct.pack('>d', argument).hex()} : f64"
        if isinstance(argument, torch.dtype):
            return ELEMENT_TYPES[argument]
        return "none" if argument is None else quote(str(argument))

    def _call(
        self, callee: str, arguments: Sequence[Any], results: Sequence[Layout], device: torch.device
    ) -> list[Value]:
        operands: list[Value] = []
        text = ", ".join(self._argument(argument, operands) for argument in arguments)
        flags = "host " * self._is_host(device)
        if self._op and not callee.startswith(("strided.", "view.")):
            flags += "ordered " * self._op.is_ordered
            flags += "no_cudnn " * (device.type == "cuda" and _must_avoid_cudnn(self._op, callee))
            flags += (
                f"on({self._stream(self._op.stream)}) "
                if self._depth == 1 and (self._streams or self._op.stream is not None)
                else ""
            )
        name = f"%{len(self._lines)}"
        values = [
            self._printer.value(
                name if len(results) == 1 else f"{name}_{number}".replace("%", "%r"),
                layout.shape,
                layout.dtype,
            )
            for number, layout in enumerate(results)
        ]
        call = f"aten.call {flags}{quote(callee)}({text}) : ({join_types(operands)})"
        call += f" -> ({join_types(values)})"
        self._emit(f"{', '.join(values)} = {call}" if values else call)
        self.owners.append(self._op)
        return values

    def _reinterpret(
        self, value: Value, layout: Layout, dtype: torch.dtype, device: torch.device
    ) -> Value:
        if value.type == self._printer.tensor_type(layout.shape, dtype):
            return value
        return self._call("view.dtype", [value, dtype], [layout._replace(dtype=dtype)], device)[0]

    def _get_parameter(self, storage: Storage) -> Value:
        name, layout = f"%arg{len(self._parameters)}", storage.layout
        parameter = self._printer.value(name, layout.shape, make_signless(layout.dtype))
        return self._parameters.setdefault(storage, parameter)

    def _load_signless(self, storage: Storage) -> Value:
        return self._load(storage, make_signless(storage.layout.dtype))

    def _load(self, storage: Storage, dtype: torch.dtype) -> Value:
        base = storage.layout
        if storage not in self._current:
            if storage.slot in self._existing:
                self._current[storage] = self._get_parameter(storage)
            else:
                (self._current[storage],) = self._call("zeros", [], [base], storage.device)
        return self._reinterpret(self._current[storage], base, dtype, storage.device)

    def _negate(self, value: Value, like: Ref) -> Value:
        return self._call("neg", [value], [like.layout], like.storage.device)[0]

    def _read(self, ref: Ref) -> Value:
        storage, layout = ref.storage, self._printer.settle(ref.layout)
        if layout.is_neg:
            return self._negate(self._read(Ref(storage, layout.plain)), ref)
        base = self._load(storage, layout.dtype)
        if layout[1:] == self._printer.settle(storage.layout)[1:]:
            return base
        if (base, layout) not in self._views:
            arguments = [base, layout.shape, layout.strides, layout.offset, storage.layout.strides]
            (self._views[base, layout],) = self._call(
                "strided.read", arguments, [layout], storage.device
            )
        return self._views[base, layout]

    def _store(self, ref: Ref, value: Value) -> None:
        storage, layout = ref.storage, self._printer.settle(ref.layout).plain
        if ref.layout.is_neg:
            value = self._negate(value, ref)
        has_same_type = value.type == self._printer.tensor_type(layout.shape, layout.dtype)
        if layout != self._printer.settle(storage.layout) or not has_same_type:
            base = self._load(storage, layout.dtype)
            arguments = [
                base,
                value,
                layout.shape,
                layout.strides,
                layout.offset,
                storage.layout.strides,
            ]
            result = storage.layout._replace(dtype=layout.dtype)
            source, (value,) = (
                value,
                self._call("strided.write", arguments, [result], storage.device),
            )
            # A result with gaps is seldom read in any other way.
            is_new = storage not in self.written and storage.slot not in self._existing
            if is_new and has_same_type:
                self._views[value, layout] = source
        self._current[storage] = value
        self.written[storage] = None

    def _add_constant(self, part: Constant) -> None:
        layout = part.target.layout
        stored = torch.int8 if layout.dtype in (torch.bool, torch.uint8) else layout.dtype
        data = (
            part.data.detach()
            .cpu()
            .resolve_conj()
            .resolve_neg()
            .contiguous()
            .reshape(-1)
            .view(torch.uint8)
            .numpy()
            .tobytes()
            .hex()
        )
        value = self._printer.value(f"%{len(self._lines)}", layout.shape, stored)
        self._emit(f"{value} = arith.constant dense<{data and quote(f'0x{data}')}> : {value.type}")
        self._store(
            part.target, self._call("_to_copy", [value], [layout], part.target.storage.device)[0]
        )

    def _stream(self, number: object) -> str:
        if number not in self._streams:
            definition = (
                "cg.stream.current" if number is None else f"cg.stream.fork {self._stream(None)}"
            )
            self._streams[number] = f"%stream{len(self._streams)}"
            self._emit(f"{self._streams[number]} = {definition}")
        return self._streams[number]

    def add_stream_op(self, op: StreamOp) -> None:
        stream = self._stream(op.stream)
        if op.kind == "wait_stream":
            self._emit(f"cg.stream.join {self._stream(op.other)} into {stream}")
        elif op.kind == "record_event":
            self._events[op.other] = f"%event{len(self._lines)}"
            self._emit(f"{self._events[op.other]} = cg.event.record {stream}")
        elif op.other in self._events:
            # The whole function comes after any other event.
            self._emit(f"cg.event.wait {self._events[op.other]} on {stream}")

    def add(self, op: Op | StreamOp, uses_streams: bool) -> None:
        if uses_streams:
            self._stream(None)
        if isinstance(op, StreamOp):
            return self.add_stream_op(op)
        self._op = op
        self._add_parts(op)
        self._op = None

    def add_call(self, number: int, site: CallSite) -> None:
        self._locate(site.op.source)
        for storage in site.zeros:
            self._load_signless(storage)
            self.written[storage] = None
        inputs = [self._load_signless(each) for each in site.inputs]
        given = [*site.updated, *site.results]
        results, storages = self._define(given, "r"), [*site.inputs, *given]
        on_host = [n for n, each in enumerate(storages) if self._is_host(each.device)]
        updates = [*map(site.inputs.index, site.updated), *[-1] * len(site.results)]
        layouts = ", ".join(self._printer.strides(each.layout) for each in storages)
        after = f" after({self._order})" if self._order else ""
        self._order = f"%order{number}"
        self._emit(
            f"{', '.join([*results, self._order])} = cg.call {'capturable ' * site.is_capturable}"
            f"{number} {quote(name_callee(site.op))}({', '.join(inputs)}){after} "
            f"{{layouts = [{layouts}], host = {format_array(on_host)}, "
            f"updates = {format_array(updates)}}} "
            f": ({join_types(inputs)}) -> ({join_types(results)})"
        )
        self._current.update(zip(given, results, strict=True))
        self.written.update(dict.fromkeys(given))

    def _add_parts(self, op: Op) -> None:
        self._locate(op.source)
        for part in op.parts:
            if isinstance(part, Call):
                device = (part.results or part.arguments)[0].storage.device
                values = self._call(
                    part.callee, part.arguments, [ref.layout for ref in part.results], device
                )
                for ref, value in zip(part.results, values, strict=True):
                    self._store(ref, value)
            elif isinstance(part, Write):
                value = self._read(part.source)
                if part.source.storage.device != part.target.storage.device:
                    (value,) = self._call(
                        "_to_copy", [value], [part.source.layout], part.target.storage.device
                    )
                self._store(part.target, value)
            elif isinstance(part, Constant):
                self._add_constant(part)
            else:
                self._add_control(part)

    def _define(self, storages: Sequence[Storage], prefix: str) -> list[Value]:
        return [
            self._printer.value(
                f"%{prefix}{len(self._lines)}_{number}",
                each.layout.shape,
                make_signless(each.layout.dtype),
            )
            for number, each in enumerate(storages)
        ]

    def _add_body(
        self, ops: Sequence[Op], carried: Sequence[Storage], given: Sequence[Value]
    ) -> None:
        outer = self._current, self._views, self.written, self._location
        self._current, self._views, self.written = (
            self._current | dict(zip(carried, given, strict=False)),
            {},
            {},
        )
        self._depth += 1
        for op in ops:
            self._add_parts(op)
        yielded = [self._load_signless(each) for each in carried]
        self._emit(
            f"scf.yield {', '.join(yielded)} : {join_types(yielded)}" if yielded else "scf.yield"
        )
        self._depth -= 1
        self._current, self._views, self.written, self._location = outer

    def _extract(self, condition: Value) -> str:
        name = f"%{len(self._lines)}"
        self._emit(f"{name} = tensor.extract {condition}[] : {condition.type}")
        return name

    def _add_control(self, part: Control) -> None:
        carried = part.carried
        if len(part.bodies) == 2:
            condition = self._extract(self._read(part.condition))
            results = self._define(carried, "r")
            head = f"scf.if {condition} -> ({join_types(results)}) {{"
            self._emit(f"{', '.join(results)} = {head}" if results else head, ends_op=False)
            self._add_body(part.bodies[0], carried, ())
            self._emit("} else {", ends_op=False)
            self._add_body(part.bodies[1], carried, ())
        else:
            first = [self._load_signless(each) for each in carried]
            results, tested, given = (self._define(carried, prefix) for prefix in "rtg")
            types, starts = join_types(first), ", ".join(map("{} = {}".format, tested, first))
            self._emit(
                f"{', '.join(results)} = scf.while ({starts}) : ({types}) -> ({types}) {{",
                ends_op=False,
            )
            condition = self._extract(tested[carried.index(part.condition.storage)])
            self._emit(f"scf.condition({condition}) {', '.join(tested)} : {types}")
            self._emit(
                f"}} do {{ ^trip({', '.join(f'{each}: {each.type}' for each in given)}):",
                ends_op=False,
            )
            self._add_body(part.bodies[0], carried, given)
        self._emit("}")
        self._current.update(zip(carried, results, strict=True))
        self.written.update(dict.fromkeys(carried))

    def _describe(self, storage: Storage, is_argument: bool) -> str:
        layout = storage.layout
        attributes = ["cg.host"] * self._is_host(storage.device)
        if self._scratch.has_argument(storage) if is_argument else self._scratch.results:
            attributes.append("cg.scratch")
        if len(layout.shape) > 1:
            attributes.append(f"cg.strides = {self._printer.strides(layout)}")
        if is_argument and storage.alignment != 16 and not storage.is_misaligned:
            attributes.append(f"cg.alignment = {storage.alignment}")
        return self._printer.tensor_type(
            layout.shape, make_signless(layout.dtype)
        ) + f" {{{', '.join(attributes)}}}" * bool(attributes)

    def finish(
        self, kept: Collection[Storage], settings: Sequence[str]
    ) -> tuple[str, list[int], list[Storage], list[Storage]]:
        """The IR, its symbols, the storages that it takes, and those that it gives."""
        results: dict[Storage, Value] = {}
        for storage in self.written:
            is_piece = storage.slab_offset is not None
            if storage.slot not in self._existing and storage not in kept:
                continue
            value = self._load_signless(storage)
            if storage.slot not in self._existing or is_piece:
                results[storage] = value
                continue
            self._emit(f"cg.update {self._get_parameter(storage)} with {value} : {value.type}")
        results = dict(sorted(results.items(), key=lambda item: item[0].slot))
        returned = f" {', '.join(results.values())} : {join_types(results.values())}"
        self._emit("return" + returned * bool(results))
        parameters = ",".join(
            f"\n    {name}: {self._describe(storage, True)}"
            for storage, name in self._parameters.items()
        )
        result_types = ", ".join(self._describe(each, False) for each in results)
        header = f"func.func @main({parameters})\n    -> ({result_types})"
        symbols, definitions, listed = self._printer.finish()
        settings = [*settings, *listed]
        attributes = f" attributes {{{', '.join(settings)}}}" * bool(settings)
        return (
            "\n".join([f"{definitions}{header}{attributes} {{", *self._lines, "}\n"]),
            symbols,
            list(self._parameters),
            list(results),
        )
