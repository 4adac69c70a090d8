"""CUDA graphs beside tables that close, other threads, and other allocators."""

import gc
import os
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch
from arrays import DEVICE, assert_same, needs_gpu, on_device, run_script, table_of
from test_cuda import ARRAY, BUSY_CYCLES, captured

import headrace

pytestmark = needs_gpu


@pytest.mark.parametrize("closed", ["table", "cache"])
def test_a_graph_may_be_replayed_after_its_table_has_closed(closed):
    numpy.save("a.npy", ARRAY)
    ids = on_device([1, 2])
    table = headrace.open("a.npy", cache="1MiB", device=DEVICE)
    graph, rows = captured(lambda: table[ids])
    (table if closed == "table" else table.cache).close()
    with pytest.raises(ValueError, match="closed"):
        table[ids]
    with table_of(~ARRAY, "1MiB", device=DEVICE) as other:  # which would get the same memory
        other[ids]
        ids.copy_(on_device([4000, 2]))
        graph.replay()
        assert_same(rows, ARRAY[[4000, 2]])


def test_a_closed_table_gives_up_its_file_with_its_last_graph(cache):
    ids, rows = on_device([1]), on_device(ARRAY[7:8])
    with table_of(ARRAY, cache, "r+") as table:
        graph, _ = captured(lambda: table.__setitem__(ids, rows))
        ids.fill_(2)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(BUSY_CYCLES)
            graph.replay()
    assert_same(numpy.load(table.path)[:4], ARRAY[[0, 7, 7, 3]])
    with pytest.raises(OSError, match="CUDA graphs"):
        headrace.open(table.path, "r+", cache=cache)
    ids.fill_(3)
    graph.replay()
    torch.cuda.synchronize()
    del graph
    with headrace.open(table.path, "r+", cache=cache) as again:
        assert_same(again[:4], ARRAY[[0, 7, 7, 7]])


def test_a_forgotten_table_goes_with_its_graph():
    numpy.save("a.npy", ARRAY)
    tables, ids = [headrace.open("a.npy", "r+", cache="1MiB", device=DEVICE)], on_device([1])
    graph, _ = captured(lambda: tables[0][ids])
    table = weakref.ref(tables.pop())
    gc.collect()
    assert table() is not None
    del graph
    headrace.open("a.npy", "r+", cache="1MiB", device=DEVICE).close()
    assert table() is None


def test_closing_waits_for_every_stream(cache):
    ids, rows = on_device([1]), on_device(ARRAY[7:8])
    with table_of(ARRAY, cache, "r+") as table, torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(3 * BUSY_CYCLES)
        table[ids] = rows
    assert_same(numpy.load(table.path)[1], ARRAY[7])


def use_a_table():
    with headrace.open("a.npy", "r+", cache="1MiB", device=DEVICE) as table:
        table[[1]] = 7
        table.flush()
        table.invalidate()
        return [table.read_async(key).wait() for key in ([1], numpy.array([1]), slice(None))]


@pytest.mark.parametrize(
    "call",
    [
        lambda: headrace.load("a.safetensors", device=DEVICE),
        lambda: headrace.save({"a": ARRAY}, "b.safetensors"),
        use_a_table,
    ],
    ids=["load", "save", "table"],
)
@pytest.mark.parametrize("mode", ["global", "thread_local"])
def test_no_call_ruins_another_threads_capture(call, mode):
    numpy.save("a.npy", ARRAY)
    headrace.save({"a": ARRAY}, "a.safetensors")
    graph, number = torch.cuda.CUDAGraph(), on_device([1])
    call(), number + 1  # which load the kernels
    with ThreadPoolExecutor(1) as pool, torch.cuda.graph(graph, capture_error_mode=mode):
        result = number + 1
        pool.submit(call).result()
        result = result + 1
    graph.replay()
    assert result.item() == 3


def test_rows_may_go_to_memory_that_the_graph_allocates():
    numpy.save("a.npy", ARRAY)
    script = """
        import torch
        from headrace.torch import EmbeddingBag
        numpy.save("b.npy", numpy.arange(64, dtype="f4").reshape(32, 2))
        table = headrace.open("a.npy", "r+", cache="1MiB", device=DEVICE)
        bag = EmbeddingBag(headrace.open("b.npy", cache="1MiB", device=DEVICE), mode="sum")
        ids, graph = torch.tensor([1, 2], device=DEVICE), torch.cuda.CUDAGraph()
        rows, sums = table[ids], bag(ids[None])
        def work():  # PyTorch warns of a tensor that outlives the capture that allocated it.
            table[ids + 8] = table[ids + 1]
            rows.copy_(table[ids + 8])
            sums.copy_(bag(ids[None] + 1))
        work()
        with torch.cuda.graph(graph):
            work()
        ids += 2
        graph.replay()
        table.check()
        assert (rows.cpu().numpy() == numpy.load("a.npy")[4:6]).all()
        print(torch.cuda.get_allocator_backend(), sums.tolist())
    """
    environment = {**os.environ, "PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    assert run_script(script, env=environment) == "cudaMallocAsync [[18.0, 20.0]]\n"
