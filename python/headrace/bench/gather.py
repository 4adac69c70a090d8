"""The `gather` figures."""

import functools
import mmap
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .. import Cache, Table, open
from . import files
from .baseline import Baseline, Tuning
from .report import Result
from .session import Session

GIB = 1 << 30
ROW_BYTES = 512
BATCH_ROWS = 262_144
ZIPF_EXPONENT = 1.05

Batches = Sequence[Tensor]


def _open(file: files.File, cache: Cache, row_bytes: int, resident: bool = False) -> Table:
    shape = (-1, row_bytes // 4)
    return open(file.path, cache=cache, dtype="float32", shape=shape, resident=resident)


def _cache(session: Session, size: int) -> Cache:
    return Cache(size, device=session.device, policy=session.policy)


def _look_up(table: Table, batches: Batches) -> list[Tensor]:
    return [table[ids] for ids in batches]


def _verify(batches: Batches, results: list[Tensor]) -> None:
    for ids, rows in zip(batches, results, strict=True):
        files.check_rows(ids, rows)


def _explain(table: Table) -> str:
    return "; ".join(table.explain().splitlines()[1:3])


def _tune(
    session: Session,
    result: Result,
    baseline: Baseline,
    tunings: Sequence[Tuning],
    prepare: Callable[[], Batches],
) -> Tuning:
    rates = {}
    for tuning in tunings:
        batches = prepare()
        baseline.gather(prepare(), tuning)  # for the allocator and the thread pool
        _, seconds, _ = session.time(functools.partial(baseline.gather, tuning=tuning), batches)
        rates[tuning] = sum(map(len, batches)) / seconds / 1e6
    result.sweeps["PyTorch's settings"] = {str(t): {"M rows/s": rate} for t, rate in rates.items()}
    best = max(rates, key=lambda tuning: rates[tuning])
    result.notes["PyTorch"] = str(best)
    baseline.gather(prepare(), best)
    return best


def hit(session: Session, result: Result) -> None:
    size, count, calls = 2 * GIB // session.shrink, BATCH_ROWS // session.shrink, 50
    with (
        files.in_memory(session, size) as file,
        _cache(session, size // 2) as cache,
        _open(file, cache, ROW_BYTES) as table,
    ):
        plain = file.rows(ROW_BYTES).to(session.device)
        ids = torch.randperm(len(table), device=session.device)[:count]
        lookups: dict[str, Callable[[], Tensor]] = {
            "Headrace": lambda: table[ids],
            "index_select": lambda: torch.index_select(plain, 0, ids),
        }

        def repeat(lookup: Callable[[], Tensor], times: int) -> Tensor:
            for _ in range(times - 1):
                lookup()
            return lookup()

        def verify(times: int, rows: Tensor) -> None:
            files.check_rows(ids, rows)

        for lookup in lookups.values():
            repeat(lookup, calls)
        misses = table.stats()["misses"]
        for label, times in [("", calls), (", one call", 1)]:
            sides = {name + label: functools.partial(repeat, it) for name, it in lookups.items()}
            microseconds = functools.partial(float.__mul__, 1e6 / times)
            session.take_turns(
                result, sides, functools.partial(int, times), verify, "us", microseconds
            )
            ratio = result.ratio(*sides)
            result.value = result.value if label else ratio
        if missed := table.stats()["misses"] - misses:
            raise ValueError(f"{missed} rows were not in the cache")
        table.check()
        result.notes["table"] = _explain(table)
        result.notes["work"] = (
            f"{calls} calls of {count} distinct rows; the cache is half the table"
        )


def _zipf_batches(row_count: int, device: str) -> Callable[[int, int], Batches]:
    ranks = torch.arange(1, row_count + 1, dtype=torch.float64, device=device)
    cumulative = ranks.pow_(-ZIPF_EXPONENT).cumsum(0)
    shuffled = torch.randperm(row_count, device=device)

    def draw(batches: int, rows: int) -> Batches:
        points = torch.rand((batches, rows), dtype=torch.float64, device=device) * cumulative[-1]
        return shuffled[torch.searchsorted(cumulative, points).clamp_(max=row_count - 1)].unbind()

    return draw


def zipf(session: Session, result: Result) -> None:
    size, count = 16 * GIB // session.shrink, BATCH_ROWS // session.shrink
    batches, warming_batches = 16, 128
    with (
        files.in_memory(session, size) as file,
        _cache(session, size // 10) as one_cache,
        _cache(session, size // 10) as other_cache,
        _open(file, one_cache, ROW_BYTES, resident=True) as resident,
        _open(file, other_cache, ROW_BYTES) as engine,
    ):
        first = "resident" if "path: resident" in resident.explain() else "refused as resident"
        tables = {first: resident, "through the engine": engine}
        draw = _zipf_batches(len(resident), session.device)
        prepare = functools.partial(draw, batches, count)
        for name, table in tables.items():
            result.notes[name] = _explain(table)
            for _ in range(warming_batches // batches):
                _look_up(table, prepare())
        before = resident.stats()

        baseline = Baseline(session, file.rows(ROW_BYTES), count)
        threads = sorted({session.cores, max(session.cores - 2, 1), max(session.cores // 2, 1)})
        tunings = [Tuning(number, ahead) for number in threads for ahead in (False, True)]
        best = _tune(session, result, baseline, tunings, prepare)
        sides = {name: functools.partial(_look_up, table) for name, table in tables.items()}
        sides["PyTorch"] = functools.partial(baseline.gather, tuning=best)
        rows = batches * count
        session.take_turns(result, sides, prepare, _verify, "M rows/s", lambda s: rows / s / 1e6)
        result.value = result.ratio(first, "PyTorch")
        result.ratio("through the engine", "PyTorch")
        resident.check()
        engine.check()
        missed = (resident.stats()["misses"] - before["misses"]) / (rows * session.runs)
        result.notes["work"] = f"{batches} new batches of {count} a run; {missed:.1%} of ids missed"


def disk(session: Session, result: Result) -> None:
    size, row_bytes = 2 * GIB // session.shrink, 4096
    batches, count = 4, 16_384 // session.shrink
    with files.on_disk(session, size) as file, _cache(session, size // 8) as cache:
        file.evict()
        table = _open(file, cache, row_bytes)
        files.require_direct(session, table.explain())
        result.notes["table"] = _explain(table)

        def prepare(batches: int = batches) -> Batches:
            table.invalidate()
            file.evict()
            ids = torch.randperm(len(table), device=session.device)
            return ids[: batches * count].split(count)  # type: ignore[no-any-return,no-untyped-call]

        # Read-ahead would only waste the disk's time.
        file.mapping().madvise(mmap.MADV_RANDOM)
        baseline = Baseline(session, file.rows(row_bytes), count)
        _look_up(table, prepare(1))
        on_all_cores, crowded = Tuning(session.cores, True), Tuning(4 * session.cores, True)
        baseline.gather(prepare(1), on_all_cores)
        # A page fault holds its thread, so more threads than cores keep more reads in flight.
        many = f"PyTorch on {crowded.threads} threads"
        sides: dict[str, Callable[[Batches], list[Tensor]]] = {
            "Headrace": functools.partial(_look_up, table),
            "PyTorch": functools.partial(baseline.gather, tuning=on_all_cores),
            many: functools.partial(baseline.gather, tuning=crowded),
        }
        rows, before = batches * count, table.stats()["bytes_read"]
        session.take_turns(result, sides, prepare, _verify, "k rows/s", lambda s: rows / s / 1e3)
        result.value = result.ratio("Headrace", "PyTorch")
        result.ratio("Headrace", many)
        table.check()
        if table.stats()["bytes_read"] - before < session.runs * rows * row_bytes:
            raise ValueError("some rows came from the cache")
        result.notes["PyTorch"] = str(on_all_cores)
        result.notes["work"] = f"{batches} batches of {count} distinct rows a run, from cold"
