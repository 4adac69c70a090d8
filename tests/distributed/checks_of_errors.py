"""An error on one rank reaches all."""

import datetime
import errno
import itertools
from pathlib import Path
from unittest import mock

import numpy
import pytest
import torch
import torch.distributed as dist
from checking import LAST, ROWS, WIDTH, check, new_table, step
from rank import DEVICE, RANK, RANKS, all_rows, on_first

import headrace
import headrace.distributed as sharded
from headrace import optim


@check
def a_bad_lookup_on_one_rank_raises_on_all_and_they_go_on(cache):
    ids, starts = torch.tensor([5, ROWS - 1, 5]), torch.tensor([0, 2, 3])
    cases = [
        (IndexError, f"id {ROWS} is out of range", ids + 1, starts),
        (IndexError, "id -1 is out of range", ids - 6, starts),
        (IndexError, f"id {2**63 - 1} is out of range", ids * 0 + (2**63 - 1), starts),
        (TypeError, "int32 or int64", ids.float(), starts),
        (ValueError, "two and no offsets", ids, None),
        *((ValueError, "offsets", ids, torch.tensor(bad)) for bad in ([1, 2], [0, 2, 1], [0, 4])),
    ]
    with new_table(cache) as table, torch.no_grad():
        rows = all_rows(table).to(DEVICE)
        for mode, last in [("sum", False), ("sum", True), ("max", False)]:
            bag = sharded.ShardedEmbeddingBag(table, mode=mode, include_last_offset=last)
            for culprit, (kind, words, *bad) in zip(itertools.cycle(range(RANKS)), cases):
                with pytest.raises((kind, OSError) if mode == "max" else kind) as raised:
                    bag(*(bad if culprit == RANK else (ids, starts)))
                assert words in str(raised.value).replace(str(ROWS + 1), str(ROWS))
                assert (f"on rank {culprit}" in str(raised.value)) == (culprit != RANK)
                assert torch.equal(bag(ids, starts)[1], rows[5])


@check
def ranks_that_make_different_lookups_are_told_so(cache):
    if RANKS > 1:
        with new_table(cache) as first, new_table(cache) as second:
            lookups = [sharded.ShardedEmbedding(table) for table in (first, second)]
            _optimizer, ids = optim.SGD(lookups), torch.tensor([1])
            with pytest.raises(RuntimeError, match="same lookup"):
                lookups[RANK == 0](ids)
            with pytest.raises(RuntimeError, match="same lookup"), torch.set_grad_enabled(RANK > 0):
                lookups[0](ids)


@check
def ranks_that_are_given_different_arguments_are_refused(cache):
    """As when each counts the ids in its own data, or takes the features from a set."""
    if RANKS > 1:
        kind, odd = sharded.ShardedEmbeddingBagCollection, int(RANK == LAST)
        for own in {"rows": ROWS + odd}, {"dtype": [torch.float32, torch.float64][odd]}:
            with pytest.raises(ValueError, match="different shapes or types"):
                new_table(cache, **own)
        with new_table(cache) as table:
            for names, size in (["ab", "ba"][odd], 9), ("ab", 9 + odd):
                with pytest.raises(ValueError, match="different features"):
                    kind.create("unmade", dict.fromkeys(names, (size, WIDTH)), cache=cache)
                places = (table, range(size)), (table, range(size, ROWS))
                bags = kind(dict(zip(names, places, strict=True)))
                with pytest.raises(RuntimeError, match="same features"), torch.no_grad():
                    bags(torch.tensor([1, 1]), torch.arange(3))
            snapshots = [table.snapshot(), table.snapshot()]
            with pytest.raises(ValueError, match="different snapshots"):
                table.delete_snapshot(snapshots[odd])
            assert len(table.local.snapshots()) == 2


@check
def ranks_in_different_calls_are_told_so_and_nothing_changes(cache):
    """As when rank 0 alone saves or evaluates."""
    if RANKS > 1:
        with new_table(cache) as first, new_table(cache) as second:
            lookup, optimizer = sharded.ShardedEmbedding(first), optim.Adagrad(first)
            snapshot, ids = first.snapshot(), torch.arange(ROWS)
            calls = [lambda: lookup(ids), lookup.state_dict, optimizer.state_dict, second.snapshot]
            calls += [first.flush, lambda: first.delete_snapshot(snapshot)]
            pairs = [*itertools.permutations(calls, 2), (lambda: lookup(None), first.check)]
            for pair in pairs:
                with pytest.raises(RuntimeError, match="Every rank of a sharded table must"):
                    pair[RANK > 0]()
            assert [each.id for each in first.local.snapshots()] == [snapshot]
            assert not second.snapshots() and not optimizer.snapshots()


@check
def the_time_out_for_a_rank_that_never_comes_is_explained(cache):
    if RANKS > 1:
        on_first(lambda: numpy.save("late.npy", numpy.zeros((ROWS, WIDTH))))
        group = dist.new_group(timeout=datetime.timedelta(seconds=5))
        table = sharded.open("late.npy", "r+", cache=cache, group=group)
        lookup, _optimizer = sharded.ShardedEmbedding(table), optim.SGD(table)
        loss = lookup(torch.arange(ROWS)).sum()
        if RANK:
            dist.barrier()  # until the first rank has given up
        with pytest.raises(RuntimeError, match="has not made this call"), table:
            loss.backward()
        if not RANK:
            dist.barrier()


