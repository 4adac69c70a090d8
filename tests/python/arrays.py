"""Arrays of random bits, comparing them, and running scripts."""

import contextlib
import math
import os
import subprocess
import sys
import textwrap
import uuid

import numpy
import pytest
import torch

import headrace

DEVICE = os.environ.get("HEADRACE_TEST_DEVICE") or "cpu"
ON_GPU = DEVICE != "cpu"
SECONDS_PER_SCRIPT = 240
TORCH_TYPES = [
    getattr(torch, name)
    for name in (
        *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("float16", "bfloat16", "float32", "float64", "complex64", "float8_e4m3fn", "float8_e5m2"),
    )
]

needs_gpu = pytest.mark.skipif(not ON_GPU, reason="it needs a GPU: HEADRACE_TEST_DEVICE=cuda:0")


def random_array(shape, dtype="float32", seed=0):
    """Every bit is random, so NaNs of every kind are among the values."""
    dtype = numpy.dtype(dtype)
    random = numpy.random.default_rng(seed)
    if dtype.kind == "b":
        return numpy.asarray(random.integers(0, 2, shape)).astype(bool)
    data = bytearray(random.bytes(math.prod(shape) * dtype.itemsize))
    return numpy.frombuffer(data, dtype).reshape(shape)


def random_tensor(shape, dtype=torch.float32, seed=0):
    if dtype is torch.bool:
        return torch.from_numpy(random_array(shape, bool, seed))
    return torch.from_numpy(random_array(shape, f"i{dtype.itemsize}", seed)).view(dtype)


def on_device(array):
    return torch.as_tensor(array).to(DEVICE)


def describe(array):
    if isinstance(array, torch.Tensor):
        flat = torch.empty(array.shape, dtype=array.dtype).copy_(array.detach()).reshape(-1)
        data = flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b""
        return str(array.dtype).removeprefix("torch."), tuple(array.shape), data
    array = array.get() if hasattr(array, "get") else numpy.asarray(array)
    return str(array.dtype), array.shape, array.tobytes()


def assert_same(found, expected):
    """Type, shape and every bit, in any framework."""
    found, expected = describe(found), describe(expected)
    assert found[:2] == expected[:2]
    if found[2] != expected[2]:  # pytest would spend minutes on the difference.
        first = next(
            i for i, (a, b) in enumerate(zip(found[2], expected[2], strict=True)) if a != b
        )
        raise AssertionError(f"byte {first} of {len(found[2])} differs")


@contextlib.contextmanager
def raises_errno(number, match=None):
    with pytest.raises(OSError, match=match) as raised:
        yield
    assert raised.value.errno == number, raised.value


@contextlib.contextmanager
def table_of(array, cache, mode="r", **options):
    """An open table that holds a NumPy array or a tensor, and its file's name."""
    if isinstance(array, torch.Tensor):
        import safetensors.torch

        name = f"{uuid.uuid4()}.safetensors"
        safetensors.torch.save_file({"weight": array.detach().cpu()}, name)
    else:
        name = f"{uuid.uuid4()}.npy"
        numpy.save(name, array)
    with headrace.open(name, mode, cache=cache, **options) as table:
        table.path = name
        yield table


def run_python(*arguments, status=0, timeout=SECONDS_PER_SCRIPT, **settings):
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        **settings,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def run_script(text, **settings):
    """Runs code that has `headrace`, `numpy` and `DEVICE`, and must print no warning or error."""
    start = f"import headrace, numpy\nDEVICE = {DEVICE!r}\n"
    result = run_python("-c", start + textwrap.dedent(text), **settings)
    assert result.stderr == "", result.stderr
    return result.stdout
