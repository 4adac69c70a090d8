"""Streams, CUDA graphs and CuPy."""

import gc
import os
import shutil
import weakref
from pathlib import Path

import numpy
import pytest
import torch
from arrays import DEVICE, assert_same, needs_gpu, on_device, random_array, run_script, table_of

import headrace
from headrace.torch import EmbeddingBag

pytestmark = needs_gpu

ARRAY = random_array((4096, 128), "i4")  # twice the cache
BUSY_CYCLES = 200_000_000  # about a tenth of a second

ROW_SUMS = r"""
#include <headrace/device.h>

extern "C" __global__ void row_sums(hr_view table, const int64_t *ids, int64_t *sums, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    int64_t sum = 0;
    hr_span span = hr_span_of(table, ids[i] * 512, 512);
    HR_EACH_SPAN(span) {
        for (uint32_t j = 0; j < span.bytes / 4; ++j) sum += ((const int32_t *)span.data)[j];
    }
    sums[i] = sum;
}
"""


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def random_ids(seed, count=1000):
    return numpy.random.default_rng(seed).integers(0, len(ARRAY), count)


def captured(work):
    """A graph of the work, and its result. The work also runs once beforehand, as PyTorch asks."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    stream.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        result = work()
    return graph, result


def test_calls_follow_the_current_stream_and_do_not_wait_for_it(cache):
    ids, stream = on_device(random_ids(0)), torch.cuda.Stream()
    with table_of(ARRAY, cache, "r+") as table, torch.cuda.stream(stream):
        for cycles in (1, 5 * BUSY_CYCLES):  # The first round loads kernels, which does wait.
            late = torch.zeros_like(ids)
            torch.cuda._sleep(cycles)
            late += ids
            table.prefetch(late)
            rows = table[late]
            ticket = table.read_async(late)
            still_busy = not stream.query()
            assert_same(ticket.wait(), ARRAY[random_ids(0)])
            assert_same(rows, ARRAY[random_ids(0)])
            del late, rows, ticket
        assert still_busy

        torch.cuda._sleep(BUSY_CYCLES)
        table[ids] = torch.full((1, 128), 7, dtype=torch.int32, device=DEVICE)
        assert (table[random_ids(0)] == 7).all()
        torch.cuda._sleep(BUSY_CYCLES)
        table[ids] = torch.full((1, 128), 8, dtype=torch.int32, device=DEVICE)
        assert (table[:][ids] == 8).all()
        torch.cuda._sleep(BUSY_CYCLES)
        table[ids] = torch.full((1, 128), 9, dtype=torch.int32, device=DEVICE)
        table.flush()
        assert (numpy.load(table.path)[random_ids(0)] == 9).all()


def test_saving_waits_for_the_current_stream(cache):
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.zeros(1 << 20, device=DEVICE)
        tensor += 1
        torch.cuda._sleep(BUSY_CYCLES)
        tensor += 1
        headrace.save({"a": tensor}, "a.safetensors", cache=cache)
        assert (headrace.load("a.safetensors", cache=cache)["a"] == 2).all()


def test_a_graph_replays_reads_and_writes_with_new_ids(cache):
    expected, ids = ARRAY.copy(), on_device(random_ids(0))

    def work():
        table.prefetch(ids)
        rows = table[ids]
        table[ids] = ~rows
        return rows, table[:2048]

    with table_of(ARRAY, cache, "r+") as table:
        graph, (rows, half) = captured(work)
        expected[random_ids(0)] = ~expected[random_ids(0)]
        for seed in range(1, 4):
            ids.copy_(on_device(random_ids(seed)))
            graph.replay()
            assert_same(rows, expected[random_ids(seed)])
            expected[random_ids(seed)] = ~expected[random_ids(seed)]
            assert_same(half, expected[:2048])


def test_a_graph_replays_a_large_gather_from_a_resident_table():
    shape, ids = (8 << 20, 64), torch.zeros(300_001, dtype=torch.int64, device=DEVICE)
    with open(os.memfd_create("table"), "r+b") as file:
        words = numpy.memmap(file, "i8", "w+", shape=shape)
        torch.arange(words.size, out=torch.from_numpy(words).view(-1))
        settings = {"dtype": "int64", "shape": shape, "cache": "64MiB", "resident": True}
        with headrace.open(f"/proc/self/fd/{file.fileno()}", device=DEVICE, **settings) as table:
            assert "pinned pages" in table.explain()
            graph, rows = captured(lambda: table[ids])
            for span in (shape[0], shape[0], 1000):
                ids.random_(span)
                graph.replay()
                assert torch.equal(rows, ids[:, None] * 64 + torch.arange(64, device=DEVICE))


def test_a_graph_keeps_its_table_and_reports_bad_ids():
    numpy.save("a.npy", ARRAY)
    table, ids = headrace.open("a.npy", cache="1MiB", device=DEVICE), on_device([1, 2])
    tables = [table]
    graph, rows = captured(lambda: tables[0][ids])
    table = weakref.ref(tables.pop())
    gc.collect()
    with table() as table:
        ids.copy_(on_device([3, len(ARRAY)]))
        graph.replay()
        with pytest.raises(IndexError):
            table.check()
        assert_same(rows, numpy.stack([ARRAY[3], 0 * ARRAY[3]]))


def test_a_table_that_is_collected_during_a_capture_does_not_ruin_it(cache):
    numpy.save("a.npy", ARRAY)
    tables = [headrace.open("a.npy", cache=cache) for _ in range(2)]
    number = on_device([1])
    graph, result = captured(lambda: (tables.pop(), number + 1)[1])
    graph.replay()
    assert result.item() == 2


def test_the_compilers_own_graphs(cache):
    torch.compiler.reset()
    weight = torch.randn(500, 64, device=DEVICE)
    with table_of(weight, cache) as table, torch.no_grad():
        bag = EmbeddingBag(table, mode="sum")
        options = {"triton.cudagraphs": True, "compile_threads": 1}  # as "reduce-overhead" has it
        compiled = torch.compile(lambda ids: bag(ids) * 2, fullgraph=True, options=options)
        for _ in range(4):
            ids = torch.randint(500, (32, 4), device=DEVICE)
            torch.testing.assert_close(compiled(ids), weight[ids].sum(1) * 2)
        assert table._store in headrace._graphs._holds
        torch.compiler.reset()


def test_ids_on_the_gpu_index_a_table_on_the_cpu(cupy):
    with table_of(ARRAY, "1MiB", device="cpu") as table:
        for convert in (on_device, cupy.asarray):
            rows = table[convert(random_ids(0))]
            assert rows.device.type == "cpu"
            assert_same(rows, ARRAY[random_ids(0)])


def test_cupy_arrays_give_cupy_arrays(cache, cupy):
    expected, ids = ARRAY.copy(), numpy.unique(random_ids(0))
    with (
        table_of(ARRAY, cache, "r+", framework="cupy") as table,
        cupy.cuda.Stream(non_blocking=True),
    ):
        mask = numpy.arange(len(ARRAY)) % 3 == 0
        for key in (ids, ids.astype("u2")[::-2], mask, ids - len(ARRAY)):
            rows = table[cupy.asarray(key)]
            assert type(rows) is cupy.ndarray
            assert_same(rows, ARRAY[key])
        for key in (5, slice(9, 2, -3), slice(None), [3, 1], slice(0, 0)):
            assert_same(table[key], ARRAY[key])
        assert_same(table.read_async(cupy.asarray(ids)).wait(), ARRAY[ids])
        table[cupy.asarray(ids)] = cupy.asarray(ARRAY[: len(ids)])[:, ::-1]
        expected[ids] = ARRAY[: len(ids), ::-1]
        table[on_device([1])] = cupy.asarray(ARRAY[7])
        table[cupy.asarray([2])] = expected[2] = 5
        expected[1] = ARRAY[7]
        assert_same(table[:], expected)
        headrace.save({"a": table[:].T}, "a.safetensors", cache=cache)
        assert_same(headrace.load("a.safetensors", framework="cupy", cache=cache)["a"], expected.T)


def test_a_raw_kernel_reads_through_the_view(cache, cupy):
    kernel = cupy.RawKernel(ROW_SUMS, "row_sums", options=(f"-I{headrace.get_include()}",))
    ids, sums = cupy.asarray(random_ids(0)), cupy.zeros(1000, "int64")
    with table_of(ARRAY, cache) as table:
        kernel((8,), (128,), (table.view(), ids, sums, numpy.int32(1000)))
        table.check()
    assert_same(sums, ARRAY[random_ids(0)].sum(1, dtype="int64"))


def test_a_raw_kernel_of_another_layout_is_refused(cache, cupy):
    folder = Path(shutil.copytree(headrace.get_include(), "other")).resolve()
    (folder / "headrace/impl/layout.h").write_text("#define HR_LAYOUT 1\n")
    kernel = cupy.RawKernel(ROW_SUMS, "row_sums", options=(f"-I{folder}",))
    ids, sums = cupy.asarray(random_ids(0)), cupy.zeros(1000, "int64")
    with table_of(ARRAY, cache) as table:
        kernel((8,), (128,), (table.view(), ids, sums, numpy.int32(1000)))
        with pytest.raises(OSError, match="compile it again"):
            table.check()
        assert_same(table[:], ARRAY)


def test_numpy_follows_cupys_per_thread_default_stream(cupy):
    script = """
        import cupy
        body = "for (long long start = clock64(); clock64() - start < 400000000;) {}"
        spin = cupy.RawKernel('extern "C" __global__ void spin() {' + body + "}", "spin")
        with headrace.create("a.npy", (4, 2), "int32", cache="1MiB", device=DEVICE) as table:
            ids, values = cupy.asarray([1]), [cupy.full((1, 2), n, "int32") for n in (1, 2, 3)]
            for rows in values:
                spin((1,), (1,), ())
                table[ids] = rows
                print(table.read_async(numpy.array([1])).wait()[0, 0])
    """
    environment = {**os.environ, "CUPY_CUDA_PER_THREAD_DEFAULT_STREAM": "1"}
    assert run_script(script, env=environment).split() == ["1", "2", "3"]


@pytest.mark.parametrize("writer", ["torch", "cupy"])
def test_numpy_follows_the_current_streams_of_both_frameworks(cache, cupy, writer):
    stream, ids = cupy.cuda.Stream(non_blocking=True), numpy.array([1])
    busy = torch.cuda.Stream() if writer == "torch" else torch.cuda.ExternalStream(stream.ptr)
    convert = on_device if writer == "torch" else cupy.asarray
    own = busy if writer == "torch" else torch.cuda.Stream()
    with table_of(ARRAY, cache, "r+") as table, stream, torch.cuda.stream(own):
        for row, read in enumerate([table.read, lambda key: table.read_async(key).wait()] * 2, 2):
            key, rows = convert(ids), convert(ARRAY[[row]])
            with torch.cuda.stream(busy):
                torch.cuda._sleep(BUSY_CYCLES)
            table[key] = rows
            assert_same(read(ids), ARRAY[[row]])


@pytest.mark.parametrize("holder", ["torch", "cupy"])
def test_opening_takes_memory_that_a_framework_keeps_free(cupy, holder):
    """It counts on nobody else freeing gigabytes of the GPU meanwhile."""
    size = torch.cuda.mem_get_info()[0] // 5 * 3
    if holder == "torch":
        torch.empty(size, dtype=torch.uint8, device=DEVICE)
    else:
        cupy.empty(size, "u1")
    assert torch.cuda.mem_get_info()[0] < size
    with table_of(ARRAY, size, device=DEVICE) as table:
        assert_same(table[[5]], ARRAY[[5]])
