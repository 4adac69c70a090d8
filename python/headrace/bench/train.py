"""The `train` figures: a lookup of bags, its backward pass, and an optimizer's step."""

import functools
import math
import mmap
import tempfile
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from .. import Cache, Table, optim
from ..torch import EmbeddingBag, EmbeddingBagCollection
from . import calls, cold, dataset, files
from .bags import BAG_ROWS
from .baseline import HostGather
from .gather import WARMING_BATCHES
from .ids import Batches, zipf
from .report import OURS, Result, blaming
from .session import Session

RATE = 1e-3
ROW_WISE = f"{OURS}, row-wise Adagrad"
WIDTH = files.ROW_BYTES // 4
SKEWED_IDS = 1 << 20
TABLES, TABLE_ROWS, SAMPLES = 26, 100_000, 2048
WATCHED_ROWS = 64


class _Trainer:
    """Takes steps whose bags always get the same gradient, and counts them."""

    def __init__(
        self, lookup: calls.Call, optimizer: torch.optim.Optimizer, gradient: Tensor
    ) -> None:
        self._lookup, self._optimizer, self._gradient = lookup, optimizer, gradient
        self.steps = 0

    def __call__(self, ids: Tensor) -> Tensor:
        self._optimizer.zero_grad()
        torch.autograd.backward(self._lookup(ids), self._gradient)
        self._optimizer.step()
        self.steps += 1
        return ids


def _bags(session: Session, count: int) -> tuple[Tensor, Tensor]:
    """The offsets and the gradient for so many ids."""
    offsets = torch.arange(0, count, BAG_ROWS, device=session.device)
    return offsets, torch.randn((len(offsets), WIDTH), device=session.device)


