"""The types of elements, apart from any one framework."""

import ctypes
import functools
import importlib
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy

from ._native import encode, last_error, library

# Of NumPy, PyTorch or CuPy. The last two are optional, so their types cannot be named.
Array: TypeAlias = Any
DType: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]

# PyTorch holds these in pairs, so its last dimension is half a file's.
FLOAT4, FLOAT4_PAIR = "float4_e2m1fn", "float4_e2m1fn_x2"


@dataclass(frozen=True)
class Element:
    name: str  # as in NumPy and PyTorch: "float32"
    bytes: int
    code: str | None = None  # as in safetensors: "F32"
    only_numpy: numpy.dtype[Any] | None = None  # a big-endian, structured, text or time type

    def numpy_dtype(self) -> numpy.dtype[Any]:
        if self.only_numpy is not None:
            return self.only_numpy
        if not self.name.startswith(("bfloat", "float8", "float4")):
            return numpy.dtype(self.name)
        try:
            scalar: type[numpy.generic] = getattr(importlib.import_module("ml_dtypes"), self.name)
        except (ImportError, AttributeError):
            advice = "" if self.name == FLOAT4_PAIR else ", or install ml_dtypes"
            raise TypeError(f"NumPy has no {self.name} type: use PyTorch{advice}") from None
        return numpy.dtype(scalar)

    def spelling(self) -> str:
        """What the C library calls it."""
        if self.only_numpy is not None:
            return self.only_numpy.str
        return FLOAT4 if self.name == FLOAT4_PAIR else self.name

    def stored_shape(self, shape: Shape) -> Shape:
        if self.name != FLOAT4_PAIR:
            return shape
        if not shape:
            raise ValueError(f"a {self.name} tensor needs at least one dimension")
        return (*shape[:-1], shape[-1] * 2)

    def shape_of_stored(self, shape: Shape) -> Shape:
        if self.name != FLOAT4_PAIR:
            return shape
        if shape[-1] % 2:
            raise TypeError(f"{FLOAT4} elements come in pairs, but the shape is {shape}")
        return (*shape[:-1], shape[-1] // 2)


def _only_numpy(dtype: numpy.dtype[Any]) -> Element:
    return Element(str(dtype), dtype.itemsize, only_numpy=dtype)


@functools.cache
def named(text: str) -> Element:
    """Takes "float32", "F32" or ">f4"."""
    name, code = ctypes.c_char_p(), ctypes.c_char_p()
    bits, big_endian = ctypes.c_int(), ctypes.c_bool()
    found = map(ctypes.byref, (name, code, bits, big_endian))
    if library.native_element(encode(FLOAT4 if text == FLOAT4_PAIR else text), *found):
        raise TypeError(last_error())
    known = (name.value or b"").decode()
    if big_endian:
        return _only_numpy(numpy.dtype(known).newbyteorder(">"))
    if known != FLOAT4 and bits.value % 8:
        raise TypeError(f"no framework has a type for packed {known}")
    return Element(
        FLOAT4_PAIR if known == FLOAT4 else known,
        max(bits.value // 8, 1),
        code.value.decode() if code.value else None,
    )


def of_numpy(dtype: numpy.dtype[Any]) -> Element:
    if dtype.hasobject:
        raise TypeError("an array of Python objects has no bytes to store")
    # ml_dtypes gives a 4-bit element a whole byte, which no file does.
    if dtype.isnative and dtype.name != FLOAT4:
        try:
            return named(dtype.name)
        except TypeError:
            pass
    return _only_numpy(dtype)


def of(dtype: DType) -> Element:
    """Takes a name, or any framework's type."""
    if isinstance(dtype, str):
        return named(dtype)
    if type(dtype).__module__ == "torch":
        return named(str(dtype).removeprefix("torch."))
    return of_numpy(numpy.dtype(dtype))
