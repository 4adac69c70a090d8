"""What files' headers say, as the C library reads them."""

import ast
import ctypes
import errno
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from numpy.lib.format import descr_to_dtype

from . import _elements, _native
from ._elements import Element, Shape
from ._native import Name, check, encode, library

INDEX_SUFFIX = b".index.json"


@dataclass(frozen=True)
class Stored:
    """An array, and where its bytes are."""

    name: str | None
    store: bytes
    element: Element
    shape: Shape
    offset: int
    bytes: int


@dataclass(frozen=True)
class Reference:
    """An index's word on which shard holds a tensor."""

    name: str
    store: bytes


def _element_of(entry: _native.Entry) -> Element:
    if entry.npy_type:
        text = ctypes.string_at(entry.npy_type, entry.npy_type_bytes)
        literal = text.decode("utf-8" if entry.npy_type_is_utf8 else "latin-1")
        try:
            return _elements.of_numpy(descr_to_dtype(ast.literal_eval(literal)))
        except (SyntaxError, TypeError, ValueError) as error:
            name = os.fsdecode(entry.store)
            raise ValueError(f"{name}: NumPy does not know the type {literal}: {error}") from None
    element = _elements.named(entry.element.decode())
    if entry.big_endian:
        return _elements.of_numpy(element.numpy_dtype().newbyteorder(">"))
    return element


def _convert(entry: _native.Entry) -> Stored | Reference:
    if entry.in_index:
        return Reference(entry.name.decode(), entry.store)
    element = _element_of(entry)
    shape = element.shape_of_stored(tuple(entry.sizes[: entry.dimensions]))
    name = None if entry.name is None else entry.name.decode()
    return Stored(name, entry.store, element, shape, entry.offset, entry.bytes)


def _read(function: Callable[..., int], *arguments: object) -> list[Stored | Reference]:
    catalog, entry = ctypes.c_void_p(), _native.Entry()
    try:
        check(function(*arguments, ctypes.byref(catalog)))
        entries = []
        for index in range(library.native_catalog_count(catalog)):
            check(library.native_catalog_entry(catalog, index, ctypes.byref(entry)))
            entries.append(_convert(entry))
        return entries
    finally:
        library.native_catalog_free(catalog)


def find_model(name: Name) -> bytes:
    """For a folder, the safetensors file or index in it. Any other name is left as it is."""
    path = encode(name)
    if not os.path.isdir(path):
        return path
    files = sorted(os.listdir(path))
    usual = [file for file in files if file.removesuffix(INDEX_SUFFIX) == b"model.safetensors"]
    indexes = [file for file in files if file.endswith(b".safetensors" + INDEX_SUFFIX)]
    found = usual or indexes or [file for file in files if file.endswith(b".safetensors")]
    if not found:
        raise FileNotFoundError(errno.ENOENT, "the folder has no safetensors file", os.fspath(name))
    if len(found) > 1:
        choices = ", ".join(map(os.fsdecode, found))
        raise ValueError(f"{os.fsdecode(path)} holds several models; name one of {choices}")
    # The dot keeps a folder such as "sim:1" from being read as a store's name.
    return os.path.join(b".", path, found[0])


def choose(
    name: bytes,
    tensor: str | None,
    element: Element | None,
    shape: Sequence[int],
    offset: int | None,
) -> Stored:
    """The one array of a file, a named tensor, or with an `element` a headerless array."""
    (found,) = _read(
        library.native_catalog_choose,
        name,
        None if tensor is None else encode(tensor.encode()),
        None if element is None else encode(element.spelling()),
        ",".join(map(str, shape)).encode(),
        -1 if offset is None else _native.whole_number(offset, "offset"),
    )
    assert isinstance(found, Stored)
    return found


def listing(name: bytes) -> list[Stored | Reference]:
    """All that a safetensors file or an index lists."""
    return _read(library.native_catalog_list, name)
