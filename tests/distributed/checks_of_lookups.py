"""Sharded lookups and steps give what one process would."""

import functools
import itertools
import time
from unittest import mock

import numpy
import pytest
import torch
import torch.distributed as dist
from checking import (
    LAST,
    ROWS,
    WIDTH,
    check,
    follow,
    ids_of,
    new_table,
    normal,
    plain_like,
    pull,
    step,
)
from rank import DEVICE, RANK, RANKS, all_rows, from_all, on_first
from torch.testing import assert_close

import headrace
import headrace.distributed as sharded
from headrace import optim


@check
def each_rank_has_and_caches_only_its_range(cache):
    with new_table(cache) as table:
        assert table.shape == (ROWS, WIDTH) and len(table.local) == len(table.rows)
        assert [row for rows in from_all(table.rows) for row in rows] == list(range(ROWS))
        with headrace.create(
            f"own{RANK}.npy", table.shape, table.dtype, cache=cache, fill="normal"
        ) as whole:
            assert torch.equal(all_rows(table), whole[:].cpu())
        before = table.local.stats()
        sharded.ShardedEmbedding(table).requires_grad_(False)(torch.arange(ROWS).repeat(7))
        after = table.local.stats()
        looked_up = sum(after[key] - before[key] for key in ("hits", "misses", "merged"))
        assert RANKS * len(table.rows) <= looked_up <= 2 * RANKS * len(table.rows)  # not 7 times
        with pytest.raises(OSError, match="another writer"):
            headrace.open(table.local._path, "r+", cache=cache)


@check
def a_closed_table_has_every_ranks_rows(cache):
    with new_table(cache) as table:
        time.sleep(0.1 * RANK)
        table.local[:] = 7
    with headrace.open(table.local._path, cache=cache) as whole:
        assert (whole[:] == 7).all()
    on_first(table.close)
    with pytest.raises(ZeroDivisionError), new_table(cache) as table:
        if RANK:  # The first has left the block by then.
            dist.barrier()
        raise ZeroDivisionError
    assert table.closed
    if not RANK and RANKS > 1:
        dist.barrier()


@check
def so_has_one_that_closed_with_its_cache_or_was_dropped(cache):
    for keeps in True, False:
        with headrace.Cache("1MiB", device=cache.device) as own:
            table = new_table(own)
            time.sleep(0.1 * RANK)
            table.local[:], path = 7, table.local._path
            table = table if keeps or RANK else None
        with headrace.open(path, cache=cache) as whole:
            assert (whole[:] == 7).all()


@check
def a_penalty_on_the_gradient_is_refused(cache):
    with new_table(cache) as table:
        lookup, _optimizer = sharded.ShardedEmbedding(table), optim.SGD(table)
        scale = torch.ones((), device=table.device, requires_grad=True)
        loss = lookup(ids_of(RANK, 0, 9)).square().sum() * scale
        (gradient,) = torch.autograd.grad(loss, lookup.proxy, create_graph=True)
        with pytest.raises(RuntimeError, match="cannot be differentiated"):
            torch.autograd.grad(gradient.norm() + scale, scale)
        assert lookup.weight.shape == table.shape


@check
def embeddings_follow_pytorch(cache):
    def batch_of(rank, number):
        shape = (0,) if (rank, number) == (LAST, 1) else (3 + rank, 5)
        return [ids_of(rank, number, *shape).to(torch.int32 if rank else torch.int64)]

    for padding in (None, 0, -1, 81):
        with new_table(cache) as table:
            theirs = plain_like(torch.nn.Embedding, table, padding_idx=padding, sparse=True)
            follow(sharded.ShardedEmbedding(table, padding_idx=padding), theirs, batch_of)
            assert_close(all_rows(table), theirs.weight.cpu())


