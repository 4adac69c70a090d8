"""Tickets and iterators, and tables that close, are collected or are forked while in use."""

import gc
import os
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch
from arrays import DEVICE, assert_same, on_device, random_array, run_script, table_of

import headrace

ARRAY = random_array((600, 512), "i4")
KEYS = {"tensor": on_device([599, 7]), "numpy": numpy.array([599, 7]), "large slice": slice(None)}
every_route = pytest.mark.parametrize("route", KEYS)


def expected(route):
    return ARRAY if route == "large slice" else ARRAY[[599, 7]]


def slow_table(latency, **options):
    """On a simulated drive. It has no header, since reading one would take as long."""
    ARRAY.tofile("a.bin")
    options = {"cache": "4MiB", "device": DEVICE, **options}
    return headrace.open(
        f"sim:latency={latency}:a.bin", dtype="int32", shape=ARRAY.shape, **options
    )


@every_route
def test_a_ticket_returns_before_the_rows_come(route):
    with slow_table("500ms") as table:
        ticket = table.read_async(KEYS[route])
        assert not ticket.done()
        with pytest.raises(TimeoutError):
            ticket.wait(0.001)
        assert_same(ticket.wait(), expected(route))
        assert ticket.done() and ticket.wait() is ticket.wait()


@pytest.mark.parametrize("convert", [on_device, numpy.array])
def test_a_tickets_ids_are_copied_at_the_call(convert):
    with slow_table("50ms") as table:
        ids = convert([0, 1])
        tickets = []
        for _ in range(3):
            tickets.append(table.read_async(ids))
            ids += 2
        for number, ticket in enumerate(tickets):
            assert_same(ticket.wait(), ARRAY[2 * number :][:2])


def test_many_tickets_complete_and_forgotten_ones_free_their_rows(cache):
    with table_of(ARRAY, cache) as table:
        tickets = [table.read_async(number % 600) for number in range(1000)]
        for number in reversed(range(1000)):
            assert_same(tickets[number].wait(), ARRAY[number % 600])
        for key in KEYS.values():
            rows = table.read(key)
            table.read_async(key, out=rows)
            rows = weakref.ref(rows)
            deadline = time.monotonic() + 60
            while rows() is not None and time.monotonic() < deadline:
                table.read_async(0).wait()
            assert rows() is None


@every_route
@pytest.mark.parametrize("ending", ["close", "close the cache", "forget"])
def test_a_ticket_outlives_its_table(route, ending):
    table = slow_table("50ms")
    ticket = table.read_async(KEYS[route])
    if ending != "forget":
        (table if ending == "close" else table.cache).close()
        assert table.closed
    del table
    gc.collect()
    assert_same(ticket.wait(), expected(route))


@every_route
def test_an_interrupted_wait_can_be_taken_up_again(route):
    with slow_table("700ms") as table:
        previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            ticket = table.read_async(KEYS[route])
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.02)
                ticket.wait()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, previous)
        assert not ticket.done()
        assert_same(ticket.wait(), expected(route))


@every_route
def test_other_threads_run_during_a_read(route):
    with slow_table("400ms") as table, ThreadPoolExecutor(1) as pool:
        reading = pool.submit(lambda: (table[KEYS[route]], table.check()))
        turns = 0
        while not reading.done():
            time.sleep(0.001)
            turns += 1
        assert_same(reading.result()[0], expected(route))
        assert turns > 10


def test_a_failed_ticket_fails_even_if_another_call_took_its_error():
    ARRAY.tofile("a.bin")
    options = {"dtype": "int32", "shape": ARRAY.shape, "cache": "1MiB", "device": DEVICE}
    with headrace.open("sim:latency=50ms,fail=2,fail_count=0:a.bin", **options) as table:
        table[0].cpu()
        ticket = table.read_async(on_device([9]))
        while not ticket._job._future.done() if DEVICE == "cpu" else not ticket._job._has_ended():
            try:
                table._store.take_failure()
            except OSError:
                break
        for _ in range(2):
            with pytest.raises(OSError, match=r"a\.bin"):
                ticket.wait()


@pytest.mark.parametrize("mode", ["r", "r+"])
@pytest.mark.parametrize("convert", [on_device, numpy.array, list])
def test_batches_come_in_order_even_from_one_reused_buffer(cache, mode, convert):
    def keys():
        ids = convert([0, 0])
        for number in range(5):
            ids[0], ids[1] = number, 599 - number
            yield ids

    with table_of(ARRAY, cache, mode) as table:
        found = list(table.batches(keys()))
        assert list(table.batches([])) == []
        assert_same(torch.cat(list(table.batches(256))), ARRAY)
        assert_same(torch.stack(list(table)), ARRAY)
    assert len(found) == 5
    for number, rows in enumerate(found):
        assert_same(rows, ARRAY[[number, 599 - number]])


def test_the_next_batch_is_read_while_this_one_is_used():
    with table_of(ARRAY, "1MiB", device=DEVICE) as table:
        batches = table.batches(on_device([[1], [2], [3]]))
        next(batches)
        table.cache._settle()
        assert table.stats()["misses"] == 2


