"""The package's shared libraries, and the structures of their C APIs."""

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_ssize_t, c_uint64, c_void_p
from functools import cache
from pathlib import Path

from cg_mlir._errors import CheckFailedError, EarlierError, Error, UnavailableError

PACKAGE = Path(__file__).parent


class TensorType(ctypes.Structure):
    _fields_ = (
        ("element", c_int),
        ("rank", c_size_t),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
    )


class Tensor(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("type", TensorType))


class Binding(ctypes.Structure):
    _fields_ = (
        ("type", TensorType),
        ("role", c_int),
        ("on_host", c_int),
        ("alignment", c_size_t),
        ("size", c_ssize_t),
    )


class Symbol(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("min", c_int64),
        ("max", c_int64),
        ("hint", c_int64),
        ("binding", c_int64),
        ("dimension", c_int64),
        ("factor", c_int64),
        ("offset", c_int64),
    )


class HeldTensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_char_p),
        ("type", TensorType),
        ("is_state", c_int),
        ("size", c_size_t),
        ("first_value", c_void_p),
    )


class PlanInfo(ctypes.Structure):
    _fields_ = (
        ("binding_count", c_size_t),
        ("bindings", POINTER(Binding)),
        ("graph_count", c_size_t),
        ("node_count", c_size_t),
        ("cublas_node_count", c_size_t),
        ("cudnn_node_count", c_size_t),
        ("pool_size", c_ssize_t),
        ("constants_size", c_size_t),
        ("signature", c_char_p),
        ("symbol_count", c_size_t),
        ("symbols", POINTER(Symbol)),
        ("name", c_char_p),
        ("chip", c_char_p),
        ("kernel_count", c_size_t),
        ("kernel_names", POINTER(c_char_p)),
        ("entry_count", c_size_t),
        ("entry_names", POINTER(c_char_p)),
        ("held_count", c_size_t),
        ("held", POINTER(HeldTensor)),
    )


class Weight(ctypes.Structure):
    _fields_ = (
        ("argument", c_size_t),
        ("is_state", c_int),
        ("offset", c_size_t),
        ("data", c_void_p),
    )


class Entry(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("signature", c_char_p), ("path", c_char_p))


class NamedTensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_char_p),
        ("element", c_int),
        ("rank", c_size_t),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("is_state", c_int),
        ("offset", c_size_t),
        ("size", c_size_t),
        ("data", c_void_p),
    )


TextCallback = ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_void_p)


class Job(ctypes.Structure):
    _fields_ = (
        ("input_path", c_char_p),
        ("output_path", c_char_p),
        ("options", c_char_p),
        ("dump_folder", c_char_p),
        ("is_report", c_int),
        ("weights", POINTER(Weight)),
        ("weight_count", c_size_t),
        ("on_alternative", TextCallback),
    )


class ProgramStats(ctypes.Structure):
    _fields_ = (("launches", c_uint64), ("instantiations", c_uint64), ("patches", c_uint64))


Allocate = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_size_t, c_void_p)
Release = ctypes.CFUNCTYPE(None, c_void_p, c_void_p)


class Allocator(ctypes.Structure):
    _fields_ = (("allocate", Allocate), ("release", Release), ("user", c_void_p))


RunCall = ctypes.CFUNCTYPE(c_int, c_void_p, c_size_t, POINTER(c_size_t), c_void_p)
RecordCall = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_size_t, POINTER(c_size_t), c_void_p)
Enqueue = ctypes.CFUNCTYPE(c_int, c_void_p)


class ForeignHandler(ctypes.Structure):
    _fields_ = (("run", RunCall), ("record", RecordCall), ("user", c_void_p))


CalleeCallback = ctypes.CFUNCTYPE(None, c_char_p, c_char_p, c_void_p)
LimitCallback = ctypes.CFUNCTYPE(None, c_char_p, c_int64, c_int64, c_int64, c_void_p)
RefusalCallback = ctypes.CFUNCTYPE(None, c_size_t, c_char_p, c_void_p)

