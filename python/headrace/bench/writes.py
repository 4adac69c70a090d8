"""The `scatter` and `flush` figures. Each leaves its file with the rows that it found."""

import torch
from torch import Tensor

from . import calls, dataset, ids
from .report import OURS, Result, Series, blaming
from .session import Session

DURABLE_ROWS = 250_000


def _check_written(found: Tensor, rows: Tensor) -> None:
    if not torch.equal(found.to(rows.device), rows):
        raise ValueError("the rows that were written are not the file's")


def cached(session: Session, result: Result) -> None:
    """No timed call reaches the file. It is on tmpfs so that closing need not wait for a disk."""
    data = dataset.of(session)
    file, plain = data.on_tmpfs, data.on_device
    chosen = ids.distinct(data.row_count, data.batch_rows, session.device)
    original = plain[chosen]
    rows = torch.empty_like(original)

    def draw() -> ids.Batches:
        rows.normal_()
        return [chosen] * 20

    try:
        with dataset.opened(session, file, writable=True) as table:

            def assign(batches: ids.Batches) -> ids.Batches:
                for batch in batches:
                    table[batch] = rows
                return [table]  # type: ignore[list-item]

            def verify(_: ids.Batches, written: ids.Batches) -> None:
                _check_written(written[0][chosen], rows)

            sides = {
                OURS: assign,
                "index_copy_": calls.last(lambda batch: plain.index_copy_(0, batch, rows)),
            }
            assign(draw())
            with calls.watching(result, table):
                calls.compare(session, result, sides, draw, verify)
            assign(draw())
        _check_written(file.rows()[chosen.cpu()], rows)
    finally:
        plain[chosen] = original
        file.rows()[chosen.cpu()] = original.cpu()
    result.conclude(OURS, "index_copy_")


def durable(session: Session, result: Result) -> None:
    """Headrace writes new rows, and the baseline writes the old ones back."""
    data = dataset.of(session)
    file = data.in_page_cache()
    chosen = ids.distinct(data.row_count, DURABLE_ROWS // session.shrink, session.device)
    original = data.on_device[chosen]

    def run(name: str, write: calls.Call, rows: Tensor) -> None:
        _, seconds, cpu_seconds = session.time(write, rows)
        result.series[name] = Series("s", [seconds], seconds, cpu_seconds)
        with blaming(name):
            _check_written(file.rows()[chosen.cpu()], rows)

    def through_mapping(rows: Tensor) -> Tensor:
        file.rows().index_copy_(0, chosen.cpu(), rows.cpu())
        file.mapping().flush()
        return rows

    try:
        with dataset.opened(session, file, writable=True) as table, calls.watching(result, table):

            def through_table(rows: Tensor) -> Tensor:
                table[chosen] = rows
                table.flush()
                return rows

            run(OURS, through_table, torch.randn_like(original))
    finally:
        file.touch()
        run("mmap and msync", through_mapping, original)
    data.mark_intact(file)
    result.conclude(OURS, "mmap and msync")
