"""The C library, as python/native/native.h declares it. ctypes releases the GIL for each call."""

import ctypes
import errno
import operator
import os
from ctypes import (
    c_bool,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_uint,
    c_uint32,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import TypeAlias

Name: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Size: TypeAlias = int | str

# From headrace.h and native.h.
CPU = -1
READ, WRITE, CREATE, RESIDENT, DIRECT, BUFFERED = (1 << bit for bit in range(6))
IDS_WIDE, IDS_FROM_END = 1, 2
TEXT_BYTES = 16384


def get_include() -> str:
    """The folder to give a compiler with -I, for `#include <headrace/device.h>`.

    Its name changes with the headers, so a cache of kernels that looks only at their source and
    options, as CuPy's does, compiles them again after an upgrade.
    """
    return str(next(Path(__file__).parent.glob("include/*/headrace/device.h")).parent.parent)


def get_library_dir() -> str:
    """The folder to give a linker with -L, for -lheadrace."""
    return str(Path(__file__).parent / "lib")


try:
    library = ctypes.CDLL(os.path.join(get_library_dir(), "libheadrace_python.so"))
except OSError as failure:
    raise ImportError(
        f"cannot load Headrace's library: {failure}. From a checkout, run `pip install .`, or "
        "`make` and put build/python on PYTHONPATH."
    ) from None


class Range(ctypes.Structure):
    _fields_ = (("offset", c_uint64), ("bytes", c_uint64), ("buffer", c_void_p))


class PackedGradient(ctypes.Structure):
    _fields_ = (
        ("ids", c_void_p),
        ("count", c_uint64),
        ("id_flags", c_uint64),
        ("type", c_uint64),
        ("pooling", c_uint64),
        ("padding_id", c_int64),
        ("bag_count", c_uint64),
        ("offsets", c_void_p),
        ("weights", c_void_p),
        ("rows", c_void_p),
        ("columns", c_uint64),
        ("scratch", c_void_p),
        ("scratch_bytes", c_uint64),
    )


class Rule(ctypes.Structure):
    _fields_ = (
        ("optimizer", c_uint64),
        ("type", c_uint64),
        ("state", c_void_p),
        ("count", c_void_p),
        ("skip", c_void_p),
        ("scale", c_double),
        ("rate", c_double),
        ("rate_factor", c_void_p),
        ("rate_type", c_uint64),
        ("rate_decay", c_double),
        ("epsilon", c_double),
        ("initial_sum", c_double),
        ("beta1", c_double),
        ("beta2", c_double),
        ("seed", c_uint64),
    )


class PackedDecoding(ctypes.Structure):
    _fields_ = (
        ("stored_type", c_uint64),
        ("type", c_uint64),
        ("has_zero_id", c_uint64),
        ("zero_id", c_int64),
        ("scale", c_double),
        ("scale_type", c_uint64),
        ("scales", c_void_p),
        ("block_rows", c_uint64),
        ("block_columns", c_uint64),
        ("parts", c_void_p),
        ("part_count", c_uint64),
    )


class Entry(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("store", c_char_p),
        ("element", c_char_p),
        ("npy_type", c_void_p),
        ("npy_type_bytes", c_size_t),
        ("sizes", ctypes.POINTER(c_uint64)),
        ("offset", c_uint64),
        ("bytes", c_uint64),
        ("dimensions", c_int),
        ("big_endian", c_bool),
        ("npy_type_is_utf8", c_bool),
        ("in_index", c_bool),
    )


def _declare() -> None:
    """The calls of _short_path.py go undeclared, since ctypes is then quicker."""
    at = c_void_p
    ids = (at, at, c_uint64, c_uint)
    signatures: dict[str, tuple[type | None, tuple[type, ...]]] = {
        "hr_version": (c_char_p, ()),
        "hr_last_error": (c_char_p, ()),
        "hr_parse_size": (c_int, (c_char_p, at)),
        "hr_parse_device": (c_int, (c_char_p, at)),
        "hr_device_find": (c_int, (c_int, at)),
        "hr_rows_line_bytes": (c_uint32, (c_uint64, c_uint64)),
        "native_core_count": (c_uint32, ()),
        "native_has_gpudirect": (c_int, ()),
        "native_memory_bytes": (c_uint64, ()),
        "native_cache_bytes": (c_size_t, ()),
        "native_store_bytes": (c_size_t, ()),
        "native_cache_open": (c_int, (at, c_int, *[c_uint64] * 3, *[c_uint32] * 3, c_bool)),
        "native_cache_close": (c_int, (at,)),
        "native_cache_describe": (c_int, (at, at, at, at, c_size_t)),
        "native_check": (c_int, (at, at)),
        "native_check_since": (c_int, (at, c_uint64)),
        "native_check_unowned": (c_int, (at,)),
        "native_drain": (c_int, (at, at)),
        "native_abort": (c_int, (at,)),
        "native_scratch": (c_int, (at, c_size_t, at)),
        "native_memcpy": (c_int, (at, at, at, c_size_t, at)),
        "native_stat_name": (c_char_p, (c_size_t,)),
        "native_stats": (c_int, (at, at, at)),
        "native_store_open": (
            c_int,
            (at, at, c_char_p, at, c_uint, c_uint64, c_uint64, c_uint32, c_uint64),
        ),
        "native_store_decode": (c_int, (at, at)),
        "native_store_close": (c_int, (at,)),
        "native_flush": (c_int, (at,)),
        "native_resize": (c_int, (at, c_uint64)),
        "native_write_header": (c_int, (at, c_char_p, c_size_t)),
        "native_invalidate": (c_int, (at,)),
        "native_explain": (c_int, (at, at, c_size_t)),
        "native_view": (c_int, (at, at)),
        "native_snapshot_take": (c_int, (at, at)),
        "native_snapshot_prepare": (c_int, (at, c_uint64)),
        "native_snapshot_restore": (c_int, (at, c_uint64)),
        "native_snapshot_delete": (c_int, (at, c_uint64)),
        "native_snapshot_list": (c_int, (at, at, c_size_t, at)),
        "native_gather": (c_int, (*ids, at, at)),
        "native_windows": (c_int, (c_uint64, *ids, at, at)),
        "native_scatter": (c_int, (*ids, at, at)),
        "native_prefetch": (c_int, (*ids, at)),
        "native_held_bytes": (c_size_t, ()),
        "native_hold_create": (c_int, (at, at, at)),
        "native_hold_rows": (c_int, (*ids, at, at, at)),
        "native_hold_release": (c_int, (at, at, at)),
        "native_hold_destroy": (c_int, (at, at)),
        "native_bag": (c_int, (*ids, c_uint32, c_uint32, c_int64, c_uint64, at, at, at, at)),
        "native_measure_scratch": (c_int, (at, at)),
        "native_coalesce": (c_int, (at, at, at, at, at)),
        "native_sum": (c_int, (at, at, c_double, at, c_uint64, at)),
        "native_step": (c_int, (at, at, at, at)),
        "hr_step_state_bytes": (c_uint64, (c_int, c_int, c_uint64)),
        "native_exchange_capture_mode": (c_int, (c_int,)),
        "native_graphs_add": (c_int, (at, at)),
        "native_graphs_free_if_gone": (c_bool, (at,)),
        "native_wait_for_replays": (c_int, (at,)),
        "native_make_closed": (None, (at, at)),
        "native_transfer_start": (c_int, (at, at, c_size_t, c_bool, at, at)),
        "native_transfer_test": (c_int, (at, c_uint64, c_uint32)),
        "native_catalog_choose": (
            c_int,
            (at, c_size_t, at, c_size_t, c_char_p, c_char_p, c_int64, c_bool, at),
        ),
        "native_catalog_part": (c_bool, (at, c_size_t, at, at, at)),
        "native_catalog_list": (c_int, (c_char_p, at)),
        "native_catalog_summarize": (c_int, (at, at, at)),
        "native_catalog_count": (c_size_t, (at,)),
        "native_catalog_find": (c_int64, (at, c_char_p)),
        "native_catalog_tensor": (c_char_p, (at, c_size_t)),
        "native_catalog_name": (c_char_p, (at,)),
        "native_catalog_handle": (at, (at,)),
        "native_catalog_release": (None, (at,)),
        "native_catalog_attach": (None, (at, at)),
        "native_catalog_entry": (c_int, (at, c_size_t, at)),
        "native_catalog_free": (None, (at,)),
        "native_element": (c_int, (c_char_p, at, at, at, at)),
        "native_check_file_name": (c_int, (c_char_p, c_char_p)),
        "native_npy_header": (c_int, (c_char_p, c_bool, at, c_int, c_size_t, at, at)),
        "native_safetensors_header": (c_int, (c_char_p, at, c_size_t, c_int64, c_size_t, at, at)),
        "native_free": (None, (at,)),
        "native_is_path": (c_bool, (c_char_p,)),
        "native_writers_stop_at": (c_bool, (c_char_p, c_uint64)),
        "native_fail_at_exit": (None, ()),
        "native_flush_at_termination": (None, ()),
        "hr_flush_all": (c_int, ()),
        "hr_handle_changes": (c_uint, (at,)),
        "hr_replace_begin": (c_int, (c_char_p, c_uint, at)),
        "hr_replace_descriptor": (c_int, (at,)),
        "hr_replace_handle": (at, (at,)),
        "hr_replace_supersede": (c_int, (at, c_char_p)),
        "hr_replace_commit": (c_int, (at,)),
        "hr_replace_end": (None, (at,)),
    }
    for name, (result, arguments) in signatures.items():
        function = getattr(library, name)
        function.restype = result
        function.argtypes = arguments


_declare()
__version__: str = library.hr_version().decode()

_EXCEPTIONS: dict[int, type[Exception]] = {
    errno.EBADF: ValueError,
    errno.ECHILD: RuntimeError,
    errno.EINVAL: ValueError,
    errno.ENOKEY: KeyError,
    errno.ENOMEM: MemoryError,
    errno.ERANGE: IndexError,
}


def last_error() -> str:
    message: bytes = library.hr_last_error()
    return message.decode(errors="backslashreplace")


def check(status: int) -> None:
    """Raises the usual exception for a call's negative errno."""
    if status:
        kind = _EXCEPTIONS.get(-status)
        raise kind(last_error()) if kind else OSError(-status, last_error())


def encode(text: Name) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise ValueError(f"{text!r} has a null character")
    return encoded


def whole_number(value: int, name: str, bits: int = 63) -> int:
    """Checks a number that ctypes would cut down to size without a word."""
    number = operator.index(value)
    if not 0 <= number < 1 << bits:
        raise ValueError(f"{name} is {number}, not a number from 0 to 2^{bits} - 1")
    return number


def parse_size(size: Size | None, name: str) -> int:
    """Reads a number of bytes, or text such as "8GiB". None gives 0, the library's default."""
    if size is None:
        return 0
    if not isinstance(size, str):
        return whole_number(size, name)
    number = c_uint64()
    if library.hr_parse_size(encode(size), ctypes.byref(number)):
        raise ValueError(f"{name}: {last_error()}")
    return number.value


def parse_device(device: object) -> int:
    """Reads "auto", "cpu", "cuda:N", a GPU's number, or PyTorch's or CuPy's device object."""
    device = getattr(device, "id", "auto" if device is None else device)
    number = c_int()
    text = f"cuda:{device}" if isinstance(device, int) else str(device)
    if library.hr_parse_device(encode(text), ctypes.byref(number)):
        raise ValueError(last_error())
    return number.value


def device_name(device: int) -> str:
    return "cpu" if device == CPU else f"cuda:{device}"
