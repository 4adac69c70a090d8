"""The `bag` figures: sums of 32 rows each."""

import functools

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ..torch import EmbeddingBag
from . import calls, dataset
from .baseline import HostGather
from .gather import WARMING_BATCHES
from .ids import Batches
from .report import OURS, Result
from .session import Session

BAG_ROWS = 32


def _sum(offsets: Tensor, rows: Tensor, ids: Tensor) -> Tensor:
    return embedding_bag(ids, rows, offsets, mode="sum")


def _verify(offsets: Tensor, expected: Tensor, batches: Batches, results: Batches) -> None:
    """Every value is at least 0.5 in size, so one wrong row is far outside the rounding."""
    for ids, sums in zip(batches, results, strict=True):
        if not torch.allclose(sums, _sum(offsets, expected, ids), rtol=0, atol=1e-4):
            raise ValueError("the sums are not the file's")


def cached(session: Session, result: Result) -> None:
    data = dataset.of(session)
    offsets = torch.arange(0, data.batch_rows, BAG_ROWS, device=session.device)
    batches = [*data.zipf(1, data.batch_rows)] * 50
    plain = torch.nn.EmbeddingBag.from_pretrained(data.on_device, mode="sum")
    with dataset.opened(session, data.in_page_cache(), writable=True) as table, torch.no_grad():
        bag = EmbeddingBag(table, mode="sum")
        sides = {
            OURS: calls.last(lambda ids: bag(ids, offsets)),
            "PyTorch": calls.last(lambda ids: plain(ids, offsets)),
        }
        sides[OURS](batches)
        verify = functools.partial(_verify, offsets, data.on_device)
        with calls.watching(result, table):
            calls.compare(session, result, sides, lambda: batches, verify)
    result.conclude(OURS, "PyTorch")


def zipf(session: Session, result: Result) -> None:
    data = dataset.of(session)
    offsets = torch.arange(0, data.batch_rows, BAG_ROWS, device=session.device)
    file, pinned = data.in_page_cache(), data.pinned
    host = HostGather(session, file.rows(), data.batch_rows)
    pool = functools.partial(_sum, offsets)

    def pool_distinct(fetch: calls.Call, ids: Tensor) -> Tensor:
        distinct, places = torch.unique(ids, return_inverse=True)
        return pool(fetch(distinct), places)

    fetch_pinned = functools.partial(pinned.index_select, 0)
    peers = {
        "host gather": calls.each(functools.partial(pool_distinct, host.fetch)),
        "zero copy": calls.each(functools.partial(pool, pinned)),
        "zero copy of distinct rows": calls.each(functools.partial(pool_distinct, fetch_pinned)),
    }
    draw = functools.partial(data.zipf, 10, data.batch_rows)
    with dataset.opened(session, file) as table, torch.no_grad():
        bag = functools.partial(EmbeddingBag(table, mode="sum"), offsets=offsets)
        calls.warm(session, bag, draw, WARMING_BATCHES // 10)
        verify = functools.partial(_verify, offsets, data.on_device)
        with calls.watching(result, table):
            calls.compare(session, result, {OURS: calls.each(bag), **peers}, draw, verify)
    result.conclude(OURS, *peers)
