"""Keeps `os.fork` from catching a compilation halfway. The child has no thread to finish it."""

import os

import torch
from torch._dynamo.convert_frame import compile_lock

from cg_mlir._torch.run import recurring


def _prepare() -> None:
    compile_lock.acquire()
    recurring.busy.acquire()


def _resume() -> None:
    recurring.busy.release()
    compile_lock.release()


def _start_child() -> None:
    _resume()
    # Dynamo reads CUDA's random state whenever it compiles, which raises in a child of a process
    # that has used CUDA. A loader's worker that calls a compiled function on CPU tensors is one.
    if torch.cuda._is_in_bad_fork() and torch.cuda.is_available():
        torch.compiler.set_stance("eager_on_recompile")


def register_handlers() -> None:
    os.register_at_fork(before=_prepare, after_in_parent=_resume, after_in_child=_start_child)
