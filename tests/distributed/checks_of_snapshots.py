"""Sharded tables and their optimizers resume from state dicts."""

import functools
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from checking import LAST, ROWS, WIDTH, Model, check, ids_of, new_table, pull, step, train
from rank import RANK, RANKS, all_rows, from_all, on_first
from torch.distributed.checkpoint import state_dict as helpers
from torch.testing import assert_close

import headrace
import headrace.distributed as sharded
import headrace.torch
from headrace import optim


def state_files(name):
    dist.barrier()
    return from_all(sorted(each.name for each in Path().glob(f"{name}.state*[0-9]")))[0]


@check
def every_optimizer_resumes_to_the_same_bits(cache):
    kinds = [optim.SGD, optim.Adagrad, optim.RowWiseAdagrad, optim.Adam]
    for kind, per_rank in [*zip(kinds, [False] * 4, strict=True), (optim.Adam, True)]:
        name = f"{kind.__name__}{RANK if per_rank else ''}.npy"
        options = {"cache": cache, "per_rank": per_rank}
        with sharded.create(name, (ROWS, WIDTH), torch.float32, fill="normal", **options) as table:
            assert len(table) == ROWS and len(all_rows(table).unique(dim=0)) == ROWS
            bag, optimizer = sharded.ShardedEmbeddingBag(table), kind(table, lr=0.1)
            train(bag, optimizer)
            saved = [bag.state_dict(), optimizer.state_dict()]
            train(bag, optimizer, 2)
            expected = all_rows(table)
        with sharded.open(name, "r+", **options) as table:
            bag, optimizer = sharded.ShardedEmbeddingBag(table), kind(table, lr=0.5)
            for _ in range(2):
                bag.load_state_dict(saved[0]), optimizer.load_state_dict(saved[1])
                train(bag, optimizer, 2)
                assert torch.equal(all_rows(table), expected)
            if per_rank:
                with pytest.raises(RuntimeError, match="a file for each rank"):
                    bag.load_state_dict({"snapshot": saved[0]["snapshot"][:-1]})
        with sharded.open(name, "r+", **options) as table:
            optimizer = kind(table)
            for owner, count in ((table, 1), (optimizer, kind is not optim.SGD)):
                listed = owner.snapshots()
                assert len(listed) == count and from_all(listed)[0] == listed
                for snapshot in listed:
                    owner.delete_snapshot(snapshot.id)
                with pytest.raises(KeyError):
                    owner.delete_snapshot(1)
        assert not state_files(name) and not Path(f"{name}.snapshots").exists()


@check
def an_optimizer_resumes_with_each_option_of_pytorchs_helpers(cache):
    full = {"full_state_dict": True}
    from_first = full | {"cpu_offload": True, "broadcast_from_rank0": True}
    with new_table(cache) as table:
        model, optimizer = Model(sharded.ShardedEmbedding(table)), optim.Adam(table, 0.1)
        for settings in (full, from_first, {"flatten_optimizer_state_dict": True}):
            options = helpers.StateDictOptions(**settings)
            saved = helpers.get_optimizer_state_dict(model, optimizer, options=options)
            snapshot = table.snapshot()
            train(model, optimizer)
            expected = all_rows(table)
            table.restore(snapshot)
            helpers.set_optimizer_state_dict(model, optimizer, saved, options=options)
            train(model, optimizer)
            assert torch.equal(all_rows(table), expected)


@check
def files_that_have_changed_ranks_are_refused(cache):
    """As when hosts with local files join in another order."""
    options = {"cache": cache, "per_rank": True}
    with sharded.create(f"own{RANK}.safetensors", (RANKS, 2), torch.float32, **options) as table:
        saved = sharded.ShardedEmbedding(table).state_dict()
        while len(saved["snapshot"].unique()) <= RANKS:  # Two fell in one microsecond.
            saved = sharded.ShardedEmbedding(table).state_dict()
    dist.barrier()
    with sharded.open(f"own{LAST - RANK}.safetensors", "r+", **options) as table:
        lookup = sharded.ShardedEmbedding(table)
        if RANKS > 1:
            with pytest.raises(RuntimeError, match="a file for each rank"):
                lookup.load_state_dict(saved)
        table.delete_snapshot(int(saved["snapshot"][0]))
        with pytest.raises(KeyError, match="no snapshot"):
            lookup.load_state_dict(saved)


@check
def one_process_and_all_ranks_load_each_others_checkpoints(cache):
    alone = [dist.new_group([rank]) for rank in range(RANKS)][RANK]
    opened = functools.partial(sharded.open, "shared.npy", "r+", cache=cache)

    def resume(table, saved, first):
        """Every rank has the same batch, so the mean is one rank's."""
        lookup, optimizer = sharded.ShardedEmbedding(table), optim.Adam(table, lr=0.1)
        if saved:
            lookup.load_state_dict(saved[0]), optimizer.load_state_dict(saved[1])
        for number in range(first, first + 2):
            pull(lookup(ids_of(0, number, 30)), 0).backward()
            step(optimizer)
        return lookup.state_dict(), optimizer.state_dict()

    def resume_alone(saved, first):
        with opened(group=alone) as table:
            return resume(table, saved, first), table.local[:].cpu()

    def load_unsharded(saved):
        with headrace.open("shared.npy", "r+", cache=cache) as table:
            headrace.torch.Embedding(table).load_state_dict(saved[0])
            return table[:].cpu()

    sharded.create("shared.npy", (ROWS, WIDTH), torch.float64, cache=cache, fill="normal").close()
    dist.barrier()
    first, _ = on_first(lambda: resume_alone(None, 0))
    _, expected = on_first(lambda: resume_alone(first, 2))
    with opened() as table:
        second = resume(table, first, 2)
        assert_close(all_rows(table), expected)
        resume(table, second, 4)
        later = all_rows(table)
    dist.barrier()
    assert_close(on_first(lambda: resume_alone(second, 4))[1], later)
    assert_close(on_first(lambda: load_unsharded(second)), expected)


