"""Collects Dynamo's graph breaks."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from torch._dynamo import symbolic_convert, utils

from cg_mlir._report_parts import Note
from cg_mlir._torch.fallbacks import Source

_PLACE = re.compile(r"Graph break in user code at (.*):(\d+)")
_CAUSE = re.compile(r"^(?:Graph Break Reason: )?(.+)\n +Explanation: ((?s:.*?))\n\n", re.MULTILINE)
_GENERIC_HINTS = re.compile("fundamental|report an issue|may be possible to write|Dynamo bug")


class _Collector(logging.Handler):
    def __init__(self, notes: list[Note], caller: Source) -> None:
        super().__init__()
        self._notes, self._caller = notes, caller

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if not (place := _PLACE.search(text)):
            return
        cause = _CAUSE.search(text)
        hints = re.findall(r"Hint: (.*)", text.partition("Developer debug context")[0])
        advice = next((each for each in hints if not _GENERIC_HINTS.search(each)), None)
        what = "Dynamo breaks the graph" + (f": {cause[1].strip()}" if cause else "")
        if "falling back to eager" in text:
            what += ", and the function around it runs in PyTorch"
        source = Source(place[1], int(place[2]))
        source = self._caller if source.is_in_torch else source
        self._notes.append(
            Note(str(source), what, advice or "Move it out of the compiled function.")
        )


@contextmanager
def collecting_breaks(notes: list[Note], caller: Source) -> Iterator[None]:
    """Only the log tells of a break that makes Dynamo give up a whole frame."""
    log, collector = symbolic_convert.graph_break_log, _Collector(notes, caller)
    before = log.level, log.propagate, log.handlers
    utils.graph_break_dup_warning_checker.reset()
    log.setLevel(logging.DEBUG)
    log.propagate, log.handlers = False, [collector]
    try:
        yield
    finally:
        log.setLevel(before[0])
        log.propagate, log.handlers = before[1:]
