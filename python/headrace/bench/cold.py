"""The `gather` figures whose file starts on the disk."""

import contextlib
import functools
import mmap
from collections.abc import Iterator

import torch

from . import calls, dataset, files, memory
from .baseline import Baseline, HostGather, Tuning
from .ids import Batches, uniform
from .report import OURS, Result
from .session import Session

CROWD_THREADS = 64


def _verify(batches: Batches, results: Batches) -> None:
    for ids, rows in zip(batches, results, strict=True):
        files.check_rows(ids, rows)


def disk(session: Session, result: Result) -> None:
    size, row_bytes = (2 << 30) // session.shrink, 4096
    batches, count = 4, 16_384 // session.shrink
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(files.on_disk(session, size))
        files.require_disk(session, file)
        mapped = dataset.as_rows(file.rows(), row_bytes)
        # Otherwise the file would soon be read into RAM, which is what gather.cold measures.
        opened = dataset.opened(session, file, like=mapped, direct=True, cache_bytes=size // 8)
        table = stack.enter_context(opened)
        stack.enter_context(calls.watching(result, table))

        def prepare(batches: int = batches) -> Batches:
            table.invalidate()
            file.evict()
            ids = torch.randperm(len(table), device=session.device)
            return ids[: batches * count].split(count)  # type: ignore[no-any-return,no-untyped-call]

        # Read-ahead would only waste the disk's time.
        file.mapping().madvise(mmap.MADV_RANDOM)
        baseline = Baseline(session, mapped, count)
        table[prepare(1)[0]]
        on_all_cores, crowded = Tuning(session.cores, True), Tuning(4 * session.cores, True)
        baseline.gather(prepare(1), on_all_cores)
        # A page fault holds its thread, so more threads than cores keep more reads in flight.
        many = f"PyTorch on {crowded.threads} threads"
        sides: dict[str, calls.Side] = {
            OURS: calls.each(table.__getitem__),
            "PyTorch": functools.partial(baseline.gather, tuning=on_all_cores),
            many: functools.partial(baseline.gather, tuning=crowded),
        }
        rows, before = batches * count, table.stats()["bytes_read"]
        session.take_turns(result, sides, prepare, _verify, "k rows/s", lambda s: rows / s / 1e3)
        result.conclude(OURS, "PyTorch")
        result.ratio(OURS, many)
        if table.stats()["bytes_read"] - before < session.runs * rows * row_bytes:
            raise ValueError("some rows came from the cache")
        result.notes["PyTorch"] = str(on_all_cores)
        result.notes["work"] = f"{batches} batches of {count} distinct rows a run, from cold"


def warming(session: Session, result: Result) -> None:
    size, count = (4 << 30) // session.shrink, 16_384 // session.shrink
    draw = functools.partial(uniform(size // files.ROW_BYTES, session.device), 1, count)

    def run(name: str, call: calls.Call) -> None:
        result.series[name] = calls.sustain(session, name, call, draw, _verify, start=8, end=12)

    files.require_memory(session, size)
    with files.on_disk(session, size, files.npy_header(size), ".npy") as file:
        files.require_disk(session, file)
        with dataset.opened(session, file) as table, calls.watching(result, table):
            run(OURS, table.__getitem__)
        file.evict()
        # Few of these ids repeat, so it is faster not to look for those that do.
        run("host gather", HostGather(session, file.rows(), count).fetch)
    result.conclude(OURS, "host gather")


@contextlib.contextmanager
def short_of_ram(session: Session, result: Result, host: HostGather) -> Iterator[int]:
    """Leaves RAM for a third of the large table, and none of it there. Yields a cache's size."""
    data = dataset.of(session)
    # What loading kernels takes of the memory is not to come out of the spare part.
    files.check_rows(first := data.zipf(1, data.batch_rows)[0][:16], host.gather(first))
    data.on_disk.evict()
    excess = memory.available(session.memory_bytes) - data.size // 3
    # A third of a small table would leave the machine too little to run on.
    with memory.locked(excess if session.shrink <= 4 else min(excess, data.size)):
        result.notes["spare memory"] = f"{memory.available(session.memory_bytes) >> 20} MiB"
        yield max(data.size // 64, 1 << 20)


def beyond_ram(session: Session, result: Result) -> None:
    data = dataset.of(session)
    file, peer = data.on_disk, f"mmap on {CROWD_THREADS} threads"
    files.require_disk(session, file)
    draw = functools.partial(data.zipf, 1, data.batch_rows)
    host = HostGather(session, file.rows(), data.batch_rows)

    def run(name: str, call: calls.Call) -> None:
        result.series[name] = calls.sustain(session, name, call, draw, _verify, start=30, end=40)

    with short_of_ram(session, result, host) as cache_bytes:
        with (
            dataset.opened(session, file, cache_bytes=cache_bytes) as table,
            calls.watching(result, table),
        ):
            run(OURS, table.__getitem__)
        file.evict()
        file.mapping().madvise(mmap.MADV_RANDOM)
        host.threads = CROWD_THREADS
        run(peer, host.gather)
    result.conclude(OURS, peer)