def test_batches_of_a_writable_table_show_writes_made_meanwhile(cache):
    ids = on_device([1, 2])
    with table_of(numpy.zeros((4, 32), "i4"), cache, "r+") as table:
        for rows in table.batches([ids] * 5):
            table[ids] = rows + 1
        assert table[:, 0].tolist() == [0, 5, 5, 0]


def test_a_closed_table_refuses_every_call(cache):
    with table_of(ARRAY, cache, "r+") as table:
        batches = table.batches(1)
        next(batches)
    table.close()
    for call in [
        *(lambda key=key: table[key] for key in KEYS.values()),
        *(lambda: table.read_async(0), lambda: table.prefetch([0]), lambda: next(batches)),
        *(table.flush, table.check, table.stats, table.explain, table.view, table.invalidate),
        lambda: table.__setitem__(0, 0),
    ]:
        with pytest.raises(ValueError, match="closed"):
            call()


def test_a_table_closes_under_threads_that_use_it():
    def look_up():
        with pytest.raises(ValueError, match="closed"):
            ready.wait()
            while True:
                assert_same(table[KEYS["tensor"]], expected("tensor"))

    ready = threading.Barrier(5)
    with ThreadPoolExecutor(4) as pool:
        with table_of(ARRAY, "1MiB", device=DEVICE) as table:
            threads = [pool.submit(look_up) for _ in range(4)]
            ready.wait()
            time.sleep(0.1)
        for thread in threads:
            thread.result()


def test_a_forgotten_table_is_flushed_and_closed():
    table = headrace.create("a.npy", (4, 2), "int32", cache="1MiB", device=DEVICE)
    table[on_device([2])] = 5
    cache = table.cache
    del table
    assert cache.closed and numpy.load("a.npy")[2].tolist() == [5, 5]


def test_many_threads_make_the_first_calls_at_once():
    numpy.save("a.npy", ARRAY)
    script = """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        start = threading.Barrier(32)
        cache = headrace.Cache("1MiB", device=DEVICE)
        def first_calls(number):
            start.wait()
            with headrace.open("a.npy", cache=cache, framework="numpy") as table:
                return table[slice(None) if number % 8 == 0 else [599, 7]].sum()
        print(*ThreadPoolExecutor(32).map(first_calls, range(32)))
    """
    sums = [expected("large slice" if number % 8 == 0 else "numpy").sum() for number in range(32)]
    assert run_script(script).split() == [str(number) for number in sums]


def test_exit_with_work_under_way_is_clean_and_keeps_the_writes():
    ARRAY.tofile("a.bin")
    script = """
        import threading
        name = "sim:latency=20ms:a.bin"
        table = headrace.open(name, "r+", dtype="int32", shape=(-1, 512), device=DEVICE)
        table[[3]] = 9
        tickets = [table.read_async(slice(None)), table.read_async([5, 6])]
        def look_up():
            try:
                while True:
                    table[[1, 2]]
            except ValueError:
                pass
        threading.Thread(target=look_up, daemon=True).start()
    """
    run_script(script)
    assert set(numpy.fromfile("a.bin", "i4").reshape(-1, 512)[3]) == {9}


class Rows(torch.utils.data.Dataset):
    def __init__(self, table):
        self.table = table

    def __len__(self):
        return 8

    def __getitem__(self, row):
        return self.table[numpy.array(row)]


def open_in_worker(number):
    dataset = torch.utils.data.get_worker_info().dataset
    dataset.table = headrace.open(dataset.table.path, cache="1MiB", device="cpu")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_worker_must_open_its_own_table():
    options = {"batch_size": 4, "num_workers": 1, "multiprocessing_context": "fork", "timeout": 120}
    gc.collect()  # A child that collected its parent's GPU tensors would crash.
    with table_of(ARRAY, "1MiB", device=DEVICE) as table:
        loader = iter(torch.utils.data.DataLoader(Rows(table), **options))
        for _ in range(2):
            with pytest.raises(RuntimeError, match="worker_init_fn"):
                next(loader)
        assert list(loader) == []
        loader = torch.utils.data.DataLoader(Rows(table), worker_init_fn=open_in_worker, **options)
        assert_same(torch.cat(list(loader)), ARRAY[:8])
        assert_same(table[KEYS["tensor"]], expected("tensor"))


@pytest.mark.host_only
def test_a_child_does_not_keep_its_parents_lock_on_a_file():
    script = """
        import os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        table = headrace.create("a.npy", 4, "int32", cache="1MiB", device="cpu")
        waiting, open_end = os.pipe()
        if not os.fork():
            os.close(open_end)
            os._exit(len(os.read(waiting, 1)))
        table.close()
        print(headrace.open("a.npy", "r+", cache="1MiB", device="cpu").writable)
    """
    assert run_script(script) == "True\n"


@pytest.mark.host_only
def test_a_child_that_exits_leaves_its_parents_table_alone():
    script = """
        import os, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        with headrace.create("a.npy", (4, 2), "int32", cache="1MiB", device="cpu") as table:
            table[1] = 7
            ticket = table.read_async([1])
            if not (child := os.fork()):
                sys.exit()
            print(os.waitpid(child, 0)[1], numpy.load("a.npy").sum(), ticket.wait().sum())
        print(numpy.load("a.npy").sum())
    """
    assert run_script(script) == "0 0 14\n14\n"
    assert os.listdir() == ["a.npy"]
