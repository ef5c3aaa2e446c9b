"""Turns Dynamo's graph breaks into notes for a report."""

from contextlib import AbstractContextManager

from cg_mlir._report_parts import Note
from cg_mlir._torch import internals
from cg_mlir._torch.fallbacks import Source


def collecting_breaks(notes: list[Note], caller: Source) -> AbstractContextManager[None]:
    def add_note(found: internals.GraphBreak) -> None:
        what = "Dynamo breaks the graph" + (f": {found.cause}" if found.cause else "")
        if found.skips_frame:
            what += ", and the function around it runs in PyTorch"
        source = Source(found.file, found.line)
        advice = found.hint or "Move it out of the compiled function."
        notes.append(Note(str(caller if source.is_in_torch else source), what, advice))

    return internals.reporting_graph_breaks(add_note)