@check
def no_rank_restores_unless_all_can(cache):
    with new_table(cache) as table:
        model, optimizer = Model(sharded.ShardedEmbedding(table)), optim.Adagrad(table)
        saved, state = model.state_dict(), optimizer.state_dict()
        train(model, optimizer)
        expected = all_rows(table)
        with pytest.raises(RuntimeError, match=r"top\.bias|cannot load"):
            model.load_state_dict({k: v for k, v in saved.items() if RANK or k != "top.bias"})
        with pytest.raises(ValueError, match="not the state dict"):
            optimizer.load_state_dict(state | {"state": {0: {}}} if RANK == LAST else state)
        if RANKS > 1:
            other = table.snapshot()
            with pytest.raises(ValueError, match="different snapshots"):
                table.restore(other if RANK else int(saved["lookup.snapshot"]))
            dense = {key: value for key, value in saved.items() if key != "lookup.snapshot"}
            for entry in (None, torch.tensor(1.0), torch.tensor([1, 2]), torch.tensor(other)):
                odd = dense if entry is None else dense | {"lookup.snapshot": entry}
                with pytest.raises(ValueError, match="different snapshots"):
                    model.load_state_dict(saved if RANK else odd)
            on_first(lambda: bool(model.load_state_dict(dense, strict=False)))
        if RANK == LAST:
            table.local.delete_snapshot(int(saved["lookup.snapshot"]))
        with pytest.raises(KeyError, match="no snapshot"):
            model.load_state_dict(saved)
        assert torch.equal(all_rows(table), expected)
        for snapshot in table.snapshots():  # with what is left of that one
            table.delete_snapshot(snapshot.id)
        assert not table.local.snapshots()


@check
def an_optimizer_refuses_what_the_ranks_disagree_on(cache):
    if RANKS > 1:
        with new_table(cache) as table:
            lookup = sharded.ShardedEmbedding(table)
            for optimizer in optim.SGD(table), optim.Adagrad(table):
                early = optimizer.state_dict()
                train(lookup, optimizer)
                late = optimizer.state_dict()
                with pytest.raises(ValueError, match="different states"):
                    optimizer.load_state_dict(early if RANK else late)
            with pytest.raises(ValueError, match="different snapshots"):
                optimizer.delete_snapshot(int((early if RANK else late)["state"][0]["snapshot"]))
            assert len(optimizer.snapshots()) == 2


@check
def moved_files_of_one_name_take_no_other_ranks_state(cache):
    if RANKS > 1:
        old, new = Path(f"old{RANK}"), Path(f"new{RANK}")
        old.mkdir(), Path("common").mkdir(exist_ok=True)
        options = {"cache": cache, "per_rank": True}
        with sharded.create(old / "t.npy", (RANKS, 2), torch.float32, **options) as table:
            saved = optim.Adagrad(table, state_folder="common").state_dict()
        with (
            sharded.open(old.rename(new) / "t.npy", "r+", **options) as table,
            pytest.raises(ValueError, match="several state files"),
        ):
            optim.Adagrad(table, state_folder="common").load_state_dict(saved)


@check
def the_weight_of_pytorchs_module_loads_on_all_ranks_or_none(cache):
    with new_table(cache) as table:
        ours, before = Model(sharded.ShardedEmbedding(table)), all_rows(table)
        saved = Model(torch.nn.Embedding(ROWS, WIDTH, dtype=torch.float64)).state_dict()
        with pytest.raises(RuntimeError, match=r"top\.bias|cannot load"):
            ours.load_state_dict({k: v for k, v in saved.items() if RANK or k != "top.bias"})
        if RANKS > 1:
            with pytest.raises(ValueError, match="different snapshots"):
                ours.load_state_dict(saved if RANK else saved | {"lookup.weight": before[1:]})
        assert torch.equal(all_rows(table), before)
        ours.load_state_dict(saved, strict=False)
        assert torch.equal(all_rows(table), saved["lookup.weight"])


@check
def a_post_hook_has_the_loaded_rows_and_its_writes_stay(cache):
    with new_table(cache) as table:
        lookup = sharded.ShardedEmbedding(table)
        saved, before, ids = lookup.state_dict(), all_rows(table), ids_of(RANK, 0, 9)

        def look_up(*_):
            assert torch.equal(lookup(ids).cpu(), before[ids.cpu()])

        def write_on_first(*_):
            if not RANK:
                table.local[0] = 7
            dist.barrier()

        for hook in look_up, lambda *_: table.flush(), write_on_first:
            table.local[:] = 0
            with lookup.register_load_state_dict_post_hook(hook), torch.no_grad():
                lookup.load_state_dict(saved)
            if hook is write_on_first:
                before[0] = 7
            assert torch.equal(all_rows(table), before)

        # The load fails, but one rank's rows have changed. The others' must follow.
        table.local[:] = 0
        with lookup.register_load_state_dict_post_hook(write_on_first):
            with pytest.raises(RuntimeError, match="Unexpected key"):
                lookup.load_state_dict(saved | {"other": before})
            assert torch.equal(all_rows(table), before)
