"""`headrace gather` on generated headerless arrays, against NumPy."""

from pathlib import Path

import numpy as np
import pytest

host_only = pytest.mark.host_only
GATHER = ["gather", "t.bin", "ids.npy", "-o", "out.npy"]
IDS = [4, 0, -1, 2]


def check(headrace, dtype, shape, *options, offset=0, after=b"", ids=IDS):
    count = int(np.prod(shape))
    content = np.random.default_rng(1).bytes(offset + count * np.dtype(dtype).itemsize)
    Path("t.bin").write_bytes(content + after)
    np.save("ids.npy", ids)
    np.save("expected.npy", np.fromfile("t.bin", dtype, count, offset=offset).reshape(shape)[ids])
    headrace.run(*GATHER, *options)
    same = Path("out.npy").read_bytes() == Path("expected.npy").read_bytes()
    assert same


def test_inferred_rows_at_an_odd_offset_through_a_small_cache(headrace):
    options = ["--dtype", "float32", "--shape", "-1,100", "--offset", 17, "--cache", "64KiB"]
    ids = np.random.default_rng(2).integers(-2000, 2000, 3000)
    check(headrace, "f4", (2000, 100), *options, offset=17, ids=ids)


@host_only
@pytest.mark.parametrize(
    "dtype",
    [
        *["bool", "float16", "float32", "float64", "complex64", "complex128"],
        *[f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)],
        *["<i8", ">f4", ">c16", "|u1", ">i1"],
    ],
)
def test_types(headrace, dtype):
    check(headrace, dtype, (5, 3), "--dtype", dtype, "--shape", "-1,3")


@host_only
def test_a_type_that_numpy_lacks(headrace):
    options = ["--dtype", "BF16", "--shape", "-1,3"]
    check(headrace, "u2", (5, 3), *options, "--bits")
    assert "NumPy has no bfloat16" in headrace.fails(*GATHER, *options)


@host_only
@pytest.mark.parametrize(
    ("text", "shape"),
    [("-1", (6,)), ("(6,)", (6,)), ("5x2x3", (5, 2, 3)), ("[-1, 2]", (7, 2)), ("5,0", (5, 0))],
)
def test_shapes(headrace, text, shape):
    check(headrace, "i2", shape, "--dtype", "int16", "--shape", text)


@host_only
def test_an_array_in_the_middle_of_a_file(headrace):
    options = ["--dtype", "int64", "--shape", "5,3", "--offset", "4KiB"]
    check(headrace, "i8", (5, 3), *options, offset=4096, after=b"something else")


@host_only
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--shape -1,7", "60 bytes of data are 2 rows of 28 bytes and 4 left over"),
        ("--shape 5,3 --offset 1", "needs 60 bytes, but the file holds 59 from offset 1"),
        ("--shape -1 --offset 61", "the offset 61 is past the end"),
        ("--shape -1 --offset 60", "table of 0 rows"),
        ("--shape -1,0", "cannot be inferred"),
        ("--shape 4294967296,4294967296", "too large"),
        ("--shape -1,99999999999999999999999", "too large"),
    ],
)
def test_arrays_that_do_not_fit(headrace, options, cause):
    Path("t.bin").write_bytes(bytes(60))
    np.save("ids.npy", IDS)
    assert cause in headrace.fails(*GATHER, "--dtype", "float32", *options.split())


@host_only
@pytest.mark.parametrize("start", [b"\x93NUMPY\1\0", b'\x40\0\0\0\0\0\0\0{"'])
def test_a_header_is_not_taken_for_data_unless_an_offset_says_so(headrace, start):
    Path("t.bin").write_bytes(start.ljust(128))
    np.save("ids.npy", IDS)
    command = [*GATHER, "--dtype", "uint8", "--shape", "-1"]
    assert "would be taken for data" in headrace.fails(*command)
    headrace.run(*command, "--offset", 0)
    assert np.array_equal(np.load("out.npy"), np.fromfile("t.bin", "u1")[IDS])


@host_only
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--dtype int8", "needs both --dtype and --shape"),
        ("--offset 8", "needs both --dtype and --shape"),
        ("--dtype int8 --shape 5 --tensor t", "--tensor does not go with"),
        ("--dtype i8 --shape 5", "the type 'i8' is not known; use bool, int8"),
        ("--dtype int8 --shape 5 --offset -1", "'-1' is not a size"),
        *[
            (f"--dtype int8 --shape {shape}", "is not a shape")
            for shape in ("5,-1", "-2", "-12", "5,", "(5", "1,000", "2.5", "()")
        ],
        pytest.param("--dtype int8 --shape " + "1," * 64 + "1", "64 dimensions", id="65 sizes"),
        ("--format csv", "not npy or safetensors"),
        ("--format safetensors", "contradicts the name out.npy"),
        ("--bits -o out.safetensors", "--bits is for .npy output"),
    ],
)
def test_usage_errors(headrace, options, cause):
    assert cause in headrace.fails(*GATHER, *options.split(), status=2)