def _sums(rows: Tensor, ids: Tensor, gradient: Tensor) -> Tensor:
    """The gradient of each of `rows`, which ascend, in 64 bits."""
    places = torch.searchsorted(rows, ids).clamp_(max=len(rows) - 1)
    (found,) = torch.where(rows[places] == ids)
    terms = gradient[found // (len(ids) // len(gradient))].double()
    return terms.new_zeros((len(rows), WIDTH)).index_add_(0, places[found], terms)


def _check_descent(before: Tensor, after: Tensor, expected: Tensor) -> None:
    error = (before.double() - after - expected).abs().amax(1)
    if wrong := int((~(error <= 0.01 * expected.abs().amax(1) + 1e-6)).sum()):
        raise ValueError(f"{wrong} of {len(error)} rows have not moved by their gradients")


def _unchecked(batches: Batches, results: Batches) -> None:
    """For steps whose effect is checked once they have all been taken."""


def _compare_cached(
    session: Session,
    result: Result,
    module: torch.nn.Module,
    lookup: calls.Call,
    peer: _Trainer,
    batches: Batches,
    gradient: Tensor,
    read: Callable[[], Tensor],
    sums: Tensor,
) -> None:
    """`read` gives the rows whose gradient, at every step, is `sums`."""

    def run(name: str, optimizer: torch.optim.Optimizer, **peers: calls.Side) -> int:
        ours = _Trainer(lookup, optimizer, gradient)
        sides = {name: calls.last(ours), **peers}
        calls.compare(session, result, sides, lambda: batches, _unchecked)
        return ours.steps

    before = read()
    steps = run(OURS, optim.SGD(module, RATE), PyTorch=calls.last(peer))
    with blaming(OURS):
        _check_descent(before, between := read(), RATE * steps * sums)
    steps = run(ROW_WISE, optim.RowWiseAdagrad(module, RATE, state_folder=session.folder))
    distance = RATE * sum(1 / math.sqrt(step + 1) for step in range(steps))
    with blaming(ROW_WISE):
        _check_descent(between, read(), distance * sums / sums.square().mean(1, True).sqrt())
    result.conclude(OURS, "PyTorch")
    result.ratio(ROW_WISE, "PyTorch")


def _one_table(session: Session, result: Result, batches: Batches) -> None:
    """No timed step reaches the file. It is on tmpfs so that closing need not wait for a disk."""
    data, ids = dataset.of(session), batches[0]
    offsets, gradient = _bags(session, len(ids))
    file, rows = data.on_tmpfs, torch.unique(ids)
    original = data.on_device[rows]
    plain = torch.nn.EmbeddingBag.from_pretrained(data.on_device, False, mode="sum", sparse=True)
    peer = _Trainer(
        lambda i: plain(i, offsets), torch.optim.SGD(plain.parameters(), RATE), gradient
    )
    try:
        with dataset.opened(session, file, writable=True) as table, calls.watching(result, table):
            bag = EmbeddingBag(table, mode="sum")
            lookup = functools.partial(bag, offsets=offsets)
            work = (batches, gradient, lambda: table[rows], _sums(rows, ids, gradient))
            _compare_cached(session, result, bag, lookup, peer, *work)
    finally:
        data.on_device[rows] = original
        file.rows()[rows.cpu()] = original.cpu()


def cached(session: Session, result: Result) -> None:
    data = dataset.of(session)
    _one_table(session, result, [*data.zipf(1, data.batch_rows)] * 20)


def skewed(session: Session, result: Result) -> None:
    (ids,) = dataset.of(session).zipf(1, SKEWED_IDS // session.shrink)
    _one_table(session, result, [ids.masked_fill(torch.rand_like(ids.float()) < 0.5, ids[0])] * 5)


def tables(session: Session, result: Result) -> None:
    count, samples = TABLE_ROWS // session.shrink, SAMPLES // session.shrink
    shapes = dict.fromkeys(map(str, range(TABLES)), (count, WIDTH))
    ids = torch.stack(list(zipf(count, session.device)(TABLES, samples)))
    offsets = torch.arange(TABLES * samples + 1, device=session.device)
    gradient = torch.randn((samples, TABLES * WIDTH), device=session.device)
    placed = (ids + count * torch.arange(TABLES, device=session.device)[:, None]).flatten()
    rows = torch.unique(placed)
    sums = _sums(rows, placed, gradient.view(samples, TABLES, WIDTH).transpose(0, 1).flatten(0, 1))
    plain = torch.nn.ModuleList(
        torch.nn.EmbeddingBag(count, WIDTH, mode="sum", sparse=True, device=session.device)
        for _ in shapes
    )
    starts = offsets[:samples]

    def look_up_each(ids: Tensor) -> Tensor:
        return torch.cat([bag(own, starts) for bag, own in zip(plain, ids, strict=True)], dim=1)

    peer = _Trainer(look_up_each, torch.optim.SGD(plain.parameters(), RATE), gradient)
    size = max(TABLES * count * files.ROW_BYTES // 10, 1 << 20)
    with (
        tempfile.TemporaryDirectory(dir=session.folder) as folder,
        Cache(size, device=session.device, policy=session.policy) as cache,
    ):
        bags = EmbeddingBagCollection.create(folder, shapes, cache=cache)
        (table,) = bags.tables
        work = ([ids] * 20, gradient, lambda: table[rows], sums)
        with calls.watching(result, table):
            _compare_cached(session, result, bags, lambda i: bags(i.view(-1), offsets), peer, *work)


class _Sustained:
    """Steps on new Zipf ids. It follows some rows, to check them afterwards."""

    def __init__(self, session: Session, result: Result, start: float, end: float) -> None:
        data = dataset.of(session)
        self._session, self._result, self._span = session, result, {"start": start, "end": end}
        self.offsets, self._gradient = _bags(session, data.batch_rows)
        self.draw = functools.partial(data.zipf, 1, data.batch_rows)
        self._watched = torch.unique(self.draw()[0][:WATCHED_ROWS])

    def run(self, name: str, step: calls.Call, read: calls.Call, *, is_sgd: bool = True) -> None:
        before = read(self._watched)
        # Each step is rounded, as in the table. SGD leaves popular rows so large that this shows.
        followed = before.clone()
        squares = torch.zeros_like(before[:, :1], dtype=torch.float64)

        def follow(batches: Batches, _: Batches) -> None:
            sums = _sums(self._watched, batches[0], self._gradient)
            squares.add_(sums.square().mean(1, keepdim=True))
            followed.sub_(sums if is_sgd else sums / (squares.sqrt() + 1e-10), alpha=RATE)

        session, series = self._session, self._result.series
        series[name] = calls.sustain(session, name, step, self.draw, follow, **self._span)
        with blaming(name):
            _check_descent(before, read(self._watched), before.double() - followed)

    def run_ours(self, name: str, table: Table, kind: Callable[..., torch.optim.Optimizer]) -> None:
        bag, optimizer = EmbeddingBag(table, mode="sum"), kind(table, RATE)
        if not self._span["start"]:
            calls.warm(self._session, table.read, self.draw, WARMING_BATCHES)
        step = _Trainer(functools.partial(bag, offsets=self.offsets), optimizer, self._gradient)
        table.snapshot()
        try:
            with calls.watching(self._result, table, name):
                self.run(name, step, table.read, is_sgd=kind is optim.SGD)
        finally:
            for snapshot in table.snapshots():  # with any that a killed run has left
                table.delete_snapshot(snapshot.id)

    def run_peer(
        self, name: str, fetch: calls.Call, store: Callable[[Tensor, Tensor], object]
    ) -> None:
        def step(ids: Tensor) -> Tensor:
            distinct, places = torch.unique(ids, return_inverse=True)
            rows = fetch(distinct)
            embedding_bag(places, rows, self.offsets, mode="sum")
            rows.index_add_(0, places, self._gradient.repeat_interleave(BAG_ROWS, 0), alpha=-RATE)
            store(distinct, rows)
            return ids

        self.run(name, step, fetch)


def after_snapshot(session: Session, result: Result) -> None:
    data, work = dataset.of(session), _Sustained(session, result, 0, 10)
    file, pinned = data.in_page_cache(), data.pinned
    try:
        fetch, store = (functools.partial(f, 0) for f in (pinned.index_select, pinned.index_copy_))
        work.run_peer("zero copy", fetch, store)
    finally:
        pinned.copy_(data.on_device)
    with data.changing():
        for name, kind in [(OURS, optim.SGD), (ROW_WISE, optim.RowWiseAdagrad)]:
            with dataset.opened(session, file, writable=True) as table:
                work.run_ours(name, table, kind)
    result.conclude(OURS, "zero copy")
    result.ratio("zero copy", ROW_WISE)


def beyond_ram(session: Session, result: Result) -> None:
    data, work = dataset.of(session), _Sustained(session, result, 30, 40)
    file, peer = data.on_disk, f"mmap on {cold.CROWD_THREADS} threads"
    files.require_disk(session, file)
    host = HostGather(session, file.rows(), data.batch_rows)
    with data.changing(), cold.short_of_ram(session, result, host) as cache_bytes:
        with dataset.opened(session, file, writable=True, cache_bytes=cache_bytes) as table:
            work.run_ours(OURS, table, optim.SGD)
        file.evict()
        file.mapping().madvise(mmap.MADV_RANDOM)
        host.threads = cold.CROWD_THREADS
        work.run_peer(peer, host.fetch, lambda i, r: file.rows().index_copy_(0, i.cpu(), r.cpu()))
    result.conclude(OURS, peer)
    result.notes["rate"] = f"{data.batch_rows / result.series[OURS].median:.3g} M ids/s"
