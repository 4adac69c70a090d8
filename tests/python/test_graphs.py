"""What CUDA graphs hold, and what is freed to make room, on the CPU with a stand-in for the driver.
test_cuda_graphs.py has the same on a GPU."""

import errno
import os
import subprocess
import textwrap
from pathlib import Path

import numpy
import pytest
import torch
from arrays import run_script

import headrace

pytestmark = pytest.mark.host_only

START = """
import ctypes, gc, threading, weakref, pytest
from headrace import _graphs
driver = ctypes.CDLL("libcuda.so.1")
def replay(handle):
    "A write of 9 to row 2, through what the graph holds."
    ids, rows = numpy.array([2]), numpy.array([9], "i4")
    status = _graphs.library.native_scatter(handle, ids.ctypes.data, 1, 1, rows.ctypes.data, 0)
    return status == 0
def open_table(cache="1MiB"):
    return headrace.open("a.npy", "r+", cache=cache, device="cpu")
numpy.save("a.npy", numpy.zeros(4, "i4"))
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("fake_driver.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", folder / "libcuda.so.1"], check=True)
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    environment = {**os.environ, "LD_LIBRARY_PATH": path}
    return lambda script: run_script(START + textwrap.dedent(script), env=environment)


@pytest.mark.parametrize("closed", ["table", "table.cache"])
@pytest.mark.parametrize("cache", ["'1MiB'", "headrace.Cache('1MiB', device='cpu')"])
def test_a_closed_table_serves_its_graphs_until_the_last_is_gone(run, closed, cache):
    run(f"""
        table = open_table({cache})
        handle, context = table._store.handle, table.cache._handle
        for graph in (1, 1, 2):
            _graphs.hold(table, graph)
        table[1] = 7
        {closed}.close()
        assert table.closed and numpy.load("a.npy").tolist() == [0, 7, 0, 0]
        calls = [lambda: table[0], table.flush, table.view]
        for call in calls + [lambda: open_table(table.cache)] * table.cache.closed:
            with pytest.raises(ValueError, match="closed"):
                call()
        table.close()
        driver.destroy_graph(1)
        _graphs.PATIENCE_SECONDS = 0
        with pytest.raises(OSError, match="CUDA graphs"):
            open_table()
        assert replay(handle)
        driver.destroy_graph(2)
        assert open_table()[:].tolist() == [0, 7, 9, 0]
        assert not replay(handle)
        assert table.cache.closed == bool(_graphs.library.native_drain(context, 0))
    """)


def test_opening_waits_for_the_driver_to_tell_that_a_graph_is_gone(run):
    run("""
        with open_table() as table:
            _graphs.hold(table, 1)
        _graphs.PATIENCE_SECONDS = 60
        threading.Timer(1.5, driver.destroy_graph, [1]).start()
        assert open_table().writable
    """)


def test_a_forgotten_table_goes_with_its_graph(run):
    run("""
        table = open_table()
        _graphs.hold(table, 1)
        table = weakref.ref(table)
        gc.collect()
        table()[0] = 5
        driver.destroy_graph(1)
        assert open_table()[0] == 5 and table() is None
    """)


@pytest.mark.parametrize("ending", ["table.close()", "pass"])
def test_exit_keeps_what_a_graph_wrote(run, ending):
    run(f"""
        table = open_table()
        handle = table._store.handle
        _graphs.hold(table, 1)
        {ending}
        assert replay(handle)
    """)
    assert numpy.load("a.npy").tolist() == [0, 0, 9, 0]


def test_calls_beside_other_threads_relax_their_capture_mode(run):
    run("""
        from headrace._for_numpy import NumPy
        modes, pointer, ended = [], NumPy.pointer, threading.Event()
        NumPy.pointer = lambda *given: (modes.append(driver.current_mode()), pointer(*given))[1]
        threading.Thread(target=ended.wait, daemon=True).start()
        table = open_table()
        for call in [
            lambda: table[[1]],
            lambda: table.prefetch([1]),
            lambda: table.__setitem__([1], 1),
            lambda: headrace.save({"a": numpy.ones(1 << 20)}, "a.safetensors", cache=table.cache),
            lambda: headrace.load("a.safetensors", device="cpu"),
        ]:
            modes.clear()
            call()
            assert set(modes) == {_graphs.RELAXED} and driver.current_mode() == 0
        with pytest.raises(IndexError):
            table[9]
        assert driver.current_mode() == 0
    """)


def test_a_table_dropped_during_a_capture_closes_at_the_next_opening(monkeypatch):
    table = headrace.create("a.npy", 2, "int32", cache="1MiB", device="cpu")
    table[1] = 7
    cache = table.cache
    with monkeypatch.context() as patch:
        patch.setattr(headrace._frameworks, "is_capturing", lambda device: True)
        del table
        headrace._graphs.release()
        assert not cache.closed
    with headrace.open("a.npy", "r+", cache="1MiB", device="cpu") as table:
        assert cache.closed and table[:].tolist() == [0, 7]


@pytest.mark.parametrize("call", ["native_cache_open", "native_store_open"])
def test_opening_asks_pytorch_for_memory_and_tries_again(monkeypatch, call):
    numpy.save("a.npy", numpy.arange(4))
    library = headrace._native.library
    real, released = getattr(library, call), []
    monkeypatch.setattr(library, call, lambda *given: real(*given) if released else -errno.ENOMEM)
    with pytest.raises(MemoryError):
        headrace.open("a.npy", cache="1MiB", device="cpu")
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: released.append(True))
    with headrace.open("a.npy", cache="1MiB", device="cpu") as table:
        assert table[3] == 3