_HANDLE = c_void_p
_COPY = (_HANDLE, c_void_p, c_void_p, c_size_t, c_void_p)
_SIZES = (POINTER(c_int64), c_size_t)
_FALLIBLE = {
    "cg_check_library": (c_int, POINTER(c_char_p)),
    "cg_cache_load": (c_char_p, POINTER(c_void_p), POINTER(c_size_t)),
    "cg_cache_store": (c_char_p, c_char_p, c_size_t),
    "cg_plan_load": (c_char_p, POINTER(_HANDLE)),
    "cg_plan_get_entry": (_HANDLE, c_char_p, POINTER(_HANDLE)),
    "cg_plan_infer_sizes": (_HANDLE, POINTER(TensorType), c_size_t, *_SIZES),
    "cg_plan_get_bindings": (_HANDLE, *_SIZES, POINTER(POINTER(Binding))),
    "cg_device_open_cuda": (c_int, POINTER(Allocator), POINTER(_HANDLE)),
    "cg_device_open_host": (c_int, c_uint64, POINTER(_HANDLE)),
    "cg_device_allocate": (_HANDLE, c_size_t, POINTER(c_void_p)),
    "cg_device_free": (_HANDLE, c_void_p),
    "cg_device_upload": _COPY,
    "cg_device_read_back": _COPY,
    "cg_state_create": (_HANDLE, _HANDLE, POINTER(_HANDLE)),
    "cg_state_create_sibling": (_HANDLE, POINTER(_HANDLE)),
    "cg_state_create_program": (_HANDLE, c_char_p, POINTER(_HANDLE)),
    "cg_state_reset": (_HANDLE, c_void_p),
    "cg_state_read": (_HANDLE, c_char_p, POINTER(Tensor), c_void_p),
    "cg_state_write": (_HANDLE, c_char_p, POINTER(Tensor), c_void_p),
    "cg_program_create": (_HANDLE, _HANDLE, POINTER(_HANDLE)),
    "cg_program_tune": (_HANDLE,),
    "cg_program_enable_assertions": (_HANDLE,),
    "cg_program_launch": (_HANDLE, POINTER(Tensor), c_size_t, c_void_p),
    "cg_program_launch_sized": (_HANDLE, *_SIZES, POINTER(c_void_p), c_size_t, c_void_p),
    "cg_program_wait": (_HANDLE, c_void_p),
    "cg_program_set_foreign_handler": (_HANDLE, POINTER(ForeignHandler)),
    "cg_program_allow_recording": (_HANDLE, c_size_t),
    "cg_program_forget_recordings": (_HANDLE,),
    "cg_device_create_recording_stream": (_HANDLE, POINTER(c_void_p)),
    "cg_device_record": (_HANDLE, c_void_p, Enqueue, c_void_p, POINTER(_HANDLE)),
    "cg_recording_replay": (_HANDLE, c_void_p),
}
_ON_HANDLE = {
    "cg_plan_release": None,
    "cg_plan_get_info": POINTER(PlanInfo),
    "cg_device_release": None,
    "cg_device_get_chip": c_char_p,
    "cg_device_get_multiprocessors": c_int,
    "cg_state_release": None,
    "cg_program_release": None,
    "cg_recording_release": None,
    "cg_program_get_stats": ProgramStats,
}
_ERRORS = {3: UnavailableError, 5: CheckFailedError, 7: EarlierError}


def raise_on_failure(status: int) -> None:
    if status:
        message = runtime().cg_last_error().decode(errors="replace")
        raise _ERRORS.get(status, Error)(message)


@cache
def runtime() -> ctypes.CDLL:
    """The runtime. Functions that give a status raise in its place."""
    library = ctypes.CDLL(str(PACKAGE / "lib" / "libcg_runtime.so"))
    library.cg_last_error.restype = c_char_p
    library.cg_program_set_debug.argtypes = (_HANDLE, c_int)
    library.cg_device_limit_idle_memory.argtypes = (_HANDLE, c_size_t)
    for name, arguments in _FALLIBLE.items():
        getattr(library, name).argtypes = arguments
        getattr(library, name).restype = raise_on_failure
    for name, result in _ON_HANDLE.items():
        getattr(library, name).argtypes = (_HANDLE,)
        getattr(library, name).restype = result
    return library


@cache
def compiler() -> ctypes.CDLL:
    library = ctypes.CDLL(str(PACKAGE / "lib" / "libcg_compiler.so"))
    library.cg_compile.argtypes = (POINTER(Job), POINTER(c_size_t), TextCallback, c_void_p)
    entries, tensors = (POINTER(Entry), c_size_t), (POINTER(NamedTensor), c_size_t)
    library.cg_link.argtypes = (*entries, *tensors, c_char_p, TextCallback)
    return library
