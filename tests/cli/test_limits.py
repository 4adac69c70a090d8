"""Files beyond the limits, or whose headers claim more than they hold, cost little to refuse."""

import ctypes.util
import os
import struct
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.host_only

MIB = 1 << 20
HUGE = 4096 * MIB
TABLE = "gather {} small.npy -o out.npy --cache 1MiB"
IDS = "gather small.npy {} -o out.npy --cache 1MiB"
GRAPH = "graph cc {} -o out --cache 1MiB"
CRITEO = "dlrm {} -o out --cache 1MiB --bottom none --top none --width 1 --batch 1"
POOL = "pool status {}"


def npy(header, length=None):
    return b"\x93NUMPY\2\0" + struct.pack("<I", length or len(header)) + header.encode()


def array(shape, descr="'<i8'"):
    return npy(f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}")


def tensors(text, length=None):
    return struct.pack("<Q", length or len(text)) + text


MATRIX = b"%%MatrixMarket matrix coordinate pattern general\n"
# A command, a file's name, its start, the size that zeros fill it up to, and the cause.
CASES = [
    (TABLE, "f", npy("{", 2**32 - 1), HUGE, "the limits are 12 and 16777216"),
    (TABLE, "f", array((2**59,)), HUGE, "its header promises"),
    (TABLE, "f", array((1,) * 65), 0, "more than 64 dimensions"),
    (TABLE, "f", array((1,), "[('a', " * 100_000), 0, "more than 32 levels"),
    (IDS, "f", npy("{", 15 * MIB), 0, "truncated inside its .npy header"),
    (IDS, "f", array((2**59,)), 0, "its header promises"),
    (IDS, "f", b"1" * (MIB + 1), HUGE, "f:1: the line is longer than 1048576 bytes"),
    (TABLE, "f", tensors(b"{", 60 * MIB), MIB, "only 1048568 follow"),
    (TABLE, "f", tensors(b"{", 2048 * MIB), HUGE, "the limit is 100000000"),
    (TABLE, "f", tensors(b'{"a":[' + b"0," * MIB), 0, "1048576 JSON values"),
    (TABLE, "f", b'{"weight_map": {'.ljust(99), HUGE, "the limit for an index"),
    (TABLE, "f", b'{"weight_map":' * 10_000, 0, "nested more than 128 deep"),
    (GRAPH, "f", b"1 2\n" + b"3 " * 1025, 0, "f:2: the line has more than 1024 fields"),
    (GRAPH, "f", MATRIX + b"40000000 40000000 9000000000\n1 2", 0, "after 1 of its 9000000000"),
    (GRAPH, "f.sg", struct.pack("<?2q", False, 2**40, 2**31 - 1), HUGE, "does not agree"),
    (CRITEO, "f", b"0" * 65537, 0, "f:1: the row is longer than 65536 bytes"),
    (POOL, "f", b"headrace-pool 1\n", HUGE, "at most 1048576 bytes"),
]
USUAL_KIB = {}  # What each command takes to refuse a file of one byte.


@pytest.mark.parametrize("case", CASES, ids=[f"{case[0].split()[0]}: {case[-1]}" for case in CASES])
def test_excess_is_refused_in_little_memory(headrace, case):
    command, name, start, size, cause = case
    if command == POOL and not ctypes.util.find_library("isal"):
        pytest.skip("ISA-L is not installed")
    arguments = command.format(name).split()
    np.save("small.npy", [0])
    if command not in USUAL_KIB:
        Path(name).write_bytes(b"\0")
        USUAL_KIB[command] = headrace.peak_kib(*arguments, status=1)
    Path(name).write_bytes(start)
    os.truncate(name, size or len(start))
    assert cause in headrace.fails(*arguments)
    assert headrace.peak_kib(*arguments, status=1) < USUAL_KIB[command] + 12 * 1024
