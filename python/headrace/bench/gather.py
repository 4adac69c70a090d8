"""The `gather` figures whose file is in RAM."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from . import baseline, calls, dataset, files, ids
from .baseline import Baseline, HostGather, Tuning
from .report import OURS, Result, size_text
from .session import Session

WARMING_BATCHES = 150
# Bytes in a row, and ids in a batch.
SIZES = ((64, 1 << 18), (400, 1 << 18), (4096, 1 << 16), (256 << 10, 1024))


def hit(session: Session, result: Result) -> None:
    size, count, repeats = (2 << 30) // session.shrink, dataset.BATCH_ROWS // session.shrink, 50
    with (
        files.in_memory(session, size) as file,
        dataset.opened(session, file, like=file.rows(), cache_bytes=size // 2) as table,
    ):
        plain = file.rows().to(session.device)
        chosen = torch.randperm(len(table), device=session.device)[:count]
        lookups: dict[str, Callable[[], Tensor]] = {
            OURS: lambda: table[chosen],
            "index_select": lambda: torch.index_select(plain, 0, chosen),
        }

        def repeat(lookup: Callable[[], Tensor], times: int) -> Tensor:
            for _ in range(times - 1):
                lookup()
            return lookup()

        def verify(times: int, rows: Tensor) -> None:
            files.check_rows(chosen, rows)

        for lookup in lookups.values():
            repeat(lookup, repeats)
        misses = table.stats()["misses"]
        for label, times in [("", repeats), (", one call", 1)]:
            sides = {name + label: functools.partial(repeat, it) for name, it in lookups.items()}
            microseconds = functools.partial(float.__mul__, 1e6 / times)
            session.take_turns(
                result, sides, functools.partial(int, times), verify, "us", microseconds
            )
            result.ratio(*sides)
        result.conclude(*lookups)
        if missed := table.stats()["misses"] - misses:
            raise ValueError(f"{missed} rows were not in the cache")
        table.check()
        result.notes["table"] = "; ".join(table.explain().splitlines()[1:])
        result.notes["work"] = (
            f"{repeats} calls of {count} distinct rows; the cache is half the table"
        )


def _tuned(
    session: Session, result: Result, table: Tensor, draw: Callable[[], ids.Batches]
) -> calls.Side:
    """The baseline, with the settings at which it is fastest."""
    pytorch = Baseline(session, table, len(draw()[0]))
    threads = sorted({session.cores, max(session.cores - 2, 1), max(session.cores // 2, 1)})
    times = {}
    for tuning in (Tuning(number, ahead) for number in threads for ahead in (False, True)):
        side, batches = functools.partial(pytorch.gather, tuning=tuning), draw()
        side(draw())  # for the allocator and the thread pool
        times[tuning] = session.time(side, batches)[1] / len(batches) * 1e6
    result.sweeps["PyTorch's settings"] = {str(each): {"us": us} for each, us in times.items()}
    best = min(times, key=lambda tuning: times[tuning])
    result.notes["PyTorch"] = str(best)
    return functools.partial(pytorch.gather, tuning=best)


def zipf(
    session: Session,
    result: Result,
    *,
    tmpfs: bool = False,
    resident: bool = False,
    engine_threads: int | None = None,
) -> None:
    data = dataset.of(session)
    file = data.on_tmpfs if tmpfs else data.in_page_cache()
    draw = functools.partial(data.zipf, 15, data.batch_rows)
    verify = functools.partial(dataset.check_rows, data.on_device)
    peers = {
        "PyTorch": _tuned(session, result, file.rows(), draw),
        "host gather": calls.each(HostGather(session, file.rows(), data.batch_rows).gather),
    }
    with dataset.opened(session, file, resident=resident, engine_threads=engine_threads) as table:
        calls.warm(session, table.__getitem__, draw, WARMING_BATCHES // 15)
        sides = {OURS: calls.each(table.__getitem__), **peers}
        with calls.watching(result, table):
            calls.compare(session, result, sides, draw, verify)
    result.conclude(OURS, *peers)


zipf_4threads = functools.partial(zipf, engine_threads=4)
zipf_tmpfs = functools.partial(zipf, tmpfs=True)
resident = functools.partial(zipf, resident=True)


def uniform(session: Session, result: Result) -> None:
    data = dataset.of(session)
    file = data.in_page_cache()
    draw = functools.partial(data.uniform, 4, data.batch_rows)
    verify = functools.partial(dataset.check_rows, data.on_device)
    host = HostGather(session, file.rows(), data.batch_rows)
    with dataset.opened(session, file) as table:
        calls.warm(session, table.__getitem__, draw, 4)
        sides = {OURS: calls.each(table.__getitem__), "host gather": calls.each(host.gather)}
        with calls.watching(result, table):
            calls.compare(session, result, sides, draw, verify)
    result.conclude(*sides)


def sizes(session: Session, result: Result) -> None:
    data = dataset.of(session)
    comparisons = []
    for row_bytes, batch in SIZES:
        expected, setting = dataset.as_rows(data.on_device, row_bytes), size_text(row_bytes)
        peers = baseline.zero_copy(dataset.as_rows(data.pinned, row_bytes))
        batches = ids.uniform(len(expected), session.device)
        draw = functools.partial(batches, 3, batch // session.shrink)
        with dataset.opened(session, data.in_page_cache(), like=expected) as table:
            lookups = {OURS: table.__getitem__, **peers}
            sides = {f"{setting}: {name}": calls.each(call) for name, call in lookups.items()}
            verify = functools.partial(dataset.check_rows, expected)
            with calls.watching(result, table, setting):
                calls.compare(session, result, sides, draw, verify)
        comparisons.append((result.conclude(*sides), list(sides)))
    result.conclude(*min(comparisons)[1])


def small(session: Session, result: Result) -> None:
    data = dataset.of(session)
    peers = baseline.zero_copy(data.pinned)
    draw = functools.partial(data.zipf, 100, 4096 // session.shrink)
    verify = functools.partial(dataset.check_rows, data.on_device)
    with dataset.opened(session, data.in_page_cache()) as table:
        warming = functools.partial(data.zipf, 10, data.batch_rows)
        calls.warm(session, table.__getitem__, warming, WARMING_BATCHES // 10)
        sides = {name: calls.each(it) for name, it in {OURS: table.__getitem__, **peers}.items()}
        with calls.watching(result, table):
            calls.compare(session, result, sides, draw, verify)
    result.conclude(*sides)


def call(session: Session, result: Result) -> None:
    data = dataset.of(session)
    plain = data.on_device[:4096].clone()
    batches = [torch.randint(len(plain), (64,), device=session.device)] * 1000
    verify = functools.partial(dataset.check_rows, plain)
    with dataset.opened(session, data.in_page_cache()) as table:
        sides = {OURS: calls.last(table.__getitem__), "PyTorch": calls.last(plain.__getitem__)}
        sides[OURS](batches)
        with calls.watching(result, table):
            calls.compare(session, result, sides, lambda: batches, verify)
    result.conclude(*sides)
