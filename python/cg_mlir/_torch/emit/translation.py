"""A segment as a file of IR, and what it means when the compiler rejects that file."""

import hashlib
import itertools
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from cg_mlir._compiler import find_aten_refusals, leave_reproducer
from cg_mlir._errors import CompileError
from cg_mlir._files import PathLike
from cg_mlir._torch.dtypes import ELEMENT_TYPES
from cg_mlir._torch.emit.calls import choose_device, find_call_sites
from cg_mlir._torch.emit.importer import NO_SCRATCH, Importer, Scratch
from cg_mlir._torch.emit.syntax import SizePrinter
from cg_mlir._torch.trace.domain import Domain
from cg_mlir._torch.trace.record import Call, Control, Op, Storage, StreamOp, Write

Ops = Sequence[Op | StreamOp]

_SETTINGS = ("aten.matmul_tf32", "aten.convolution_tf32", "aten.convolution_ordered")
Precision = tuple[bool, bool, bool]
"""Which of `_SETTINGS` hold."""


def get_precision_settings() -> Precision:
    precision = torch._C._get_fp32_precision_getter
    return (
        precision("cuda", "matmul") == "tf32",
        precision("cuda", "conv") == "tf32",
        torch._C._get_cudnn_deterministic(),
    )


def storages_in(ops: Ops) -> set[Storage]:
    return {storage for op in ops if isinstance(op, Op) for storage in op.storages}


def find_writes(ops: Ops) -> set[Storage]:
    """The storages that these ops are sure to change."""
    written: set[Storage] = set()
    for op in (each for each in ops if isinstance(each, Op)):
        compiled = (part.target.storage for part in op.walk_parts() if isinstance(part, Write))
        written.update(op.written if op.refusal else compiled)
    return written


class RefusedError(Exception):
    """These ops cannot be compiled after all. Each has been given its reason."""

    def __init__(self, ops: list[Op]) -> None:
        self.ops = ops


class SymbolsError(CompileError):
    """The compiler has failed on a function with symbols, and might not with their values."""

    def __init__(self, symbols: list[int], diagnostics: str) -> None:
        super().__init__(diagnostics)
        self.symbols = symbols
        """Those that it has asked for, if any."""
        summary = diagnostics.partition("error: ")[2].partition("\n")[0]
        self.reason = f"the compiler says: {summary}"


def _refuse_host_controls(ops: list[Op], device: torch.device) -> None:
    refused = [
        op
        for op in ops
        for part in op.parts
        if not op.refusal and isinstance(part, Control) and part.condition.storage.device != device
    ]
    for op in refused:
        op.refusal = "all its tensors are on the CPU, in a graph that uses a GPU"
    if refused:
        raise RefusedError(refused)


class Translation:
    def __init__(
        self,
        ops: Ops,
        existing: Collection[int],
        kept: Collection[Storage],
        precision: Precision,
        domain: Domain,
        first: Sequence[Storage] = (),
        checks_guards: bool = False,
        scratch: Scratch = NO_SCRATCH,
    ) -> None:
        """The function takes the storages in `first` whether it uses them or not. Unless it
        `checks_guards`, its caller must."""
        self.ops = [op for op in ops if isinstance(op, Op)]
        self.device = choose_device(self.ops, first)
        _refuse_host_controls(self.ops, self.device)
        self.domain, printer = domain, SizePrinter(domain)
        importer = Importer(self.device, existing, first, printer, scratch)
        uses_streams = any(isinstance(op, StreamOp) or op.stream is not None for op in ops)
        sites = find_call_sites(self.ops, self.device, existing, kept)
        self.calls = list(sites.values())
        numbers = itertools.count()
        for op in ops:
            if isinstance(op, Op) and op.refusal:
                importer.add_call(next(numbers), sites[op])
            else:
                importer.add(op, uses_streams)
        settings = ["aten.cpu"]
        if self.device.type == "cuda":
            settings = list(itertools.compress(_SETTINGS, precision))
        if (dtype := torch.get_default_dtype()) != torch.float32:
            settings.append(f"aten.default_dtype = {ELEMENT_TYPES[dtype]}")
        settings += printer.guards() if checks_guards else []
        self.text, self.symbols, self.inputs, self.outputs = importer.finish(kept, settings)
        self.written = [storage for storage in self.inputs if storage in importer.written]
        self.consumed = list(filter(scratch.has_argument, self.inputs))
        """The plan may leave anything in these."""
        unsure = {each for site in self.calls for each in site.op.maybe_written} - find_writes(ops)
        self.versioned = [each for each in self.written if each not in unsure]
        """Those of `written` whose version counters must advance."""
        self._owners = importer.owners

    @property
    def has_effects(self) -> bool:
        parts = (part for op in self.ops for part in op.walk_parts())
        has_checks = any(isinstance(part, Call) and not part.results for part in parts)
        return bool(self.outputs or self.written or has_checks or self.calls)

    @contextmanager
    def compiling(self, options: str, dump: PathLike | None = None) -> Iterator[Path]:
        """Gives the file, for a block that compiles it with these options of the pipeline."""
        with tempfile.TemporaryDirectory(prefix="cg-") as scratch:
            folder = Path(dump or scratch)
            folder.mkdir(parents=True, exist_ok=True)
            source = folder / f"{hashlib.sha256(self.text.encode()).hexdigest()[:12]}.mlir"
            source.write_text(self.text)
            try:
                yield source
            except CompileError as error:
                self._raise_refusals(source)
                if self.symbols:
                    raise self._blame_symbols(error) from None
                command = leave_reproducer(source, options)
                raise CompileError(f"{error}\nnote: to reproduce this, run {command}") from None

    def _blame_symbols(self, error: CompileError) -> "SymbolsError":
        names = re.findall(r'needs a fixed value for "(.*?)"', str(error))
        named = [each for each in self.symbols if self.domain.symbols[each].name in names]
        return SymbolsError(named, str(error))

    def _raise_refusals(self, source: Path) -> None:
        refused = []
        for call, reason in find_aten_refusals(source).items():
            owner = self._owners[call]
            if owner is None or owner.function is None:
                return
            owner.refusal = owner.refusal or reason
            refused.append(owner)
        if refused:
            raise RefusedError(refused) from None