def bags_of(rank, number, kind, last_offset):
    """One has no ids at all, and one has a single bag. With a last offset, some ids are in none."""
    count = 0 if (rank, number) == (0, 1) else 30 + rank
    starts = [0] if number == 2 else [0, 0, count // 3, count // 2, count // 2]
    offsets = torch.tensor(starts + [count * 3 // 4] * last_offset, device=DEVICE)
    weights = normal(count, seed=number).requires_grad_(kind == "learned")
    return (
        ids_of(rank, number, count),
        offsets,
        weights if kind in ("weighted", "learned") else None,
    )


class UpToLastOffset(torch.nn.EmbeddingBag):
    def forward(self, ids, offsets, weights):
        end = int(offsets[-1]) if self.include_last_offset else len(ids)
        return super().forward(ids[:end], offsets, None if weights is None else weights[:end])


@check
def bags_follow_pytorch(cache):
    kinds = ("sum", "mean", "max", "weighted", "learned")
    for kind, (padding, last) in itertools.product(kinds, [(None, 0), (None, 1), (4, 0), (81, 1)]):
        mode = kind if kind in kinds[:3] else "sum"
        settings = {"mode": mode, "padding_idx": padding, "include_last_offset": bool(last)}
        with new_table(cache) as table:
            theirs = plain_like(UpToLastOffset, table, sparse=mode != "max", **settings)
            ours = sharded.ShardedEmbeddingBag(table, **settings)
            batch_of = functools.partial(bags_of, kind=kind, last_offset=last)
            dense = {"kinds": (optim.SGD, torch.optim.SGD)} if mode == "max" else {}
            follow(ours, theirs, batch_of, **dense)
            ours.requires_grad_(False)
            assert_close(all_rows(table), theirs.weight.cpu())
            none = torch.zeros(last, dtype=torch.int64)
            assert ours(ids_of(RANK, 0, 3), none).shape == (0, WIDTH)


@check
def batches_of_a_ranks_own_rows_stay_there_and_follow_pytorch(cache):
    """In the first step all ranks have such a batch, and in each later one every other rank."""

    def batch_of(rank, number, kind):
        ids, *rest = bags_of(rank, number, kind, last_offset=True)
        if not number or (rank + number) % 2:
            first, end = (ROWS * each // RANKS for each in (rank, rank + 1))
            ids = first + ids % (end - first)
        return [ids.int()] if kind == "rows" else (ids, *rest)

    for kind, padding in itertools.product(["rows", "mean", "max", "weighted"], [None, 4]):
        settings = {"padding_idx": padding}
        pair = sharded.ShardedEmbedding, torch.nn.Embedding
        if kind != "rows":
            settings |= {"mode": "sum" if kind == "weighted" else kind, "include_last_offset": True}
            pair = sharded.ShardedEmbeddingBag, UpToLastOffset
        with new_table(cache) as table:
            ours = pair[0](table, **settings)
            ours._always_travels = False
            theirs = plain_like(pair[1], table, sparse=kind != "max", **settings)
            dense = {"kinds": (optim.SGD, torch.optim.SGD)} if kind == "max" else {}
            follow(ours, theirs, functools.partial(batch_of, kind=kind), 4, **dense)
            assert_close(all_rows(table), theirs.weight.cpu())
            if padding is None:  # Otherwise its row is another rank's.
                _optimizer = optim.SGD(table)
                with mock.patch("headrace._ranks.dist", wraps=dist) as spy:
                    pull(ours(*batch_of(RANK, 0, kind))).backward()
                assert [name for name, *_ in spy.mock_calls] == ["all_gather_into_tensor"]


class PlainCollection(torch.nn.ModuleList):
    def forward(self, values, offsets):
        samples = (len(offsets) - 1) // len(self)
        own = [offsets[n * samples : (n + 1) * samples + 1] for n in range(len(self))]
        pairs = zip(self, own, strict=True)
        return torch.cat([bag(values[o[0] : o[-1]], o[:-1] - o[0]) for bag, o in pairs], dim=1)


@check
def a_collection_of_two_widths_follows_pytorch(cache):
    shapes = {"a": (40, 4), "b": (9, 8), "c": (20, 4)}

    def batch_of(rank, number):
        sizes = ids_of(rank, number, 3 * (2 + rank), rows=5)
        offsets = torch.nn.functional.pad(sizes.cumsum(0), (1, 0))
        return ids_of(rank, number, int(offsets[-1]) + 2, rows=9), offsets

    def rows_of(bags):
        return [all_rows(table)[rows.start : rows.stop] for table, rows in bags.features.values()]

    kind = sharded.ShardedEmbeddingBagCollection
    ours = kind.create("bags", shapes, torch.float64, cache=cache, mode="mean", fill="normal")
    theirs = PlainCollection(
        torch.nn.EmbeddingBag.from_pretrained(rows.to(DEVICE), freeze=False, sparse=True)
        for rows in rows_of(ours)
    )
    follow(ours, theirs, batch_of)
    ours.requires_grad_(False)
    assert_close(rows_of(ours), [bag.weight.cpu() for bag in theirs])
    values, offsets = batch_of(RANK, 0)
    with pytest.raises(IndexError):
        ours(values + 20 * (RANK == LAST), offsets)
    with pytest.raises(ValueError, match="3 offsets for each sample"):
        ours(values, offsets[: 2 if RANK == 0 else None])
    with pytest.raises(FileExistsError):
        kind.create("bags", shapes, cache=cache)
    assert_close(ours(values, offsets), theirs(values, offsets))


@check
def padding_may_be_a_numpy_integer_in_a_long_table(cache):
    with sharded.create("long.npy", (2**28, 1), torch.float16, cache=cache) as table:
        lookup = sharded.ShardedEmbedding(table, padding_idx=numpy.int64(-1)).requires_grad_(False)
        start = time.thread_time()
        assert not lookup(torch.arange(3)).any() and time.thread_time() < start + 2


@check
def other_types_travel_whole(cache):
    for dtype in (torch.bfloat16, torch.float16, torch.float32):
        with new_table(cache, dtype=dtype, average=False) as table:
            before, bag = all_rows(table).double(), sharded.ShardedEmbeddingBag(table, mode="sum")
            optimizer, ids = optim.SGD(table, 0.25), torch.tensor([[0, ROWS - 1, 0]])
            pooled = bag(ids)
            assert_close(pooled.cpu(), before[ids].sum(1).to(dtype))
            pooled.sum().backward()
            step(optimizer)
            before[[0, -1]] -= torch.tensor([[0.5], [0.25]]) * RANKS
            assert_close(all_rows(table).double(), before, atol=0.02, rtol=0.01)
    with new_table(cache, dtype=torch.float16) as table, torch.no_grad():
        table.local[:] = 60_000  # Their sum would overflow.
        assert (sharded.ShardedEmbeddingBag(table, mode="mean")(ids) == 60_000).all()
    values = numpy.arange(3 * ROWS, dtype=numpy.uint16).reshape(ROWS, 3)
    on_first(lambda: numpy.save("codes.npy", values))
    with sharded.open("codes.npy", cache=cache) as table, torch.inference_mode():
        ids = ids_of(RANK, 0, 20)
        found = sharded.ShardedEmbedding(table)(ids)
        assert numpy.array_equal(found.cpu().numpy(), values[ids.cpu()])


@check
def a_step_sends_the_bytes_that_the_manual_gives(cache):
    ids = ids_of(RANK, 0, 50, 8)
    distinct = len(ids.unique())
    for dtype, sum_bytes in [(torch.float16, 4), (torch.float64, 8)]:
        with new_table(cache, dtype=dtype) as table:
            bag, optimizer = sharded.ShardedEmbeddingBag(table), optim.Adagrad(table)
            with mock.patch("headrace._ranks.dist", wraps=dist) as spy:
                bag(ids).sum().backward()
                step(optimizer)
        # A collective takes what arrives, and then what leaves.
        header, asked, rows, turn, sums = (call.args for call in spy.mock_calls)
        assert header[1].nbytes == turn[1].nbytes == 8 * (RANKS + 8)
        assert asked[1].nbytes == 8 * distinct
        assert rows[0].nbytes == distinct * WIDTH * dtype.itemsize
        assert sums[1].nbytes == distinct * WIDTH * sum_bytes