@check
def a_failure_to_open_on_one_rank_raises_on_all_and_leaves_nothing(cache):
    shapes = {"a.npy": (ROWS, WIDTH), "b.npy": (ROWS, 2), "c.npy": (2 * ROWS, WIDTH)}
    on_first(lambda: [numpy.save(name, numpy.zeros(shape)) for name, shape in shapes.items()])
    cases = [("missing.npy", FileNotFoundError, "missing")]
    cases += [("b.npy", ValueError, "differ in"), ("c.npy", ValueError, "different lengths")]
    for name, kind, words in cases[: 1 if RANKS == 1 else None]:
        with pytest.raises(kind, match=words):
            sharded.open(name if RANK == LAST else "a.npy", "r+", cache=cache)
        dist.barrier()
    sharded.open("a.npy", "r+", cache=cache).close()
    own = "a.npy" if RANK == LAST else f"new{RANK}.npy"
    with pytest.raises(FileExistsError):
        sharded.create(own, (ROWS, WIDTH), torch.float32, cache=cache, per_rank=True)
    assert Path(own).exists() == (RANK == LAST)
    with pytest.raises(ValueError, match="too small"):
        sharded.create("small.npy", (RANKS - 1, WIDTH), torch.float32, cache=cache)
    dist.barrier()
    assert not Path("small.npy").exists()


@check
def a_device_that_the_group_cannot_send_from_is_refused_before_anything_is_made(cache):
    kind, shape, fill = sharded.ShardedEmbeddingBagCollection, (ROWS, WIDTH), mock.Mock()
    on_first(lambda: numpy.save("host.npy", numpy.zeros(shape)))
    filling = {"fill": "normal", "progress": fill}
    with headrace.Cache("1MiB", device="cpu") as host:
        kind.create("host", {"a": shape}, cache=cache).tables[0].close()
        attempts = [
            lambda: sharded.open("host.npy", cache="1MiB", device="cpu"),
            lambda: sharded.open("host.npy", "r+", cache=host),
            lambda: sharded.create("unmade.npy", shape, torch.float32, cache=host, **filling),
            lambda: kind.create("unmade", {"a": shape}, cache=host, **filling),
            lambda: kind.open("host", cache=host),
        ]
        config = "cuda:nccl" if RANK == LAST else dist.get_backend_config()
        with mock.patch.object(dist, "get_backend_config", return_value=config):
            for attempt in attempts:
                with pytest.raises(ValueError, match=r'"cpu".*only "cuda:nccl".*cpu:gloo'):
                    attempt()
    assert not fill.called and not list(Path().glob("unmade*"))


@check
def ranks_that_would_write_different_tables_are_refused(cache):
    """As when each host has a copy of the file."""
    pair = {"a": torch.zeros(ROWS, WIDTH), "b": torch.zeros(ROWS, WIDTH)}
    headrace.save(pair, own := f"copy{RANK}.safetensors", progress=False)
    dist.barrier()
    for path, tensor in [(own, "a"), ("copy0.safetensors", "ab"[RANK == LAST])] * (RANKS > 1):
        with pytest.raises(ValueError, match="not writing one table"):
            sharded.open(path, "r+", tensor=tensor, cache=cache)
        dist.barrier()
    sharded.open(own, tensor="a", cache=cache).close()
    sharded.open("copy0.safetensors", "r+", tensor="a", cache=cache).close()
    with pytest.raises(ValueError, match="zero_id"):  # Each rank would zero a row of its own.
        sharded.open(own, tensor="a", cache=cache, per_rank=True, zero_id=1)


@check
def a_failing_drive_under_one_rank_raises_on_all(cache):
    on_first(lambda: numpy.save("drive.npy", numpy.ones((ROWS, WIDTH))))
    layout = {"dtype": torch.float64, "shape": (ROWS, WIDTH), "offset": 128, "cache": cache}
    ids = torch.arange(ROWS)

    def open_behind(faults):
        return sharded.open(f"sim:{faults * (RANK == LAST)}:drive.npy", "r+", **layout)

    for then in ("lookup", "check", "close"):
        with open_behind("fail=2,only=read") as table:
            lookup, optimizer = sharded.ShardedEmbedding(table), optim.SGD(table)
            lookup(ids).sum().backward()
            step(optimizer)
            with pytest.raises(OSError) as raised:
                lookup(ids) if then == "lookup" else getattr(table, then)()
            assert raised.value.errno == errno.EIO
            assert table.closed if then == "close" else lookup(ids).all()
        dist.barrier()
    with open_behind("fail=1,only=flush,errno=ENOSPC") as table:
        table.local[0] = 2
        with pytest.raises(OSError) as raised:
            table.flush()
        assert raised.value.errno == errno.ENOSPC
        table.flush()
