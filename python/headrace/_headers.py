"""The headers of files that Headrace writes."""

import ctypes
import json
import math
from collections.abc import Mapping
from typing import NamedTuple

from numpy.lib.format import dtype_to_descr

from ._elements import Element, Shape
from ._native import check, library, whole_number

METADATA = "__metadata__"
# What can be read back, as in tensorfile/.
MAX_JSON_BYTES = 100_000_000
MAX_DIMENSIONS = 64

_compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Described(NamedTuple):
    name: str
    element: Element
    shape: Shape
    bytes: int


def npy(element: Element, shape: Shape, alignment: int) -> bytes:
    if element.only_numpy is None and element.name.startswith(("bfloat", "float8", "float4")):
        raise TypeError(f".npy has no {element.name} type; name the file .safetensors")
    descr = repr(dtype_to_descr(element.numpy_dtype())).encode()
    sizes = (ctypes.c_uint64 * len(shape))(*(whole_number(n, "a size", 63) for n in shape))
    text, size = ctypes.c_void_p(), ctypes.c_size_t()
    results = (ctypes.byref(text), ctypes.byref(size))
    check(library.native_npy_header(descr, descr.isascii(), sizes, len(shape), alignment, *results))
    header = ctypes.string_at(text, size.value)
    library.native_free(text)
    return header


def _check_name(name: str) -> None:
    if name == METADATA or "\0" in name:
        raise ValueError(f"a tensor cannot be named {name!r}")


def _type_and_shape(name: str, element: Element, shape: Shape) -> str:
    if element.code is None:
        raise TypeError(f"safetensors has no type for {name!r}, which is {element.name}")
    if len(shape) > MAX_DIMENSIONS:
        raise ValueError(f"{name!r} has more than {MAX_DIMENSIONS} dimensions")
    if math.prod(filter(None, shape)) * element.bytes >= 1 << 63:
        raise ValueError(f"the shape of {name!r} is too large for a 64-bit offset")
    return f'"dtype":"{element.code}","shape":{_compact(element.stored_shape(shape))}'


def check_length(text: bytes, what: str) -> None:
    if len(text) > MAX_JSON_BYTES:
        raise ValueError(
            f"the {what} would have {len(text)} bytes, and no more than {MAX_JSON_BYTES} can be "
            "loaded; save less metadata, or fewer tensors in it"
        )


def safetensors(
    tensors: list[Described], metadata: Mapping[str, str] | None, alignment: int
) -> bytes:
    """For tensors whose data follows in this order."""
    members = []
    if metadata is not None:
        if not all(isinstance(text, str) for pair in metadata.items() for text in pair):
            raise TypeError("the metadata's keys and values must be strings")
        members.append(f'"{METADATA}":{_compact(dict(metadata))}')
    # Put together as text: a dict for each tensor would take most of the time of a small one.
    kinds: dict[tuple[str, Shape], str] = {}
    end = 0
    for name, element, shape, size in tensors:
        _check_name(name)
        if (kind := kinds.get((element.name, shape))) is None:
            kind = kinds[element.name, shape] = _type_and_shape(name, element, shape)
        members.append(f'{_compact(name)}:{{{kind},"data_offsets":[{end},{end + size}]}}')
        end += size
    text = f"{{{','.join(members)}}}".encode()
    text += b" " * (-(8 + len(text)) % alignment)
    check_length(text, "header")
    return len(text).to_bytes(8, "little") + text
